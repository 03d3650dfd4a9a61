"""Shows a call's progress on standard error."""

import contextlib
import select
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.live import Live

    from hermes_sandbox.parent.call import OnProgress

_ROOM = 200  # characters, so that a line fits in a pipe that has any room


def line(tool: str, message: str, done: float | None, total: float | None) -> str:
    from hermes_runner.cli.log_view import progress_line

    text = progress_line(f"{tool}:", None, None) + " " + progress_line(message, done, total)
    return f"… {text[:_ROOM]}".rstrip()


def is_being_read() -> bool:
    """Waiting for a full pipe or a paused terminal would keep the caller from enforcing the call's timeout."""
    try:
        return bool(select.select([], [sys.stderr], [], 0)[1])
    except (OSError, TypeError, ValueError):  # closed, or not a real file
        return False


@contextlib.contextmanager
def showing(tool: str, in_place: bool) -> Iterator["OnProgress"]:
    """A line for each report. With `in_place`, a terminal has only the latest, until the call ends."""
    previous = ""
    live: Live | None = None

    def show(message: str, done: float | None, total: float | None) -> None:
        nonlocal previous, live
        text = line(tool, message, done, total)
        if text == previous or not is_being_read():
            return
        previous = text
        if not (in_place and sys.stderr.isatty()):
            click.echo(text, err=True)
            return
        from rich import live as rich_live

        from hermes_runner.text.display import console, plain

        if live is None:
            live = rich_live.Live(console=console(stderr=True), transient=True, auto_refresh=False)
            cleanup.enter_context(live)
        live.update(plain(text, "dim"), refresh=True)

    with contextlib.ExitStack() as cleanup:
        yield show
