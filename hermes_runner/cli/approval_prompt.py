"""Asks the person at the terminal whether a call may run."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hermes_runner.text.printable import visible_json

if TYPE_CHECKING:
    import asyncio

    from hermes_runner.calls.caller import Approver

Pause = Callable[[], contextlib.AbstractContextManager[object]]


def approver(pause: Pause = contextlib.nullcontext) -> "Approver | None":
    """An approver that asks on the terminal, or None if there is none.

    Piped text is thus never a yes. `pause` stops a live display while it asks.
    """
    for fd in (0, 2):
        if os.isatty(fd):
            return _Prompt(fd, pause).ask
    return None


class _Prompt:
    def __init__(self, fd: int, pause: Pause) -> None:
        self._fd = fd
        self._pause = pause
        self._turn: asyncio.Lock | None = None

    async def ask(self, name: str, arguments: dict[str, Any], session_id: str | None) -> bool:
        import asyncio
        import termios

        self._turn = self._turn or asyncio.Lock()
        async with self._turn:
            with self._pause():
                termios.tcflush(self._fd, termios.TCIFLUSH)  # what was typed before the question doesn't answer it
                self._say(
                    f"{name} needs approval to run with these arguments:\n{visible_json(arguments)}\nRun {name}? [y/N] "
                )
                try:
                    return (await self._line()).strip().lower() in (b"y", b"yes")
                except asyncio.CancelledError:
                    self._say("\n")
                    raise

    def _say(self, text: str) -> None:
        """Write to the terminal itself, wherever standard error goes."""
        data = text.encode(sys.stderr.encoding, "backslashreplace")
        if os.isatty(2):
            sys.stderr.flush()
        fd = os.dup(2) if os.isatty(2) else os.open(os.ttyname(self._fd), os.O_WRONLY | os.O_NOCTTY)
        with open(fd, "wb") as terminal:
            terminal.write(data)

    async def _line(self) -> bytes:
        import asyncio

        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._fd, typed.set)
        try:
            await typed.wait()
        finally:
            loop.remove_reader(self._fd)
        return os.read(self._fd, 4096)
