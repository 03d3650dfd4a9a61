"""`hermes runner status`."""

import json
import sys
import time
from collections.abc import Iterator

import click
from rich.table import Table
from rich.text import Text

from hermes_runner.cli import adopted, log_view, options
from hermes_runner.cli.log_view import elapsed, progress_line
from hermes_runner.config.values import show_limits, show_size
from hermes_runner.project import state
from hermes_runner.telemetry import enforcement, log_file, status
from hermes_runner.telemetry.status import Status
from hermes_runner.text import display
from hermes_runner.text.display import plain

_WATCH_PERIOD = 1.0
_FAILURES_SHOWN = 5
_CALLS_SHOWN = 20


@click.command("status")
@options.project_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON: with --watch, a line each second.")
@click.option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C.")
def command(as_json: bool, watch: bool) -> None:
    """Show every live runner of this user's, and its workers.

    \b
    Example:
      hermes runner status --watch
    """
    while True:
        runners = status.live_runners()
        if as_json:
            click.echo(json.dumps({"runners": runners}, indent=None if watch else 2))
        else:
            parts = [part for runner in runners for part in _runner(runner)] if runners else list(_none_running())
            if watch and sys.stdout.isatty():
                click.clear()
            display.show(*parts)
        if not watch:
            return
        time.sleep(_WATCH_PERIOD)


def _runner(runner: Status) -> Iterator[Text | Table | str]:
    age = elapsed(max(time.time() - runner["started"], 1))
    yield plain(
        f"Runner {runner['pid']}  {runner['project']}  toolsets: {', '.join(runner['toolsets'])}  up {age}", "bold"
    )
    if runner["confinement"] == "none":
        yield plain("Not isolated: tools run inside this process.", "red")
    elif runner["confinement"] != "strict":
        missing = sorted({layer for sandbox in runner["sandboxes"] for layer in sandbox["unenforced"]})
        yield plain(f"Confinement is best-effort. Not enforced: {', '.join(missing) or 'nothing'}.", "yellow")
    if "cluster" in runner:
        yield from _cluster(runner["cluster"])
    yield from ("", _workers(runner["workers"]) if runner["workers"] else "No live workers.", "")
    yield from _calls(runner["workers"])
    yield from (_sandboxes(runner["sandboxes"]), "")
    by_limits: dict[str, list[str]] = {}
    for sandbox in runner["sandboxes"]:
        by_limits.setdefault(show_limits(sandbox["limits"]), []).append(sandbox["name"])
        for tool, own in sandbox["tool_limits"].items():
            by_limits.setdefault(show_limits(own), []).append(f"the tool {tool}")
    for limits, names in by_limits.items():
        yield f"Limits{' for ' + ', '.join(names) if len(by_limits) > 1 else ''}: {limits}"
    if runner["confinement"] != "none":
        yield enforcement.Enforcement(runner["exact_limits"], runner["sampled_limits"]).describe()
    for sandbox in runner["sandboxes"]:
        wait = sandbox["long_wait"]
        if wait:
            ago = elapsed(max(time.time() - wait["time"], 1))
            yield plain(f"Calls to {sandbox['name']} waited long for a worker {ago} ago. {wait['hint']}", "yellow")
        last = sandbox["last_error"]
        if last:
            ago = elapsed(max(time.time() - last["time"], 1))
            yield plain(
                f"Last error in {sandbox['name']}, {ago} ago: {last['error_type']}: {last['error'][:300]}", "red"
            )
            yield from (f"  {line}" for line in last["hint"].splitlines())
    yield ""


def _cluster(cluster: Status) -> Iterator[Text]:
    ready = sum(node["state"] == "ready" for node in cluster["nodes"])
    yield plain(f"On the Ray cluster at {cluster['address']}. Nodes in use: {ready} of {len(cluster['nodes'])}.")
    for node in cluster["nodes"]:
        if node["reason"]:
            yield plain(f"The node {node['name']} is {node['state']}: {node['reason']}", "yellow")


def _workers(workers: list[Status]) -> Table:
    on_nodes = any("node" in worker for worker in workers)
    node_heading = ["Node"] if on_nodes else []
    table = display.table(*node_heading, "Sandbox", "Pid", "State", "Tool", "For", "Memory", "CPU")
    for worker in sorted(workers, key=lambda worker: (worker.get("node", ""), worker["sandbox"], worker["pid"])):
        memory = f"{show_size(worker['memory'])} / {show_size(worker['memory_limit'])}"
        cells = (worker["sandbox"], worker["pid"], worker["state"], worker["tool"] or "-", elapsed(worker["seconds"]))
        node = [worker.get("node", "")] if on_nodes else []
        table.add_row(*map(plain, (*node, *cells, memory, f"{worker['cpu_seconds']:.2f}s")))
    return table


def _calls(workers: list[Status]) -> Iterator[Table | str]:
    """List the calls, where there is more to say than the table of workers does."""
    calls = [(worker, call) for worker in workers for call in worker["calls"]]
    if not any(len(worker["calls"]) > 1 or call["progress"] for worker, call in calls):
        return
    table = display.table("Call under way", "Pid", "For", "Progress")
    for worker, call in sorted(calls, key=lambda pair: -pair[1]["seconds"])[:_CALLS_SHOWN]:
        progress = progress_line(**call["progress"]) if call["progress"] else "-"
        table.add_row(*map(plain, (call["tool"], worker["pid"], elapsed(call["seconds"]), progress)))
    yield table
    if len(calls) > _CALLS_SHOWN:
        yield f"and {len(calls) - _CALLS_SHOWN} more"
    yield ""


def _sandboxes(sandboxes: list[Status]) -> Table:
    table = display.table("Sandbox", "Calls", "Errors", "Tool's own errors", "Restarts", "Waiting", "Median", "p99")
    for sandbox in sandboxes:
        errors = ", ".join(f"{kind} {count}" for kind, count in sandbox["errors"].items()) or "0"
        times = ("-" if sandbox[key] is None else elapsed(sandbox[key]) for key in ("median_seconds", "p99_seconds"))
        counts = (sandbox["calls"], errors, sandbox["tool_errors"], sandbox["restarts"], sandbox["waiting"])
        table.add_row(*map(plain, (sandbox["name"], *counts, *times)))
    return table


def _none_running() -> Iterator[Text | str]:
    adopted.choose_project()
    settings = options.settings()
    usual = vars(settings.limits_for())
    yield from (plain("No runner is running.", "bold"), "", f"Limits in {settings.project}: {show_limits(usual)}")
    for kind, sections in (("sandbox", settings.sandboxes), ("tool", settings.tools)):
        for name, section in sections.items():
            own = {key: value for key, value in section.items() if key in usual}
            if own:
                yield f"  for the {kind} {name}: {show_limits(own)}"
    yield enforcement.of(cgroup=settings.runner.cgroup).describe()
    paths = [folder.log(settings.project) for folder in state.readable()]
    failures = log_file.latest(paths, _FAILURES_SHOWN, _is_failure)
    yield from ("", plain("Latest failures", "bold") if failures else "No failures are logged.")
    yield from (log_view.describe(record, brief=True) for record in failures)


def _is_failure(record: log_file.Record) -> bool:
    return record["event"] in ("load_failed", "lost") or record.get("outcome", "ok") not in ("ok", "paused")
