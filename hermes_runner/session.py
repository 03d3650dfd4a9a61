"""One user's or one conversation's view of a runner."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self

from hermes_runner.calls import batches
from hermes_runner.calls.caller import Arguments, Caller, optional_text
from hermes_runner.calls.dispatcher import Dispatcher
from hermes_runner.catalog.catalog import Tool
from hermes_runner.errors import ConfigError
from hermes_runner.project import session_homes
from hermes_runner.registry import ToolRegistry
from hermes_runner.results.outcome import Outcome
from hermes_runner.schemas.digests import DIFFERS
from hermes_runner.schemas.formats import Format, for_models
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import OnProgress


class Session:
    """`Runner.session` makes one. It is safe to share between threads and tasks."""

    def __init__(self, dispatcher: Dispatcher, registry: ToolRegistry, id: str, env: Mapping[str, str] | None) -> None:
        if not isinstance(id, str):
            raise ConfigError(f"A session's id must be a string, not {type(id).__name__}.")
        self._dispatcher = dispatcher
        self._registry = registry  # the runner's workers last as long as this does
        self._handle = dispatcher.sessions.open(id, None if env is None else _checked(env))
        if env:
            dispatcher.warn_of_unused(env)

    @property
    def id(self) -> str:
        return self._handle.session

    def definitions(self, format: Format = "openai") -> list[dict[str, Any]]:
        """As `Runner.definitions`, with the hidden tools that this session's values may make available."""
        definitions = self._registry.get_definitions(self._registry.get_all_tool_names())
        for name, tool in self._dispatcher.runtime.catalog.tools.items():
            if tool.registration.unavailable and self._may_have(tool):
                schema = {**copy.deepcopy(tool.entry().schema), "name": name}
                definitions.append({"type": "function", "function": schema})
        definitions.sort(key=lambda each: each["function"]["name"])
        return for_models(definitions, format, self._dispatcher.runtime.catalog.stand_ins)

    def call(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        task_id: str | None = None,
        user_task: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> str:
        caller = Caller(task_id=optional_text(task_id), user_task=optional_text(user_task), on_progress=on_progress)
        return self.outcome(name, arguments, caller).text

    async def acall(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        task_id: str | None = None,
        user_task: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> str:
        caller = Caller(task_id=optional_text(task_id), user_task=optional_text(user_task), on_progress=on_progress)
        return (await self.aoutcome(name, arguments, caller)).text

    def call_many(self, calls: Iterable[tuple[str, Arguments]]) -> list[str]:
        return batches.run(self._dispatcher, calls, self._as_own(Caller()))

    def close(self) -> None:
        """Ends the session's workers and drops its values, unless it is open elsewhere too. Its homes stay."""
        self._dispatcher.close_session(self._handle, for_all=False)

    def forget(self) -> None:
        """Closes the session wherever it is open, and deletes its homes. Raises RunnerError if any of them is left."""
        dispatcher = self._dispatcher
        dispatcher.close_session(self._handle, for_all=True)
        session_homes.forget(self.id, dispatcher.runtime.catalog.settings, dispatcher.runtime.state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    # The rest is for the adapters. It is not part of the public API.

    def outcome(self, name: str, arguments: Any, caller: Caller) -> Outcome:
        return waiting.run(self._dispatcher.call(name, arguments, self._as_own(caller)))

    async def aoutcome(self, name: str, arguments: Any, caller: Caller) -> Outcome:
        steps = self._dispatcher.call(name, arguments, self._as_own(caller)._replace(on_loop=True))
        return await waiting.run_async(steps)

    def _as_own(self, caller: Caller) -> Caller:
        return caller._replace(session=self.id, handle=self._handle)

    def _may_have(self, tool: Tool) -> bool:
        """Only a worker of its own could be sure, and that checks at each call."""
        if tool.registration.unavailable == DIFFERS:  # No value can make a tool match hermes.lock.
            return False
        values = self._dispatcher.sessions.values(self.id, tool.sandbox)
        variables = {**tool.sandbox.policy.env, **values}
        return bool(values) and all(variables.get(name) for name in tool.registration.requires_env)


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
