"""A pydantic-ai `Tool`."""

import importlib
import json
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import SchemaValidator

from hermes_runner.in_worker.file import File
from hermes_runner.in_worker.loaders.imported import refusals
from hermes_runner.in_worker.typed.exact_validator import ExactValidator, invalid_arguments
from hermes_runner.in_worker.typed.function import Arguments, as_result, declared_entry
from hermes_runner.registry import ToolEntry


def entries(tool: Any, toolset: str) -> list[ToolEntry]:
    if tool.takes_ctx:
        raise refusals.needs_context(tool.name, "RunContext parameter")
    for setting in ("prepare", "args_validator"):
        if getattr(tool, setting, None):
            raise refusals.checked_by_agent(tool.name, setting)
    if getattr(tool, "requires_approval", False):
        raise refusals.needs_approval(tool.name, "requires_approval")
    function = tool.function_schema
    check = _checker(function.validator)

    async def handle(arguments: Arguments) -> Any:
        check(arguments)
        try:
            values = function.validator.validate_json(json.dumps(arguments))
        except ValidationError as error:
            raise invalid_arguments(error) from None
        return as_result(_result(await function.call(values, None)))

    schema = {"name": tool.name, "description": tool.description or "", "parameters": function.json_schema}
    return [declared_entry(schema, toolset, handle, function.is_async)]


def _checker(validator: Any) -> Callable[[Arguments], None]:
    """Only the validator keeps the core schema, and gives it up for pickling."""
    for inner in ("validator", "_schema_validator"):  # pydantic-ai may have wrapped it, and so may a pydantic plugin
        validator = getattr(validator, inner, validator)
    if not isinstance(validator, SchemaValidator):
        return lambda _: None
    built_from: Any = validator.__reduce__()[1]
    return ExactValidator(*built_from[:2]).check


def _result(value: Any) -> Any:
    messages = importlib.import_module("pydantic_ai.messages")
    if isinstance(value, messages.ToolReturn):  # its metadata is for the application, and not for the model
        more = [value.content] if isinstance(value.content, str) else list(value.content or ())
        return _result([value.return_value, *more] if more else value.return_value)
    if isinstance(value, messages.BinaryContent):
        return File(value.data, mime_type=value.media_type)
    return [_result(item) for item in value] if isinstance(value, list) else value
