"""One tool as its worker holds it: checked once, then called many times."""

import json
import math
import sys
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

from hermes_runner.host import importing, quick_check
from hermes_runner.nesting import MAX_SCHEMA_DEPTH, MAX_SCHEMA_SIZE, MAX_VALUE_DEPTH, too_deep
from hermes_runner.registry import CONTEXT_KEYWORDS, ToolEntry, accepted, finish
from sandbox.faults import Cause, Fault

if TYPE_CHECKING:
    from hermes_runner.host.full_check import FullCheck

_AVAILABILITY_LASTS = 30.0
_LONGEST_REASON = 500


class HostedTool:
    def __init__(self, entry: ToolEntry, line: int, registered_twice: bool, coerce: bool) -> None:
        assert entry.handler is not None, "register() insists on one"
        self._entry, self._handler = entry, entry.handler
        self._line, self._registered_twice, self._coerce = line, registered_twice, coerce
        self._no_context = dict.fromkeys(accepted(entry.handler, CONTEXT_KEYWORDS))
        self._schema: dict[str, Any] = {}
        self._quick: quick_check.Check | None = None
        self._full: FullCheck | None = None
        self._flaw = self._prepare_schema()
        self._unavailable = ""
        self._available_until = 0.0
        self.check_availability()

    def check_availability(self) -> str:
        """Asks afresh. Returns why the tool is unavailable, or "" if it is available."""
        entry = self._entry
        reason = entry.why_unavailable()
        if reason is not None:
            self._unavailable, self._available_until = reason[:_LONGEST_REASON], 0.0
        elif entry.check_fn is not None or entry.requires_env:
            self._unavailable, self._available_until = "", monotonic() + _AVAILABILITY_LASTS
        else:
            self._unavailable, self._available_until = "", math.inf
        return self._unavailable

    @property
    def heavy(self) -> bool:
        return self._full is not None

    def describe(self) -> dict[str, Any]:
        entry, size = self._entry, self._entry.max_result_size_chars
        return {
            "name": entry.name,
            "toolset": entry.toolset,
            "schema": self._schema,
            "requires_env": entry.requires_env,
            "description": entry.description[:MAX_SCHEMA_SIZE],
            "emoji": entry.emoji,
            "max_result_size_chars": int(min(size, sys.maxsize)) if isinstance(size, int | float) and size >= 1 else 0,
            "is_async": entry.is_async,
            "override": entry.override,
            "line": self._line,
            "registered_twice": self._registered_twice,
            "flaw": self._flaw,
            "unavailable": self._unavailable,
        }

    def _prepare_schema(self) -> str:
        """Returns what is wrong with it, if anything."""
        try:
            schema = {**self._entry.current_schema(), "name": self._entry.schema.get("name", self._entry.name)}
            text = json.dumps(schema, allow_nan=False).encode()
        except RecursionError:
            return f"it nests more than {MAX_SCHEMA_DEPTH} deep"
        except Exception as error:
            return f"it is not JSON ({error})"
        if len(text) > MAX_SCHEMA_SIZE:
            return f"it is over {MAX_SCHEMA_SIZE // 1024}KB"
        if too_deep(text, MAX_SCHEMA_DEPTH):
            return f"it nests more than {MAX_SCHEMA_DEPTH} deep"
        self._schema = json.loads(text)
        if self._schema.get("parameters") is None:
            if misplaced := next((key for key in ("properties", "input_schema", "inputSchema") if key in schema), None):
                return f"it has {misplaced!r} at the top, but the arguments' schema goes under 'parameters'"
            self._schema.pop("parameters", None)
        self._quick = quick_check.compile_check(self._schema.get("parameters", {}))
        return "" if self._quick else self._full_check().flaw()

    def _full_check(self) -> "FullCheck":
        if self._full is None:
            with importing.runner_packages():
                from hermes_runner.host.full_check import FullCheck
            self._full = FullCheck(self._schema.get("parameters", {}))
        return self._full

    def invoke(self, arguments: dict[str, Any] | bytes, context: dict[str, Any] | None) -> bytes:
        if self._flaw:
            _reject("load_failed", f"its schema is invalid: {self._flaw}")
        if self._available_until < monotonic() and self.check_availability():
            _reject("unavailable", self._unavailable)
        if isinstance(arguments, bytes):
            arguments = _parse(arguments)
        if not (self._quick and self._quick(arguments)):
            arguments, complaint = self._full_check().judge(arguments, self._coerce)
            if complaint:
                _reject("invalid_arguments", complaint)
        keywords = {key: context.get(key) for key in self._no_context} if context else self._no_context
        result = self._handler(arguments, **keywords)
        return (result if type(result) is str else _as_text(finish(result))).encode("utf-8", "surrogatepass")


def _reject(verdict: str, reason: str) -> NoReturn:
    raise Fault(Cause.REJECTED, reason, label=verdict)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:30]} is not a number that JSON can carry")
    return number


_decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def _parse(data: bytes) -> dict[str, Any]:
    if too_deep(data, MAX_VALUE_DEPTH):
        _reject("invalid_arguments", f"they nest more than {MAX_VALUE_DEPTH} deep")
    try:
        value = _decode(data.decode("utf-8", "surrogatepass").removeprefix("\ufeff").strip() or "{}")
    except ValueError as error:
        _reject("invalid_arguments", f"they are not JSON ({error})")
    if not isinstance(value, dict):
        _reject("invalid_arguments", 'they must be a JSON object, such as {"name": "value"}')
    return value


def _as_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    if result is None:
        _reject("bad_result", "returned None, where a JSON string, a dict or a list is expected")
    try:
        return _encode(result)
    except (TypeError, ValueError, RecursionError) as error:
        _reject("bad_result", f"returned something that can't be JSON ({error})")
