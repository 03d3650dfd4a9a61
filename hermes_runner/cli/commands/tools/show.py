"""`hermes tools show`."""

import json
from collections.abc import Iterator

import click

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.cli import completion, next_steps, options
from hermes_runner.config.values import show_limits
from hermes_runner.errors import ConfigError, RunnerError, did_you_mean
from hermes_runner.hints import grant_hints
from hermes_runner.loading import inspection
from hermes_runner.text import display
from hermes_runner.text.display import plain
from hermes_sandbox.network import hosts, ports


@click.command("show")
@click.argument("name", shell_complete=completion.tools)
@options.project_options
def command(name: str) -> None:
    """Show one tool's schema, limits and grants.

    \b
    Example:
      hermes tools show word_count
    """
    catalog = inspection.examine_tool(options.settings(), name)
    tool = catalog.tools.get(name)
    if tool is None:
        raise not_found_error(name, catalog)
    sandbox = tool.sandbox
    entry = tool.entry()
    workers = f"up to {sandbox.policy.workers}"
    if sandbox.policy.fresh:
        workers += ", a new process for every call"
    display.show(
        plain(name, "bold"),
        entry.description,
        *(plain(problem, "yellow") for problem in catalog.problems if not problem.is_error),
        "",
        f"From:     {sandbox.messages.shown}, as {grant_hints.table('sandbox', sandbox.name)}",
        f"Workers:  {workers}",
        f"Calls:    up to {sandbox.policy.concurrency} at once in each worker",
        f"Limits:   {show_limits(vars(tool.limits))}",
        "",
        plain("Grants", "bold"),
        *(f"  {sentence}" for sentence in _grants(sandbox)),
        "",
        plain("Parameters", "bold"),
        json.dumps(entry.schema["parameters"], indent=2, ensure_ascii=False),
    )


def not_found_error(name: str, catalog: Catalog) -> RunnerError:
    known = {tool for source in catalog.sources.values() for tool in source.claims.tools}
    known |= {tool.name for sandbox in catalog.sandboxes.values() for tool in sandbox.registrations}
    failure = catalog.unavailable_reason or catalog.missing[name].failure
    if name in known or catalog.unavailable_reason:
        return RunnerError(f"{failure.message.rstrip('.')}. {failure.hint}")
    advice = did_you_mean(name, known, f"`{next_steps.hermes('tools', 'list')}` has the names.")
    return ConfigError(f"There is no tool {name!r}. {advice}")


def _grants(sandbox: Sandbox) -> Iterator[str]:
    config = sandbox.config
    policy = sandbox.policy
    path = sandbox.messages.settings.path
    code = "its own code" if sandbox.source.is_builtin else "the tools folders"
    reads = "".join(f", and {path(folder)}" for folder in config.read)
    yield f"It can read Python, system libraries and {code}{reads}."
    home = f"its home ({policy.home})" if policy.home else "a temporary home"
    writes = "".join(f", and {folder}" for folder in policy.write)
    yield f"It can read and write its scratch folder and {home}{writes}."
    yield f"It starts in {policy.cwd or 'its home'}."
    if config.per_session is False:
        yield "All sessions share its workers and files."
    else:
        own = "workers, home and workspace" if config.workspace else "workers and home"
        yield f"Each session gets its own {own}."
    if config.from_session:
        yield f"Each session must supply {', '.join(config.from_session)}."
    variables = ", ".join(name if name in policy.env else f"{name} (not set)" for name in config.env)
    yield f"It sees these variables: {variables}." if variables else "It sees none of the runner's variables."
    if config.set_env:
        yield f"These are set for it: {', '.join(f'{name}={value}' for name, value in config.set_env.items())}."
    if config.python_path:
        yield f"It can import code from {', '.join(map(path, config.python_path))}."
    if policy.sockets:
        yield f"It can connect to the Unix sockets {', '.join(policy.sockets)}."
    words = {hosts.ANY: "any host", hosts.PUBLIC: "public hosts (not loopback, private or link-local ones)"}
    reached = ", ".join(words.get(rule, rule) for rule in policy.network)
    yield f"It can connect to {reached}." if reached else "It has no network."
    if policy.listen:
        names = {ports.ANY: "any port", ports.FREE: "a free port"}
        yield f"It can listen on loopback, on {' or '.join(names.get(port, f'port {port}') for port in policy.listen)}."
    for name, listed in config.secrets.items():
        unset = "" if name in policy.env else " It is not set."
        yield f"It sees a placeholder for {name}, whose value goes only to {', '.join(listed)}.{unset}"
    if config.http:
        yield f"At these hosts it can send only: {', '.join(config.http)}."
    yield "It can start processes, which share its sandbox." if config.subprocess else "It can't start processes."
