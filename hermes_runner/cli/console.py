"""Calling tools by hand. Its history lasts only as long as it does, since arguments are never stored."""

import contextlib
import json
import re
import shlex
import sys
from typing import Any, TextIO

import click

from hermes_runner import strict_json
from hermes_runner.calls.caller import Caller
from hermes_runner.cli import approval_prompt, output, progress_view
from hermes_runner.results.outcome import ErrorType, Failure
from hermes_runner.runner import Runner
from hermes_runner.text import textfiles
from hermes_runner.text.printable import printable

_USAGE = 'Call a tool as NAME key=value key="a b", or NAME {JSON}. Also: help, help NAME, exit.'


class Console:
    def __init__(self, runner: Runner, out: TextIO) -> None:
        self._runner = runner
        self._out = out
        self._approve = approval_prompt.approver()

    def run(self) -> None:
        interactive = sys.stdin.isatty()
        textfiles.prepare_standard_input(errors="surrogateescape")  # bytes that aren't text cost only their own line
        if interactive:
            self._say(f"{_USAGE} Tab completes.\nTools: {', '.join(self._schemas()) or 'none'}")
        with contextlib.suppress(EOFError):
            while True:
                if interactive:  # each time, since pdb may have left its own completer in place
                    self._set_up_completion()
                line = input("hermes> " if interactive else "").lstrip("\ufeff")
                try:
                    if not self._obey(line):
                        return
                except KeyboardInterrupt:  # a person means the call, and at the prompt the console
                    if not interactive:
                        raise
                    self._say("\nCancelled.")

    def _obey(self, line: str) -> bool:
        """False to leave."""
        name, rest = [*line.split(None, 1), "", ""][:2]
        if name not in self._schemas():
            if name in ("exit", "quit"):
                return False
            if name in ("help", "?"):
                self._help(rest.strip())
            if name in ("help", "?", ""):
                return True
        try:
            with progress_view.showing(name, in_place=self._runner.isolated) as on_progress:
                caller = Caller(on_progress=on_progress, approver=self._approve, wants_output=True)
                outcome = self._runner.outcome(name, self._arguments(name, rest.strip()), caller)
        except ValueError as error:
            outcome = Failure(ErrorType.INVALID_ARGUMENTS, f"That line can't be read: {error}", _USAGE).outcome(name)
        output.show_outcome(outcome, self._out)
        return True

    def _arguments(self, tool: str, text: str) -> str:
        if re.search("[\udc80-\udcff]", text):
            raise ValueError("it is not UTF-8")
        if text.startswith("{"):
            return text
        arguments: dict[str, Any] = {}
        for word in shlex.split(text):
            key, equals, value = word.partition("=")
            if not equals:
                raise ValueError(f"{word!r} is not key=value")
            if key in arguments:
                raise ValueError(f"{key} is given twice")
            arguments[key] = value
            if not _takes_text(self._properties(tool).get(key)):
                with contextlib.suppress(ValueError):
                    arguments[key] = json.loads(value, **strict_json.VERBATIM)
        return strict_json.as_written(arguments)

    def _help(self, tool: str) -> None:
        schemas = self._schemas()
        if tool in schemas:
            self._say(json.dumps(schemas[tool], indent=2, ensure_ascii=False))
            return
        self._say(_USAGE)
        for name, schema in schemas.items():
            keys = "".join(f" {key}=…" for key in self._properties(name))
            self._say(f"  {name}{keys}\n      {schema.get('description', '')}")

    def _schemas(self) -> dict[str, dict[str, Any]]:
        return {item["function"]["name"]: item["function"] for item in self._runner.definitions()}

    def _properties(self, tool: str) -> dict[str, Any]:
        parameters = (self._runner.registry.get_schema(tool) or {}).get("parameters")
        properties = parameters.get("properties") if isinstance(parameters, dict) else None
        return properties if isinstance(properties, dict) else {}

    def _set_up_completion(self) -> None:
        try:
            import readline
        except ImportError:
            return

        def complete(start: str, index: int) -> str | None:
            before = readline.get_line_buffer()[: readline.get_begidx()].split()
            if before in ([], ["help"]):
                choices = [f"{name} " for name in (*self._schemas(), "help", "exit")]
            else:
                choices = [f"{printable(key)}=" for key in self._properties(before[0])]
            return [*(choice for choice in choices if choice.startswith(start)), None][index]

        readline.set_completer_delims(" ")
        readline.set_completer(complete)
        readline.parse_and_bind("bind ^I rl_complete" if "libedit" in str(readline.__doc__) else "tab: complete")

    @staticmethod
    def _say(text: str) -> None:
        click.echo(printable(text), err=True)


def _takes_text(schema: Any) -> bool:
    """Whether the schema allows a string, in which case `text=42` means the string "42"."""
    if not isinstance(schema, dict):
        return False
    kind = schema.get("type")
    return (
        kind == "string"
        or (isinstance(kind, list) and "string" in kind)
        or any(map(_takes_text, schema.get("anyOf", ())))
    )
