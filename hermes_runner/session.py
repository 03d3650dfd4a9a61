"""One user's or one conversation's view of a runner."""

import copy
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, Self

from hermes_runner.backends.backend import Files
from hermes_runner.calls import batches
from hermes_runner.calls.caller import Arguments, Caller, from_keywords
from hermes_runner.calls.dispatcher import Dispatcher
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.project.workspace import Workspace
from hermes_runner.registry import ToolRegistry
from hermes_runner.results.outcome import Outcome
from hermes_runner.schemas.formats import Format, for_models
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import OnProgress
from hermes_sandbox.policy import MB


class Session:
    """`Runner.session` makes one. It is safe to share between threads and tasks."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        registry: ToolRegistry,
        id: str,
        env: Mapping[str, str] | None,
        workspace: str | None,
    ) -> None:
        if not isinstance(id, str):
            raise ConfigError(f"A session's id must be a string, not {type(id).__name__}.")
        if workspace == "":
            raise ConfigError("A session's workspace is an empty string. Name a folder, or leave it out.")
        self._dispatcher = dispatcher
        self._registry = registry  # The runner's workers last as long as this does.
        self._handle = dispatcher.open_session(id, None if env is None else _checked(env), workspace)

    @property
    def id(self) -> str:
        return self._handle.session

    def definitions(self, format: Format = "openai") -> list[dict[str, Any]]:
        """As `Runner.definitions`, with its own servers' tools, and those that its values may make available."""
        catalog, may_have = self.catalog, self._dispatcher.sessions.may_have
        definitions = [
            {"type": "function", "function": {**copy.deepcopy(tool.entry().schema), "name": name}}
            for name, tool in sorted(catalog.offered.items())
            if may_have(Caller(self.id), tool)
        ]
        return for_models(definitions, format, catalog.stand_ins)

    def call(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        task_id: str | None = None,
        user_task: str | None = None,
        tool_call_id: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> str:
        caller = from_keywords(self.id, task_id, user_task, tool_call_id, on_progress)
        return self.outcome(name, arguments, caller).text

    async def acall(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        task_id: str | None = None,
        user_task: str | None = None,
        tool_call_id: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> str:
        caller = from_keywords(self.id, task_id, user_task, tool_call_id, on_progress)
        return (await self.aoutcome(name, arguments, caller)).text

    def call_many(self, calls: Iterable[tuple[str, Arguments]]) -> list[str]:
        return batches.run(self._dispatcher, calls, self._as_own(Caller()))

    def write_file(self, path: str, data: bytes | BinaryIO) -> None:
        """Puts a file in the session's workspace, with any folders that it needs. A binary file is streamed."""
        if isinstance(data, bytes | bytearray | memoryview):
            pieces: Iterable[bytes] = [data]
        elif hasattr(data, "read") and isinstance(data.read(0), bytes):
            pieces = iter(functools.partial(data.read, MB), b"")
        else:
            raise ConfigError(f'write_file takes bytes, or a file opened with "rb", and not {type(data).__name__}.')
        self._files().write_file(os.fspath(path), self._while_open(pieces))

    def read_file(self, path: str) -> bytes:
        """Raises FileNotFoundError, or RunnerError for a path that leads through a link or to a special file."""
        return self._files().read_file(os.fspath(path))

    def list_files(self) -> list[str]:
        """The relative paths of the ordinary files in the session's workspace, sorted."""
        return self._files().list_files()

    def close(self) -> None:
        """Ends the session's workers and drops its values, unless it is open elsewhere too. Its files stay."""
        self._dispatcher.close_session(self._handle, for_all=False)

    def forget(self) -> None:
        """Closes it wherever it is open, and deletes its homes and its own workspace. Raises RunnerError."""
        runtime = self._dispatcher.runtime
        self._dispatcher.close_session(self._handle, for_all=True)
        runtime.backend.forget(self.id, runtime.catalog.settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    # The rest is for the adapters and the MCP server. It is not part of the public API.

    @property
    def catalog(self) -> Catalog:
        return self._dispatcher.runtime.current.of(self.id)

    def would_pause(self, name: str) -> bool:
        return self._dispatcher.would_pause(name)

    def outcome(self, name: str, arguments: Any, caller: Caller) -> Outcome:
        return waiting.run(self._dispatcher.call(name, arguments, self._as_own(caller)))

    async def aoutcome(self, name: str, arguments: Any, caller: Caller) -> Outcome:
        steps = self._dispatcher.call(name, arguments, self._as_own(caller)._replace(on_loop=True))
        return await waiting.run_async(steps)

    def _as_own(self, caller: Caller) -> Caller:
        return caller._replace(session=self.id, handle=self._handle)

    def _require_open(self) -> None:
        if not self._handle.is_open:
            raise RunnerError("This session is closed. Open it again with runner.session.")

    def _while_open(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """An upload mustn't outlast `forget`."""
        for piece in pieces:
            self._require_open()
            yield piece
        self._require_open()

    def _files(self) -> Files:
        self._require_open()  # It may have had a folder of the host's, which it no longer knows of.
        runtime, named = self._dispatcher.runtime, self._dispatcher.sessions.workspace(self.id)
        return Workspace(named) if named else runtime.backend.workspace(self.id, runtime.catalog.settings)


def _checked(env: Mapping[str, str]) -> dict[str, str]:
    """Validate a session's variables. No error quotes a value."""
    if not isinstance(env, Mapping):
        raise ConfigError('A session\'s env must map names to values, as in {"TOKEN": "…"}.')
    for name, value in env.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise ConfigError(f"In a session's env, {name!r} and its value must both be strings.")
        if "\0" in value or value.encode(errors="replace").decode() != value:
            raise ConfigError(f"In a session's env, {name} has a NUL or a lone surrogate, which no variable can hold.")
    return dict(env)
