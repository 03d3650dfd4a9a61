"""A `FunctionTool` of the OpenAI Agents SDK."""

import base64
import copy
import importlib
import inspect
import json
import uuid
from typing import Any, NoReturn

from hermes_runner.in_worker.file import File
from hermes_runner.in_worker.loaders.imported import refusals
from hermes_runner.in_worker.typed import agent_context, parameters
from hermes_runner.in_worker.typed.exact_validator import checker_of
from hermes_runner.in_worker.typed.function import Arguments, as_result, declared_entry
from hermes_runner.registry import RejectedError, ToolEntry


class _AbsentContext:
    """A tool that is built by hand is always passed the context, so only using it shows that it is needed."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"context.{name} {agent_context.REFUSAL}")

    def __getitem__(self, key: object) -> NoReturn:
        raise LookupError(f"context[{key!r}] {agent_context.REFUSAL}")


def entries(original: Any, toolset: str) -> list[ToolEntry]:
    agents = importlib.import_module("agents")
    function = getattr(original, "__wrapped__", None)  # the function that `function_tool` was given
    _check(original, function)
    if not original.is_enabled:
        return []
    tool = copy.copy(original)
    # By default it turns an exception into text that looks like any other result.
    importlib.import_module("agents.tool").set_function_tool_failure_error_function(tool, None)
    new_context = importlib.import_module("agents.tool_context").ToolContext
    accepted, model = tool.params_json_schema, None
    if inspect.isroutine(function):
        describe = importlib.import_module("agents.function_schema").function_schema
        described = describe(function, strict_json_schema=False)
        model = described.params_pydantic_model
        if tool.strict_json_schema:  # a strict schema requires even what has a default
            accepted = {**described.params_json_schema, "additionalProperties": False}
    check = checker_of(model)

    async def handle(arguments: Arguments) -> Any:
        check(arguments)
        text = json.dumps(arguments)
        context = new_context(_AbsentContext(), tool_name=tool.name, tool_call_id=uuid.uuid4().hex, tool_arguments=text)
        try:
            return as_result(_result(await tool.on_invoke_tool(context, text), agents))
        except agents.ModelBehaviorError as error:
            if str(error).startswith(f"Invalid JSON input for tool {tool.name}"):
                raise RejectedError("invalid_arguments", str(error)) from None
            raise

    schema = {"name": tool.name, "description": tool.description, "parameters": accepted}
    is_async = function is None or inspect.iscoroutinefunction(parameters.definition(function))
    return [declared_entry(schema, toolset, handle, is_async)]


def _check(tool: Any, function: Any) -> None:
    if function is not None:
        refusals.check_parameters(tool.name, function)
    for setting in ("tool_input_guardrails", "tool_output_guardrails"):
        if getattr(tool, setting):
            raise refusals.checked_by_agent(tool.name, setting)
    if callable(tool.is_enabled):
        raise refusals.checked_by_agent(tool.name, "a function for is_enabled")
    if tool.needs_approval:
        raise refusals.needs_approval(tool.name, "needs_approval")


def _result(value: Any, agents: Any) -> Any:
    if isinstance(value, list):
        return [_result(item, agents) for item in value]
    if isinstance(value, agents.ToolOutputText):
        return value.text
    if isinstance(value, agents.ToolOutputImage) and (value.image_url or "").startswith("data:"):
        return _file(value.image_url, None)
    if isinstance(value, agents.ToolOutputFileContent) and value.file_data:
        return _file(value.file_data, value.filename)
    return value


def _file(data: str, name: str | None) -> File:
    """Make a file from a `data:` URL, or from bare base64."""
    header, _, content = data.rpartition(",")
    return File(base64.b64decode(content), name, header.removeprefix("data:").removesuffix(";base64"))
