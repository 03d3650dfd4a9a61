"""`hermes runner doctor`."""

import json
import os

import click

from hermes_runner.cli import options
from hermes_runner.config.settings import Settings
from hermes_runner.doctor.checks import diagnose
from hermes_runner.errors import ConfigError
from hermes_runner.telemetry import enforcement
from hermes_runner.text import display
from hermes_runner.text.display import plain


@click.command("doctor")
@options.project_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(as_json: bool) -> None:
    """Show what this machine enforces, by trying each protection on canaries.

    \b
    Example:
      hermes runner doctor
    """
    found = diagnose(_settings())
    system = os.uname()
    missing, abi = found.confinement.missing, found.confinement.landlock_abi
    limits = enforcement.of(cgroup=found.cgroup is not None)
    holds = not missing and all(check.holds for check in found.checks)
    platform = f"{system.sysname} {system.release} {system.machine}"
    if as_json:
        facts = {"ok": holds, "strict": not missing, "platform": platform, **found.confinement._asdict()}
        facts |= {
            "cgroup": found.cgroup,
            **limits._asdict(),
            "ptrace_scope": found.ptrace_scope,
            "hidepid": found.hidepid,
        }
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
    elif found.cgroup_refusal:
        summary = "This project's runner would not start here."
    else:
        summary = "Every protection holds." if holds else "Sandboxes start here, but not everything works."
    heading = f"{platform}, {f'Landlock ABI {abi}' if abi else 'no Landlock'}, user {os.geteuid()}"
    if found.ptrace_scope is not None:
        heading += f", Yama ptrace_scope {found.ptrace_scope}"
    if found.hidepid:
        heading += f", hidepid={found.hidepid}"
    advice = (line for text in found.advice for line in ("", text))
    verdict = plain(summary, "green" if holds else "red")
    display.show(plain(heading, "bold"), "", table, "", verdict, limits.describe(), *advice)


def _settings() -> Settings | None:
    """A mistake in the project is no reason not to check the machine."""
    try:
        return options.settings()
    except ConfigError as error:
        options.warn(f"The machine is checked without cgroups, as the project's settings can't be read. {error}")
        return None
