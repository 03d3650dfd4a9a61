"""`hermes serve`: an MCP server."""

import functools
import importlib
import os
import re
from pathlib import Path
from typing import TextIO

import click

from hermes_runner.cli import adopted, options, output
from hermes_runner.config import reader, values
from hermes_runner.config.settings import Settings
from hermes_runner.installation import missing_extra
from hermes_runner.mcp import client_config, tokens
from hermes_runner.mcp.address import HOST, Address
from hermes_runner.mcp.client_config import ClientApp
from hermes_runner.project import state
from hermes_sandbox.policy import is_within

_PATIENCE = 5.0  # Many clients never ask for the tools again, so a server that is merely slow should be waited for.


def _duration(_: click.Context, __: click.Parameter, value: str | None) -> float | None:
    try:
        return None if value is None else values.duration(value)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


@click.command("serve", context_settings={"allow_extra_args": True})
@options.runner_options
@click.option(
    "--http",
    "port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"Serve Streamable HTTP in place of stdio. The bearer token is ${tokens.VARIABLE}, or else a new one.",
)
@click.option("--host", metavar="ADDRESS", help=f"Listen here in place of {HOST}. Needs --allow-host and a token.")
@click.option("--allow-host", "names", multiple=True, metavar="NAME", help="A host name that clients use. Repeats.")
@click.option("--drain", metavar="TIME", callback=_duration, help="On SIGTERM, let running calls finish for this long.")
@click.option("--subfolder", metavar="PATH", help="Make only this folder inside --workspace the workspace.")
@click.option("--soft-errors", is_flag=True, help="Never set isError, for clients that block a server over errors.")
@click.option(
    "--print-config",
    "client",
    type=click.Choice([client.value for client in ClientApp]),
    help="Print what adds this server to that client, and exit.",
)
def command(
    port: int | None,
    host: str | None,
    names: tuple[str, ...],
    drain: float | None,
    subfolder: str | None,
    soft_errors: bool,
    client: str | None,
) -> None:
    """Offer the tools to an MCP client.

    \b
    Examples:
      hermes serve --toolset text_processing --print-config claude
      hermes serve --toolset text_processing --http 8765
    """
    if click.get_current_context().args:  # They aren't quoted, since one may be a token.
        raise click.UsageError("serve takes only options. A server's arguments go in its command, in hermes.toml.")
    if subfolder and (port is not None or client or "workspace" not in options.given()):
        raise click.UsageError("--subfolder needs --workspace, and goes with neither --http nor --print-config.")
    if client and port == 0:
        raise click.UsageError("--print-config needs a port that stays the same, so not --http 0.")
    for flag, value in (("--host", host), ("--allow-host", names), ("--drain", drain)):
        if value and port is None:
            raise click.UsageError(f"{flag} needs --http PORT.")
    address = None if port is None else Address.parse(host, port, names)
    if address:
        _require_sdk()
    out = output.reserve_stdout()
    if port:
        from hermes_runner.project import reserved_ports

        reserved_ports.reserve(f"http://localhost:{port}")
    if address is None and not client:
        _settle_workspace(subfolder or "")
    from hermes_runner.loading import loader

    loader.idle_work.append(functools.partial(importlib.import_module, "hermes_runner.cli.serving"))
    # Open it even for a snippet, since a client would hide a mistake in the project.
    runner = options.open_runner(None if client else _PATIENCE)
    if client:
        _print_config(ClientApp(client), runner.settings, address, soft_errors, out)
        return
    from hermes_runner.cli import serving

    adopted.warn_of_ungranted(runner.settings, options.given()["toolsets"])
    if address is None:
        serving.over_stdio(runner, soft_errors, out)
    else:
        serving.over_http(runner, soft_errors, address, drain)


def _settle_workspace(subfolder: str) -> None:
    """A client that has no project open starts its servers in / or the home, which `--workspace .` must not grant."""
    chosen, own_state = options.given(), state.usual()
    if "workspace" not in chosen:
        return
    folder = os.path.realpath(os.path.expanduser(chosen["workspace"]))
    part = os.path.normpath(os.path.join(folder, subfolder))
    if any(is_within(os.path.realpath(path), [folder]) for path in (Path.home(), own_state.root)):
        objection = f"{folder} is too much to be the workspace"
    elif os.path.realpath(part) != part or not is_within(part, [folder]) or os.path.isfile(part):
        objection = f"{part} isn't a plain folder that can be the workspace"  # A repository's link may lead anywhere.
    else:
        chosen["workspace"] = part if subfolder else chosen["workspace"]
        return
    toolsets = re.sub(r"[^\w-]+", "+", ",".join(chosen.get("toolsets", ())))
    chosen["workspace"] = str(reader.find_project(chosen.get("project")) / "workspaces" / toolsets)
    options.warn(f"{objection}, so that is {chosen['workspace']}.")


def _require_sdk() -> None:
    import importlib.metadata
    import importlib.util

    try:
        is_usable = int(importlib.metadata.version("mcp").partition(".")[0]) >= 2
    except importlib.metadata.PackageNotFoundError:
        is_usable = False
    if not is_usable or not importlib.util.find_spec("prometheus_client"):
        raise missing_extra("mcp", "hermes serve --http")


def _print_config(
    client: ClientApp, settings: Settings, address: Address | None, soft_errors: bool, out: TextIO
) -> None:
    if address:
        snippet = client_config.for_http(client, address.client_url)
        note = f"Start the server yourself, and give it and the client the same {tokens.VARIABLE}."
        note += " For a [client.NAME], set it to that client's token." if settings.clients else ""
        note += " Start it with --soft-errors." if client is ClientApp.HERMES_AGENT else ""
    else:
        snippet = client_config.for_stdio(client, settings, options.given(), soft_errors)
        note = "A client passes on few variables, so put those that tools are granted in the project's .env."
    print(snippet, file=out, flush=True)
    click.echo(f"Add this to {client_config.FILES[client]}.\n{note}", err=True)
