"""Runs a plugin's own hooks around its own tools. A hook that fails lets nothing through."""

import contextlib
import contextvars
import functools
import inspect
import json
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from time import monotonic
from typing import Any

from hermes_runner.in_worker.progress import redacted_calls
from hermes_runner.protocol.setups import PluginSetup
from hermes_runner.registry import CONTEXT_KEYWORDS, ToolEntry, accepted, finish, registry, result_text, tool_error
from hermes_sandbox.faults import FaultError

Callback = Callable[..., Any]
Settle = Callable[[Any], Awaitable[Any]]  # gives what a function returned, awaited if need be

# Hermes Agent passes these too. They describe its own loop, so here they are empty.
_UNKNOWN = {"tool_call_id": "", "turn_id": "", "api_request_id": "", "middleware_trace": ()}
_in_hook = contextvars.ContextVar("in_hook", default=False)


class HookError(Exception):
    pass


class ToolHooks:
    def __init__(self, setup: PluginSetup, remark: Callable[[str], None]) -> None:
        self.callbacks: dict[str, list[Callback]] = {
            "pre_tool_call": [],
            "post_tool_call": [],
            "transform_tool_result": [],
        }
        self._setup = setup
        self._remark = remark

    def wrap(self, entry: ToolEntry) -> ToolEntry:
        """The entry for the runner's calls. The registry gets one for other tools' calls, which nobody has approved."""
        registry.add(self._hooked(entry, None))
        return self._hooked(entry, self._setup.approve_by_tool.get(entry.name, self._setup.approve))

    def _hooked(self, entry: ToolEntry, approved: bool | None) -> ToolEntry:
        """`approved` is None where the caller is another tool."""
        handler = entry.handler
        assert handler is not None, "register() insists on one"
        takes = functools.cache(functools.partial(accepted, handler))

        def bound(args: Any, context: dict[str, Any]) -> Callable[[], Any]:
            return functools.partial(handler, args, **{key: context[key] for key in takes(tuple(context))})

        def is_hooked() -> bool:
            # Hooks don't nest, since one that calls a tool would never end.
            return any(self.callbacks.values()) and not _in_hook.get()

        async def on_loop(args: Any, /, **context: Any) -> Any:
            if not is_hooked():
                return await bound(args, context)()
            with self._quiet_progress():
                return await self._call(entry.name, args, context, bound(args, context), approved, _awaiting)

        def blocking(args: Any, /, **context: Any) -> Any:
            if not is_hooked():
                return bound(args, context)()
            try:  # Nothing in it suspends, so it needs no event loop, and the handler may start its own.
                with self._quiet_progress():
                    self._call(entry.name, args, context, bound(args, context), approved, _blocking).send(None)
            except StopIteration as finished:
                return finished.value

        return replace(entry, handler=on_loop if inspect.iscoroutinefunction(handler) else blocking)

    @contextlib.contextmanager
    def _quiet_progress(self) -> Iterator[None]:
        """Progress reaches clients, and a hook that is written for whole results can't be trusted to redact it."""
        calls = redacted_calls if self.callbacks["transform_tool_result"] else []
        calls.append(None)
        try:
            yield
        finally:
            calls.pop()

    async def _call(
        self,
        name: str,
        args: dict[str, Any],
        context: dict[str, Any],
        run: Callable[[], Any],
        approved: bool | None,
        settle: Settle,
    ) -> str:
        facts = {"tool_name": name, "args": args, **_UNKNOWN} | {k: context.get(k) or "" for k in CONTEXT_KEYWORDS}
        if refusal := await self._refusal(facts, approved, settle):
            await self._watch(facts | _about(refusal, 0) | {"status": "blocked", "error_type": "plugin_block"}, settle)
            return refusal

        began, raised = monotonic(), None
        try:
            result = result_text(await settle(run()))
        except (FaultError, GeneratorExit):  # The first is a limit, in the runner's own words.
            raise
        except BaseException as error:
            if _is_being_cancelled():
                raise
            raised, result = error, tool_error(f"{name} raised {_words(error)}", error_type="exception", tool=name)
        facts |= _about(result, monotonic() - began)
        await self._watch(facts, settle)
        transformed = await self._transform(facts, settle)
        if raised and transformed == result:  # The runner can then say which grant or limit was behind it.
            raise raised
        return transformed

    async def _refusal(self, facts: dict[str, Any], approved: bool | None, settle: Settle) -> str:
        """The result of a call that isn't to run, or "". A block wins over a request for approval."""
        name = facts["tool_name"]
        asked: dict[str, object] = {}  # each action, with its first message
        for hook in tuple(self.callbacks["pre_tool_call"]):
            try:
                answer = await _ask(hook, facts, settle)
            except (Exception, SystemExit) as error:
                raise HookError(f"it was not run, because its pre_tool_call hook raised {_words(error)}") from error
            match answer:
                case {"action": "modify", "args": dict(changes)}:
                    facts["args"].update(changes)
                case {"action": "block" | "approve" as action}:
                    asked.setdefault(action, answer.get("message"))
        if "block" in asked:
            return tool_error(asked["block"] or f"{name} was blocked by its plugin's pre_tool_call hook.")
        if "approve" not in asked or approved:
            return ""
        hint = f"Set approve = true under [tool.{name}] in hermes.toml, so that each of its calls is asked about."
        if approved is None:
            hint = f"A call from another tool can't be approved. Call {name} directly. {hint}"
        message = f"{name} was not run. Its plugin asks for approval: {asked['approve'] or 'it gives no reason'}"
        return tool_error(message, error_type="not_approved", tool=name, hint=hint)

    async def _watch(self, facts: dict[str, Any], settle: Settle) -> None:
        for hook in tuple(self.callbacks["post_tool_call"]):
            try:
                await _ask(hook, facts, settle)
            except (Exception, SystemExit) as error:  # It guards nothing, and the tool's work is done.
                self._remark(f"has a post_tool_call hook that raised {_place(error)}")

    async def _transform(self, facts: dict[str, Any], settle: Settle) -> str:
        """Each hook sees the tool's own result, and the first string wins."""
        try:
            answers = [await _ask(hook, facts, settle) for hook in tuple(self.callbacks["transform_tool_result"])]
        except (Exception, SystemExit) as error:
            name = facts["tool_name"]
            message = (
                f"{name} ran, but its result is withheld, as its transform_tool_result hook raised {_place(error)}"
            )
            return tool_error(message, error_type="exception", tool=name)
        return next((answer for answer in answers if isinstance(answer, str)), str(facts["result"]))


