"""Writing a call's result for a script, and its traceback for a person."""

import atexit
import contextlib
import io
import os
import sys
from typing import TextIO

import click

from hermes_runner.results.outcome import Outcome
from hermes_runner.text.printable import printable


def reserve_stdout() -> TextIO:
    """Returns standard output, and sends everyone else's prints to standard error: without isolation, tools' too."""
    sys.stdout.flush()
    reserved = open(os.dup(1), "w", encoding="utf-8", newline="")  # noqa: SIM115 - for the life of the process
    atexit.register(_close_quietly, reserved)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):  # This puts a print before the traceback that follows it.
        sys.stdout.reconfigure(line_buffering=True)
    return reserved


def _close_quietly(out: TextIO) -> None:
    """Each write was flushed and its failure dealt with. From 3.13, Python would report that again as it exits."""
    with contextlib.suppress(OSError):
        out.close()


def show_outcome(outcome: Outcome, out: TextIO) -> None:
    failure = outcome.failure
    for text in filter(None, (failure.output, failure.trace) if failure else [outcome.printed]):
        click.echo(printable(text).rstrip("\n"), err=True)
    # JSON may hold C1 controls as they are, and some terminals obey those.
    out.write((printable(outcome.text.replace("\r\n", "\n")) if out.isatty() else outcome.text) + "\n")
    out.flush()
