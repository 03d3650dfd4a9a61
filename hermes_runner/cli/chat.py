"""A conversation at the command line: one prompt, or one to a line from standard input."""

import asyncio
import contextlib
import sys
from collections.abc import Callable
from typing import Self, TextIO

from hermes_runner.agent.client import ContextFull, ModelClient, ModelError
from hermes_runner.agent.conversation import Conversation
from hermes_runner.agent.endpoint import HOW_TO_SET_UP, Endpoint
from hermes_runner.cli import approval_prompt
from hermes_runner.cli.activity import Activity
from hermes_runner.errors import ConfigError
from hermes_runner.runner import Runner
from hermes_runner.text import textfiles
from hermes_runner.text.printable import printable

_USAGE = "Ctrl-C stops an answer, /new starts over, and exit or Ctrl-D leaves."


class Chat:
    def __init__(
        self, runner: Runner, endpoint: Endpoint, find_again: Callable[[], Endpoint | None], max_turns: int, out: TextIO
    ) -> None:
        self._runner = runner
        self._endpoint = endpoint
        self._find_again = find_again
        self._out = out
        self._activity = Activity(spin=runner.isolated)  # a spinner would draw over a debugger
        self._client = ModelClient(endpoint, self._activity.warn)
        approve = approval_prompt.approver(self._activity.paused)
        self._conversation = Conversation(runner, self._client, self._activity, max_turns, approve)
        self._loop = asyncio.Runner()  # on Ctrl-C it cancels what it runs, then raises KeyboardInterrupt

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._loop.run(self._client.close())

    def answer(self, prompt: str) -> None:
        self._follow_settings()
        with self._activity.waiting():
            answer = self._loop.run(self._conversation.ask(prompt))
        print(printable(answer.replace("\r\n", "\n")), file=self._out, flush=True)

    def converse(self) -> None:
        """A person can go on after a failure. Prompts from a pipe stop at the first, as the rest may build on it."""
        textfiles.prepare_standard_input(errors="replace")
        interactive = sys.stdin.isatty()
        if interactive:
            self._greet()
        with contextlib.suppress(EOFError):
            while (line := input("you> " if interactive else "").lstrip("\ufeff").strip()) not in ("exit", "quit"):
                if line == "/new":
                    self._conversation.start_over()
                elif line:
                    (self._answer_or_explain if interactive else self.answer)(line)

    def _follow_settings(self) -> None:
        """A reload may have changed the model, its server or its key."""
        try:
            latest = self._find_again()
            if latest is None:
                raise ConfigError(f"No model is set up. {HOW_TO_SET_UP}")
            if latest == self._endpoint:
                return
            client = ModelClient(latest, self._activity.warn)
        except ConfigError as error:
            raise ModelError(str(error)) from None
        self._loop.run(self._client.close())
        self._endpoint = latest
        self._client = self._conversation.client = client

    def _greet(self) -> None:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 - importing it gives `input` line editing

        tools = ", ".join(definition["function"]["name"] for definition in self._runner.definitions())
        model = self._endpoint.model or "the model"
        self._activity.said(f"Talking to {model} at {self._endpoint}. {_USAGE}\nTools: {tools or 'none'}")

    def _answer_or_explain(self, prompt: str) -> None:
        try:
            self.answer(prompt)
        except KeyboardInterrupt:
            self._activity.said("Cancelled.")
        except ContextFull as error:
            self._activity.error(f"{error} /new starts over.")
        except ModelError as error:
            self._activity.error(str(error))