async def _ask(hook: Callback, facts: dict[str, Any], settle: Settle) -> Any:
    """The hook is passed only the keywords that it takes."""
    try:
        parameters = inspect.signature(hook).parameters
    except ValueError:  # Some functions written in C have no signature.
        return await settle(hook())
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        facts = {key: value for key, value in facts.items() if key in parameters}
    entered = _in_hook.set(True)
    try:
        return await settle(hook(**facts))
    finally:
        _in_hook.reset(entered)


async def _awaiting(returned: Any) -> Any:
    return await returned if isinstance(returned, Awaitable) else returned


async def _blocking(returned: Any) -> Any:
    return finish(returned)


def _about(result: str, seconds: float) -> dict[str, Any]:
    try:
        error = json.loads(result).get("error")
    except (ValueError, AttributeError, RecursionError):
        error = None
    return {
        "result": result,
        "duration_ms": int(seconds * 1000),
        "status": "error" if error else "ok",
        "error_type": "tool_error" if error else None,
        "error_message": str(error) if error else None,
    }


def _words(error: BaseException) -> str:
    """All that the runner would show of it, and uncut, so that a hook can find what it must hide."""
    printed = getattr(error, "stderr", None)
    return f"{type(error).__name__}: {error}" + (f" It printed: {printed}" if printed else "")


def _place(error: BaseException) -> str:
    """Say where the error was raised. Its message is left out, as it may quote an unredacted result."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return f"{type(error).__name__} at {frame.f_code.co_filename}, line {line}"


def _is_being_cancelled() -> bool:
    """A handler also raises CancelledError when it awaits a task that it has cancelled itself."""
    asyncio = sys.modules.get("asyncio")
    with contextlib.suppress(RuntimeError):  # No event loop is running.
        return bool(asyncio and (task := asyncio.current_task()) and task.cancelling())
    return False
