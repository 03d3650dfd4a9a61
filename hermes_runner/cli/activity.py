"""Shows a conversation's calls on standard error as they happen, with a spinner on a terminal."""

import contextlib
from collections.abc import Iterator

from rich.live import Live
from rich.spinner import Spinner

from hermes_runner.agent.messages import ToolCall
from hermes_runner.cli import progress_view
from hermes_runner.results.outcome import Outcome
from hermes_runner.text.display import console, plain

_NAME_ROOM = 64
_ARGUMENTS_ROOM = 120
_ERROR_ROOM = 300


class Activity:
    def __init__(self, spin: bool) -> None:
        self._console = console(stderr=True)
        self._spin = spin and self._console.is_terminal
        self._spinner = Spinner("dots")
        self._running: list[ToolCall] = []
        self._progress: dict[ToolCall, str] = {}  # the latest of each running call
        self._live: Live | None = None
        self._held: list[tuple[str, str]] | None = None

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        self._update_spinner()
        live = Live(self._spinner, console=self._console, transient=True, refresh_per_second=10)
        self._live = live if self._spin else None
        with live if self._spin else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing is drawn meanwhile, so that no tool's progress or error can change what a question looks like."""
        if self._live:
            self._live.stop()
        held = self._held = []
        try:
            yield
        finally:
            self._held = None
            for line in held:
                self._show(*line)
            if self._live and self._running:
                self._live.start()

    def said(self, text: str) -> None:
        self._show(text, "dim")

    def started(self, call: ToolCall) -> None:
        self._running.append(call)
        self._update_spinner()
        self._show(f"→ {_line(call.name, _NAME_ROOM)} {_line(call.arguments, _ARGUMENTS_ROOM)}", "dim")

    def progressed(self, call: ToolCall, message: str, done: float | None, total: float | None) -> None:
        line = progress_view.line(_line(call.name, _NAME_ROOM), message, done, total)
        if line == self._progress.get(call) or not progress_view.is_being_read():
            return
        self._progress[call] = line
        if self._spin:
            self._update_spinner()
        else:
            self._show(line, "dim")

    def finished(self, call: ToolCall, outcome: Outcome, seconds: float) -> None:
        self._running.remove(call)
        self._progress.pop(call, None)
        self._update_spinner()
        took = f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
        summary = f"{_line(call.name, _NAME_ROOM)} {outcome.label} in {took}"
        if not outcome.failed:
            self._show(f"✓ {summary}", "green")
            return
        failure = outcome.failure
        self._show(f"✗ {summary}: {_line(failure.message if failure else str(outcome.own_error), _ERROR_ROOM)}", "red")
        for line in failure.hint.splitlines() if failure else ():
            self._show(f"  {line}", "dim")

    def warn(self, message: str) -> None:
        self._show(f"warning: {message}", "yellow")

    def error(self, message: str) -> None:
        self._show(f"error: {message}", "red")

    def _update_spinner(self) -> None:
        names = ", ".join(dict.fromkeys(call.name for call in self._running))
        lines = [f"Waiting for {_line(names, _NAME_ROOM) or 'the model'}", *self._progress.values()]
        self._spinner.update(text=plain("\n".join(lines), "dim"))

    def _show(self, text: str, style: str) -> None:
        if self._held is not None:
            self._held.append((text, style))
            return
        self._console.print(plain(text, style), soft_wrap=True)


def _line(text: str, room: int) -> str:
    line = " ".join(text[:room].split())
    return f"{line}…" if len(text) > room else line
