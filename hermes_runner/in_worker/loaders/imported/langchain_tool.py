"""A LangChain tool, which is any `BaseTool`."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from hermes_runner.in_worker.loaders.imported import refusals
from hermes_runner.in_worker.typed import agent_context
from hermes_runner.in_worker.typed.exact_validator import checker_of, invalid_arguments
from hermes_runner.in_worker.typed.function import Arguments, as_result, declared_entry
from hermes_runner.registry import RejectedError, ToolEntry, tool_error


def entries(original: Any, toolset: str) -> list[ToolEntry]:
    tools = importlib.import_module("langchain_core.tools")
    if isinstance(original, tools.StructuredTool | tools.Tool):
        plain, coroutine = original.func, original.coroutine
    else:
        plain = original._run
        coroutine = None if type(original)._arun is tools.BaseTool._arun else original._arun
    for function in filter(None, (plain, coroutine)):
        refusals.check_parameters(original.name, function)
    _check_fields(original)

    # Left on, these turn a failure into text that looks like any other result.
    tool = original.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
    check = checker_of(tool.args_schema)

    def handle(arguments: Arguments) -> Any:
        check(arguments)
        with _arguments_judged(tool):
            return _result(tool.invoke(arguments))

    async def handle_async(arguments: Arguments) -> Any:
        check(arguments)
        with _arguments_judged(tool):
            return _result(await tool.ainvoke(arguments))

    described = importlib.import_module("langchain_core.utils.function_calling").convert_to_openai_tool(tool)
    schema = {"description": "", **described["function"], "name": tool.name}
    return [declared_entry(schema, toolset, handle_async if coroutine else handle, is_async=bool(coroutine))]


def _check_fields(tool: Any) -> None:
    """An `args_schema` can mark an argument as injected, where the function's own signature doesn't."""
    for name, field in getattr(tool.args_schema, "model_fields", {}).items():
        if any(map(agent_context.is_asked_for_by, (field.annotation, *field.metadata))):
            raise refusals.needs_context(tool.name, f"parameter {name}")


@contextlib.contextmanager
def _arguments_judged(tool: Any) -> Iterator[None]:
    """The tool's body can fail to validate something too, and that is no fault of the arguments."""
    try:
        yield
    except ValidationError as error:
        if error.title != getattr(tool.args_schema, "__name__", None):
            raise
        raise invalid_arguments(error) from None


def _result(value: Any) -> Any:
    classes = agent_context.lineage(type(value))
    if ("langchain_core", "ToolMessage") in classes:
        return tool_error(value.content or "it failed") if value.status == "error" else value.content
    if ("langgraph", "Command") in classes:
        raise RejectedError("bad_result", "returned a Command, and the agent's state can't be changed from a sandbox")
    return as_result(value)
