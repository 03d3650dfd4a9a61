"""Asks the operator yes or no, and shows text that others had a hand in."""

import functools
import sys

import click

from hermes_runner.text import textfiles
from hermes_runner.text.printable import printable


def ask(question: str) -> bool:
    """An answer is a line of standard input. Anything but yes is no, and so is the input's end."""
    click.echo(f"{_one_line(question)} [y/N] ", nl=False)
    _prepare(sys.stdin)
    line = sys.stdin.readline()
    is_yes = line.lstrip("\ufeff").strip().lower() in ("y", "yes")
    if not (sys.stdin.isatty() and line.endswith("\n")):
        click.echo("yes" if is_yes else "no")
    return is_yes


def say(*lines: str) -> None:
    for line in lines:
        click.echo(_one_line(line))


@functools.cache
def _prepare(_stream: object) -> None:
    """This waits for input, so it isn't done sooner, and it can't be done once reading has begun."""
    textfiles.prepare_standard_input(errors="replace")


def _one_line(text: str) -> str:
    """A file's name can hold a newline, and after it what looks like a question."""
    return printable(text).replace("\n", "\\n")
