"""A tool's definition, laid out as each model API wants it."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

from hermes_runner.errors import ConfigError
from hermes_runner.schemas.offered_names import with_stand_ins
from hermes_runner.schemas.offered_schema import offered

Format = Literal["openai", "anthropic", "responses"]
Definition = dict[str, Any]


def for_models(definitions: list[Definition], format: Format, stand_ins: Mapping[str, str]) -> list[Definition]:
    """Takes a registry's definitions, and changes them. `stand_ins` are the catalog's, for the tools' names."""
    for definition in definitions:
        function = definition["function"]
        function["name"] = stand_ins.get(function["name"], function["name"])
        function["parameters"] = offered(with_stand_ins(function["parameters"]))
        function["parameters"].setdefault("properties", {})  # OpenAI insists, even for a tool with no arguments.
        for key in ("title", "annotations", "outputSchema"):  # These are for MCP clients. Model APIs refuse them.
            function.pop(key, None)
    return in_format(definitions, format)


def in_format(definitions: Iterable[Definition], format: Format) -> list[Definition]:
    """`definitions` are in the form of OpenAI's chat completions."""
    match format:
        case "openai":
            return list(definitions)
        case "anthropic":
            return [_for_anthropic(definition["function"]) for definition in definitions]
        case "responses":
            return [_for_responses(definition["function"]) for definition in definitions]
    raise ConfigError(f"{format!r} is not a format of definitions. Choose one of {', '.join(get_args(Format))}.")


def _for_anthropic(function: Definition) -> Definition:
    return {**_name_and_description(function), "input_schema": function["parameters"]}


def _for_responses(function: Definition) -> Definition:
    # Left to itself, this API makes a schema strict, and with that every optional argument required.
    strict = function.get("strict") is True
    return {
        "type": "function",
        **_name_and_description(function),
        "parameters": function["parameters"],
        "strict": strict,
    }


def _name_and_description(function: Definition) -> Definition:
    description = function.get("description")
    return {"name": function["name"], "description": description if isinstance(description, str) else ""}
