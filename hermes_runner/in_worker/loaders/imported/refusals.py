"""Why a framework's tool is refused. Without its context or its checks, it would do something else."""

from collections.abc import Callable
from typing import Any

from hermes_runner.in_worker.typed import agent_context, parameters
from hermes_runner.in_worker.typed.parameters import UnfitToolError


def needs_context(tool: str, part: str) -> UnfitToolError:
    return UnfitToolError(f"the {part} of {tool} {agent_context.REFUSAL}")


def checked_by_agent(tool: str, setting: str) -> UnfitToolError:
    return UnfitToolError(
        f"{tool} has {setting}, which needs the agent's own context and would be skipped here. "
        "Import the tool without it, and keep that check in the agent"
    )


def needs_approval(tool: str, setting: str) -> UnfitToolError:
    return UnfitToolError(
        f"{tool} has {setting}, which only its own agent would ask for. "
        "Import the tool without it, and set approve = true for it in hermes.toml"
    )


def check_parameters(tool: str, function: Callable[..., Any]) -> None:
    for parameter in parameters.as_written(function):
        try:
            annotation = parameters.evaluated(function, parameter)
        except NameError:  # Its framework can't have taken it for a context either.
            continue
        if agent_context.is_asked_for_by(annotation):
            raise needs_context(tool, f"parameter {parameter.name}")
