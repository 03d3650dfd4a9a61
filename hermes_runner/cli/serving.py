"""Runs the MCP server until its client goes, or a signal ends it."""

import asyncio
import logging
import os
import secrets
import signal
import time
from collections import Counter
from collections.abc import Coroutine
from typing import Any, TextIO

import click

from hermes_runner.cli import options
from hermes_runner.mcp import address, http, stdio
from hermes_runner.mcp.server import ToolServer
from hermes_runner.runner import Runner
from hermes_sandbox.policy import MB

_CANCEL_GRACE = 0.2  # seconds for the calls that a signal cancelled to say so
_REPEATS = 3  # warnings from one line of code in each period
_PERIOD = 60.0  # seconds


def over_stdio(runner: Runner, soft_errors: bool, out: TextIO) -> None:
    if os.isatty(0):
        click.echo("Waiting for an MCP client on standard input. --print-config shows how to add one.", err=True)
    _run(runner, stdio.serve(ToolServer(runner, soft_errors), out))


def over_http(runner: Runner, soft_errors: bool, port: int) -> None:
    chosen = address.chosen_token(runner.settings)
    token = chosen or secrets.token_urlsafe(32)
    # Room for arguments at their limit with every character escaped. Their own limit is checked with the call.
    largest_request = 6 * runner.largest_input + MB
    with http.listen(port) as listener:
        click.echo(f"Serving MCP at {address.url(listener.getsockname()[1])}", err=True)
        shown = f"the value of {address.TOKEN_VARIABLE}" if chosen else f"{token} (or set {address.TOKEN_VARIABLE})"
        click.echo(f"Bearer token: {shown}", err=True)
        _run(runner, http.serve(ToolServer(runner, soft_errors), listener, token, largest_request))


def _run(runner: Runner, serving: Coroutine[Any, Any, None]) -> None:
    def stop(number: signal.Signals) -> None:
        runner.close()
        asyncio.get_running_loop().call_later(_CANCEL_GRACE, _exit, number)

    async def serve() -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        await serving

    logging.basicConfig(handlers=[_Warnings()], format="%(message)s")
    asyncio.run(serve())


def _exit(number: signal.Signals) -> None:
    """Without unwinding: the SDK reads standard input on a thread that nothing can interrupt."""
    if number is not signal.SIGINT:  # a supervisor takes death by its own signal for a clean stop
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(128 + number)


class _Warnings(logging.Handler):
    """Any client can make the libraries log, and they quote it. So their log is made printable, and kept short."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[tuple[str, int]] = Counter()
        self._since = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() - self._since > _PERIOD:
            self._counts.clear()
            self._since = time.monotonic()
        origin = (record.pathname, record.lineno)
        self._counts[origin] += 1
        if self._counts[origin] < _REPEATS:
            options.warn(self.format(record))
        elif self._counts[origin] == _REPEATS:
            options.warn(f"{self.format(record)} (More like this are left out for up to a minute.)")
