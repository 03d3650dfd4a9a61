"""A runner's or a session's tools, as the tools of an agent framework.

No framework is a dependency: each function imports its own when it is called. Each gives the tools that are available
at that moment. With `images=False`, a model gets a note in place of each image that a tool returns.
Where the runner has no approver, a call that needs approval waits in the framework's own pause.
"""

from typing import Any

from hermes_runner.adapters.offer import ToolCaller, offers

__all__ = ["langchain_tools", "openai_agents_tools", "pydantic_ai_tools"]


def langchain_tools(runner: ToolCaller, *, images: bool = True) -> list[Any]:
    """Tools for LangChain and LangGraph. A failure is a `ToolMessage` whose status is "error"."""
    from hermes_runner.adapters.for_langchain import make_tool

    return [make_tool(offer) for offer in offers(runner, images)]


def pydantic_ai_tools(runner: ToolCaller, *, images: bool = True) -> list[Any]:
    """Tools for pydantic-ai. A failure is a `ToolReturnPart` whose outcome is "failed", and uses up no retry."""
    from hermes_runner.adapters.for_pydantic_ai import make_tool

    return [make_tool(offer) for offer in offers(runner, images)]


def openai_agents_tools(runner: ToolCaller, *, images: bool = True) -> list[Any]:
    """Tools for the OpenAI Agents SDK. A failure is the call's output, and an error on its span."""
    from hermes_runner.adapters.for_openai_agents import make_tool

    return [make_tool(offer) for offer in offers(runner, images)]
