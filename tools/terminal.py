"""Run a shell command in the workspace. The sandbox confines the command as it does this file."""

from typing import Any

from tools.registry import registry, tool_error, tool_result

_DEFAULT_TIMEOUT = 50  # under the sandbox's own 60 seconds, past which the output would be lost with the worker


def terminal(args: dict[str, Any]) -> str:
    from tools._builtin import shell

    timeout = args.get("timeout", _DEFAULT_TIMEOUT)
    try:
        ending = shell.run(args["command"], timeout)
    except shell.UnusableCommandError as error:
        return tool_error(error)
    fields = {"exit_code": ending.exit_code, "output": ending.output, "truncated": ending.truncated}
    if ending.timed_out:
        return tool_error(
            f"The command ran past its {timeout:g}s timeout and was killed.", error_type="timeout", **fields
        )
    return tool_result(fields)


registry.register(
    name="terminal",
    toolset="terminal",
    schema={
        "name": "terminal",
        "description": (
            "Run a shell command in the workspace folder, and get its exit code and output. Files last between calls; "
            "variables and cd don't. There is no input or terminal, and by default no network. Long output loses its "
            "middle. For a long job, end the command with `> job.log 2>&1 &` and read the log later."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "command": {"type": "string", "minLength": 1, "description": "The command, for bash."},
                "timeout": {
                    "type": "number",
                    "minimum": 0.001,
                    "maximum": 86400,
                    "default": _DEFAULT_TIMEOUT,
                    "description": "Seconds until it is killed. The call's own limit, usually 60, applies too.",
                },
            },
            "required": ["command"],
            "additionalProperties": False,
        },
    },
    handler=terminal,
)
