"""Recognises the annotations by which a framework's tool asks for its agent's state. That stays in the agent's process.

Classes are recognised by name, so that none of their libraries is imported.
"""

import typing
from typing import Any

REFUSAL = "needs the agent's own context, which can't enter a sandbox. Take what it needs from there as an argument"

# Each is a class's top-level package and its name. Subclasses count.
_CONTEXTS = {
    ("agents", "RunContextWrapper"),
    ("fastmcp", "Context"),
    ("langchain_core", "InjectedToolArg"),
    ("langchain_core", "RunnableConfig"),
    ("langchain_core", "_DirectlyInjectedToolArg"),
    ("langgraph", "ToolRuntime"),
    ("mcp", "Context"),
    ("pydantic_ai", "RunContext"),
}


def lineage(kind: type) -> set[tuple[str, str]]:
    """The top-level package and the name of a class, and of each of its bases."""
    return {(str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__}


def is_asked_for_by(annotation: Any) -> bool:
    """Whether the annotation asks for an agent's context.

    That may be inside a union, or a class or an instance in `Annotated`.
    """
    outer = typing.get_origin(annotation) or annotation
    if lineage(outer if isinstance(outer, type) else type(outer)) & _CONTEXTS:
        return True
    return any(map(is_asked_for_by, typing.get_args(annotation)))
