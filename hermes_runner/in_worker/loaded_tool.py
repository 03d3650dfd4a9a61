"""One tool as its worker holds it: checked once, then called many times."""

import inspect
import json
import math
import sys
from collections.abc import Awaitable
from time import monotonic
from typing import Any

from hermes_runner.in_worker.arguments.validator import Validator
from hermes_runner.protocol.requests import Invoke
from hermes_runner.registry import (
    CONTEXT_KEYWORDS,
    RejectedError,
    ToolEntry,
    accepted,
    finish,
    result_text,
    uncached_checks,
)
from hermes_runner.schemas.digests import DIFFERS, is_pinned_tool
from hermes_runner.strict_json import MAX_SCHEMA_SIZE
from hermes_sandbox.faults import rejected
from hermes_sandbox.worker import current_call
from hermes_sandbox.worker.program import InThread

_AVAILABILITY_LASTS = 30.0
_LONGEST_REASON = 500


class LoadedTool:
    definition: dict[str, Any] | None = None  # A server's tool has what its server listed beyond its schema.

    def __init__(self, entry: ToolEntry, validator: Validator, line: int, registered_twice: bool) -> None:
        assert entry.handler is not None, "register() insists on one"
        self._entry, self._handler = entry, entry.handler
        self._is_coroutine = inspect.iscoroutinefunction(entry.handler)
        self._validator = validator
        self._line, self._registered_twice = line, registered_twice
        self._keywords = tuple(accepted(entry.handler, CONTEXT_KEYWORDS))
        self._unavailable = ""
        self.differs = False
        self._available_until = 0.0
        self.check_availability()

    def hold_to(self, pinned_digest: str | None) -> None:
        if not is_pinned_tool(pinned_digest, self._entry.toolset, self._validator.schema, self.definition):
            self.differs = True
            self.check_availability()

    def check_availability(self) -> str:
        """Asks afresh. Returns why the tool is unavailable, or "" if it is available."""
        entry = self._entry
        reason = DIFFERS if self.differs else entry.why_unavailable()
        if reason is not None:
            self._unavailable, self._available_until = reason[:_LONGEST_REASON], 0.0
        elif entry.check_fn in uncached_checks:
            self._unavailable, self._available_until = "", 0.0
        elif entry.check_fn is not None or entry.requires_env:
            self._unavailable, self._available_until = "", monotonic() + _AVAILABILITY_LASTS
        else:
            self._unavailable, self._available_until = "", math.inf
        return self._unavailable

    def describe(self) -> dict[str, Any]:
        entry, size = self._entry, self._entry.max_result_size_chars
        return {
            "name": entry.name,
            "toolset": entry.toolset,
            "schema": self._validator.schema,
            "requires_env": entry.requires_env,
            "description": entry.description[:MAX_SCHEMA_SIZE],
            "emoji": entry.emoji,
            "max_result_size_chars": int(min(size, sys.maxsize)) if isinstance(size, int | float) and size >= 1 else 0,
            "is_async": entry.is_async,
            "override": entry.override,
            "declared": entry.declared,
            "conditional": bool(entry.check_fn or entry.requires_env or entry.dynamic_schema_overrides),
            "line": self._line,
            "registered_twice": self._registered_twice,
            "needs_jsonschema": self._validator.needs_jsonschema,
            "flaw": self._validator.flaw,
            "unavailable": self._unavailable,
            "definition": self.definition,
        }

    def result_shape(self) -> Any:
        from hermes_runner.in_worker.typed import result_shapes

        try:
            return self._entry.returns and json.loads(result_text(result_shapes.of(self._entry.returns())))
        except Exception:  # The annotation may name what only a type checker imports. The tool works without it.
            return None

    def checked(self, arguments: bytes) -> bytes:
        """What the handler would be given, as JSON. It isn't called."""
        if self._available_until < monotonic() and self.check_availability():
            raise rejected("unavailable", self._unavailable)
        try:
            return json.dumps(self._validator.validate(arguments), ensure_ascii=False).encode("utf-8", "surrogatepass")
        except RejectedError as error:
            raise rejected(error.error_type, error.reason) from None

    def invoke(self, request: Invoke) -> bytes:
        try:
            result = self._start(request)
            text = result if type(result) is str else result_text(finish(result))
        except RejectedError as error:
            raise rejected(error.error_type, error.reason) from None
        return text.encode("utf-8", "surrogatepass")

    async def invoke_beside_others(self, request: Invoke, in_thread: InThread) -> bytes:
        """On the worker's event loop, which a plain handler or a `check_fn` mustn't block."""
        try:
            if self._is_coroutine and self._available_until >= monotonic():
                result = self._start(request)
            else:
                result = await in_thread(lambda: self._start(request))
            text = result_text(await result if isinstance(result, Awaitable) else result)
        except RejectedError as error:
            raise rejected(error.error_type, error.reason) from None
        return text.encode("utf-8", "surrogatepass")

    def _start(self, request: Invoke) -> Any:
        """What the handler returns, which may be still to await."""
        if self._available_until < monotonic() and self.check_availability():
            raise rejected("unavailable", self._unavailable)
        current_call.timeout.set(request.timeout)
        return self._run(request)

    def _run(self, request: Invoke) -> Any:
        keywords = {key: getattr(request, key) for key in self._keywords} if self._keywords else {}
        return self._handler(self._validator.validate(request.arguments), **keywords)
