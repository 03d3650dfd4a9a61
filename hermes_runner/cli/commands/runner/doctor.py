"""`hermes runner doctor`."""

import json
import os

import click

from hermes_runner.cli import options
from hermes_runner.doctor.checks import diagnose
from hermes_runner.text import display
from hermes_runner.text.display import plain


@click.command("doctor")
@options.project_for_all
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(as_json: bool) -> None:
    """Show what this machine enforces, by trying each protection on canaries.

    \b
    Example:
      hermes runner doctor
    """
    found = diagnose()
    system = os.uname()
    missing, abi, _ = found.confinement
    holds = not missing and all(check.holds for check in found.checks)
    platform = f"{system.sysname} {system.release} {system.machine}"
    if as_json:
        facts = {"ok": holds, "strict": not missing, "platform": platform, **found.confinement._asdict()}
        checks = [check._asdict() for check in found.checks]
        report = {**facts, "hermes_agent": found.hermes_agent, "checks": checks, "advice": found.advice}
        click.echo(json.dumps(report, indent=2))
        return
    table = display.table("Holds", "Protection")
    for check in found.checks:
        table.add_row(plain("yes", "green") if check.holds else plain("NO", "bold red"), plain(check.promise))
    if missing:
        summary = (
            f"This machine lacks {', '.join(missing)}, so no tool runs unless hermes.toml has "
            'confinement = "best-effort" under [runner]. The table shows what that keeps.'
        )
    else:
        summary = "Every protection holds." if holds else "Sandboxes start here, but not everything works."
    heading = f"{platform}, {f'Landlock ABI {abi}' if abi else 'no Landlock'}, user {os.geteuid()}"
    advice = (line for text in found.advice for line in ("", text))
    display.show(plain(heading, "bold"), "", table, "", plain(summary, "green" if holds else "red"), *advice)
