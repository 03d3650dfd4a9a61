"""A function's schema and the values of its arguments, through pydantic. This is imported only when it is needed."""

import inspect
import json
from collections.abc import Callable
from inspect import Parameter
from typing import Any, cast

import pydantic

from hermes_runner.in_worker.typed.parameters import UnfitToolError, unfit

if pydantic.VERSION.startswith("1."):
    raise UnfitToolError(f"a typed function needs pydantic 2, and this sandbox has {pydantic.VERSION}. Upgrade it")

from pydantic.json_schema import GenerateJsonSchema

from hermes_runner.in_worker.typed.exact_validator import ExactValidator


class _SchemaForModels(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012 - as pydantic declares it

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # it would only repeat the name

    def default_schema(self, schema: Any) -> dict[str, Any]:
        described = super().default_schema(schema)
        try:
            json.dumps(described.get("default"), allow_nan=False)
        except ValueError:  # JSON has no math.inf, for example. The function still gets it.
            del described["default"]
        return described


class PydanticArguments:
    def __init__(self, function: Callable[..., Any], parameters: list[Parameter]) -> None:
        try:
            adapter, self.schema = _compile(parameters)
        except Exception:
            for parameter in parameters:
                _check_alone(function, parameter)
            raise
        self.convert = ExactValidator(adapter.core_schema).convert


def _compile(parameters: list[Parameter]) -> tuple[pydantic.TypeAdapter[dict[str, Any]], dict[str, Any]]:
    """pydantic gets a stand-in for the function, so that the function's own errors are never taken for its verdict."""

    def arguments(**values: Any) -> dict[str, Any]:
        return values

    by_name = [
        each if each.kind is Parameter.VAR_KEYWORD else each.replace(kind=Parameter.KEYWORD_ONLY) for each in parameters
    ]
    vars(arguments)["__signature__"] = inspect.Signature(by_name)
    arguments.__annotations__ = {each.name: each.annotation for each in parameters}
    adapter: pydantic.TypeAdapter[dict[str, Any]] = pydantic.TypeAdapter(cast(Any, arguments))
    return adapter, adapter.json_schema(schema_generator=_SchemaForModels)


def _check_alone(function: Callable[..., Any], parameter: Parameter) -> None:
    """pydantic's own error doesn't say which parameter it is about."""
    try:
        _compile([parameter])
    except Exception as error:
        reason = f"is annotated {inspect.formatannotation(parameter.annotation)}, which can't be a JSON Schema"
        if isinstance(error, pydantic.PydanticSchemaGenerationError | pydantic.PydanticInvalidForJsonSchema):
            advice = "Use JSON's own types, or such as a date, an enum, a dataclass or a pydantic model made of them"
        else:
            advice = str(error).partition("\n")[0]
        raise unfit(function, parameter, f"{reason}. {advice}") from None
