"""One tool's schema, and the way from a call's arguments to what its handler gets."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hermes_runner import strict_json
from hermes_runner.in_worker import importing
from hermes_runner.in_worker.arguments import quick_check
from hermes_runner.registry import RejectedError, ToolEntry
from hermes_runner.strict_json import MAX_SCHEMA_DEPTH, MAX_SCHEMA_SIZE, MAX_VALUE_DEPTH, too_deep

if TYPE_CHECKING:
    from hermes_runner.in_worker.arguments.full_check import FullCheck


class Validator:
    def __init__(self, entry: ToolEntry, coerce: bool) -> None:
        self.entry = entry
        self.schema: dict[str, Any] = {}
        self._coerce = coerce
        self._quick: quick_check.Check | None = None
        self._full: FullCheck | None = None
        self._parameters: Any = {}  # Arguments are held to this, even if another `schema` is offered.
        self.flaw = self._prepare_schema(entry)

    @property
    def needs_jsonschema(self) -> bool:
        return self._full is not None

    def validate(self, text: bytes) -> dict[str, Any]:
        """Returns the arguments, repaired if need be, or raises RejectedError."""
        if self.flaw:
            raise RejectedError("load_failed", f"its schema is invalid: {self.flaw}")
        quick = self._quick
        try:
            arguments = _parse(text, strict_json.loads_unrounded)
        except strict_json.InexactError:  # What becomes of a long number depends on the schema.
            arguments, quick = _parse(text, strict_json.loads_with_digits), None
        if quick and quick(arguments):
            return arguments
        arguments, complaint = self._full_check().judge(arguments, self._coerce)
        if complaint:
            raise _invalid(complaint)
        return arguments

    def _prepare_schema(self, entry: ToolEntry) -> str:
        """Returns what is wrong with it, if anything."""
        try:
            schema = {**entry.current_schema(), "name": entry.schema.get("name", entry.name)}
            text = json.dumps(schema, allow_nan=False).encode()
        except RecursionError:
            return f"it nests more than {MAX_SCHEMA_DEPTH} deep"
        except Exception as error:
            return f"it is not JSON ({error})"
        if len(text) > MAX_SCHEMA_SIZE:
            return f"it is over {MAX_SCHEMA_SIZE // 1024}KB"
        if too_deep(text, MAX_SCHEMA_DEPTH):
            return f"it nests more than {MAX_SCHEMA_DEPTH} deep"
        self.schema = json.loads(text)
        if self.schema.get("parameters") is None:
            if misplaced := next((key for key in ("properties", "input_schema", "inputSchema") if key in schema), None):
                return f"it has {misplaced!r} at the top, but the arguments' schema goes under 'parameters'"
            self.schema.pop("parameters", None)
        self._parameters = self.schema.get("parameters", {})
        self._quick = quick_check.compile_check(self._parameters)
        return "" if self._quick else self._full_check().flaw()

    def _full_check(self) -> "FullCheck":
        if self._full is None:
            with importing.runner_packages():
                from hermes_runner.in_worker.arguments.full_check import FullCheck
            self._full = FullCheck(self._parameters)
        return self._full


class Validators:
    """Keeps a validator for each registry entry, as a tool may dispatch to one that was registered later."""

    def __init__(self, coerce: bool) -> None:
        self._coerce = coerce
        self._by_name: dict[str, Validator] = {}

    def make(self, entry: ToolEntry) -> Validator:
        validator = Validator(entry, self._coerce)
        self._by_name[entry.name] = validator
        return validator

    def validate_dispatched(self, entry: ToolEntry, arguments: Any) -> dict[str, Any]:
        """The arguments go through JSON text, as those from outside have, so the handler gets a plain copy."""
        validator = self._by_name.get(entry.name)
        if validator is None or validator.entry is not entry:
            validator = self.make(entry)
        return validator.validate(_as_json(arguments))


def _invalid(reason: str) -> RejectedError:
    return RejectedError("invalid_arguments", reason)


def _as_json(arguments: Any) -> bytes:
    if arguments is None:
        return b"{}"
    if isinstance(arguments, bytes):
        return arguments
    try:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    except RecursionError:
        raise _invalid("they nest too deeply") from None
    except (TypeError, ValueError) as error:
        raise _invalid(f"they are not JSON ({error})") from None
    return text.encode(errors="surrogatepass")


def _parse(data: bytes, decode: Callable[[str], Any]) -> dict[str, Any]:
    if too_deep(data, MAX_VALUE_DEPTH):
        raise _invalid(f"they nest more than {MAX_VALUE_DEPTH} deep")
    try:
        value = decode(data.decode("utf-8", "surrogatepass").removeprefix("\ufeff").strip() or "{}")
    except strict_json.InexactError:
        raise
    except ValueError as error:
        raise _invalid(f"they are not JSON ({error})") from None
    if not isinstance(value, dict):
        raise _invalid('they must be a JSON object, such as {"name": "value"}')
    return value
