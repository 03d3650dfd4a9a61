"""Runs the MCP server until its client goes, or a signal ends it."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import secrets
import signal
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any, TextIO

import click

from hermes_runner.cli import options
from hermes_runner.config.values import show_duration
from hermes_runner.errors import ConfigError
from hermes_runner.mcp import offer, stdio, tokens
from hermes_runner.mcp.address import Address
from hermes_runner.mcp.drain import Drain
from hermes_runner.runner import Runner
from hermes_runner.text.printable import printable

_CANCEL_GRACE = 0.2  # seconds for the calls that a signal cancelled to say so
_REPEATS = 3  # warnings from one line of code in each period
_PERIOD = 60.0  # seconds


def over_stdio(runner: Runner, soft_errors: bool, out: TextIO) -> None:
    if os.isatty(0):
        click.echo("Waiting for an MCP client on standard input. --print-config shows how to add one.", err=True)
    _run(runner, stdio.serve(runner, soft_errors, out))


def over_http(runner: Runner, soft_errors: bool, address: Address, drain_seconds: float | None) -> None:
    from hermes_runner.mcp import http

    offer.check_clients(runner.catalog, options.warn)
    made_up, note = _tokens(runner, address)
    drain = Drain()
    with http.listen(address) as listener:
        address = dataclasses.replace(address, port=listener.getsockname()[1])

        async def serve() -> None:
            # Print only now, since whoever waits for these lines may send a signal at once.
            click.echo(f"Serving MCP at {address.url}\n{note}", err=True)
            await http.serve(runner, soft_errors, listener, address, made_up, drain)

        _run(runner, serve(), _draining(runner, drain, drain_seconds) if drain_seconds else None)


def _tokens(runner: Runner, address: Address) -> tuple[str | None, str]:
    """Any made-up token, and what to tell the operator. One is made up only where there is no other, on loopback."""
    known, mistakes = tokens.read(runner.settings)
    if mistakes:
        raise ConfigError(mistakes[0])
    if not known and (address.public_names or not address.host.is_loopback):
        raise ConfigError(
            "A server that other machines can reach needs a token that you chose. "
            f"Set {tokens.VARIABLE}, or add a [client.NAME] to hermes.toml."
        )
    if not known:
        token = secrets.token_urlsafe(32)
        return token, f"Bearer token: {token} (or set {tokens.VARIABLE})"
    if None in known:
        note = f"Bearer token: the value of {tokens.VARIABLE}"
    else:
        note = f"Bearer tokens: only the clients'. /metrics needs {tokens.VARIABLE}, which is not set."
    if runner.settings.clients:
        note += f"\nClients: {printable(', '.join(runner.settings.clients))}"
    return None, note


def _draining(runner: Runner, drain: Drain, seconds: float) -> Callable[[], None]:
    """What SIGTERM does with --drain. A second one ends the wait."""
    waiting: asyncio.Task[None] | None = None

    async def wait() -> None:
        with contextlib.suppress(TimeoutError, asyncio.CancelledError):
            await asyncio.wait_for(drain.finished(), seconds)
        unfinished = drain.calls
        runner.close()
        asyncio.get_running_loop().call_later(_CANCEL_GRACE, os._exit, 0)
        if unfinished:  # This comes last, as nobody may be reading standard error any more.
            options.warn(f"Calls that were still running, and have been cancelled: {unfinished}.")

    def on_signal() -> None:
        nonlocal waiting
        if waiting:
            asyncio.get_running_loop().call_soon(waiting.cancel)  # The task must start before it is cancelled.
            return
        drain.has_begun = True
        waiting = asyncio.create_task(wait())
        click.echo(f"Stopping. Running calls have {show_duration(seconds)} to finish.", err=True)

    return on_signal


def _run(runner: Runner, serving: Coroutine[Any, Any, None], on_sigterm: Callable[[], None] | None = None) -> None:
    def stop(number: signal.Signals) -> None:
        if number is signal.SIGTERM and on_sigterm:
            on_sigterm()
            return
        runner.close()
        asyncio.get_running_loop().call_later(_CANCEL_GRACE, _exit, number)

    async def serve() -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # An ignored signal stays ignored, as nohup expects.
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        await serving

    logging.basicConfig(handlers=[_Warnings()], format="%(message)s")
    asyncio.run(serve())


def _exit(number: signal.Signals) -> None:
    """Exit without unwinding, which would wait for streams that never end, and for tools that run in this process."""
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
