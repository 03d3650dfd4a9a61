"""Run shell commands and jobs in the workspace. The sandbox confines them as it does this file."""

from typing import Any

from tools.registry import registry, tool_error, tool_result

_DEFAULT_TIMEOUT = 50
_DEFAULT_LINES = 200


def terminal(args: dict[str, Any], session_id: str | None = None) -> str:
    from tools._builtin import shell

    command, workdir, pty = args["command"], args.get("workdir"), args.get("pty", False)
    timeout, is_cut = _within_the_call(args.get("timeout", _DEFAULT_TIMEOUT))
    try:
        if args.get("background"):
            from tools._builtin import job_thread

            return tool_result(job_thread.start(command, workdir, pty, session_id).summary())
        ending = shell.run(command, timeout, workdir, pty)
    except shell.UnusableCommandError as error:
        return tool_error(error)
    fields: dict[str, Any] = {"exit_code": ending.exit_code, "output": ending.output, "truncated": ending.truncated}
    if not ending.timed_out:
        return tool_result(fields)
    message = f"The command ran past its {timeout:g}s timeout and was killed."
    if is_cut:
        message += " No call may take longer, so run it with background."
        fields["hint"] = "Set timeout under [tool.terminal] in hermes.toml."
    return tool_error(message, error_type="timeout", **fields)


def process(args: dict[str, Any], session_id: str | None = None) -> str:
    from tools._builtin import jobs

    action = args["action"]
    if action == "list":
        return tool_result(processes=[job.summary() for job in jobs.of_session(session_id)])
    if "session_id" not in args:
        return tool_error(f"{action} needs the job's session_id, which list shows.", error_type="invalid_arguments")
    timeout, _ = _within_the_call(args.get("timeout", _DEFAULT_TIMEOUT))
    try:
        job = jobs.find(args["session_id"], session_id)
        match action:
            case "log":
                return tool_result(job.lines(args.get("offset"), args.get("limit", _DEFAULT_LINES)))
            case "wait":
                job = job.wait(timeout)
            case "kill":
                job = job.kill(timeout)
            case "write":
                job.write(args.get("data", ""), timeout)
            case "submit":
                job.submit(args.get("data", ""), timeout)
            case "close":
                job.end_input()
        return tool_result(job.report())
    except jobs.JobError as error:
        return tool_error(error)


def _within_the_call(timeout: float) -> tuple[float, bool]:
    """How long to wait, and whether that is less than was asked. A call that runs out ends its worker and every job."""
    from hermes_sandbox.worker import current_call

    limit = current_call.timeout.get()
    most = limit - min(limit / 4, 1)
    return min(timeout, most), timeout > most


registry.register(
    name="terminal",
    toolset="terminal",
    schema={
        "name": "terminal",
        "description": (
            "Run a shell command in the workspace folder, and get its exit code and output. Files last between calls; "
            "variables and cd don't. There is no input, and by default no network. Long output loses its middle. "
            "For a server, a long build or a program that needs input, set background, and then use the process tool."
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
                "workdir": {"type": "string", "description": "The folder to run it in, from the workspace."},
                "background": {
                    "type": "boolean",
                    "default": False,
                    "description": "Start it as a job with no timeout, and get its session_id at once. Don't add &.",
                },
                "pty": {
                    "type": "boolean",
                    "default": False,
                    "description": "Give it a terminal, for a program that insists on one.",
                },
            },
            "required": ["command"],
            "additionalProperties": False,
        },
    },
    handler=terminal,
)

registry.register(
    name="process",
    toolset="terminal",
    schema={
        "name": "process",
        "description": (
            "Manage the jobs that terminal started with background. list shows them all. poll gives one's status and "
            "the end of its output, wait does so once it has ended, and log pages through its output. kill ends it. "
            "write sends data to its input, submit adds Enter, and close ends its input."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "action": {
                    "type": "string",
                    "enum": ["list", "poll", "log", "wait", "kill", "write", "submit", "close"],
                },
                "session_id": {"type": "string", "description": "The job's id. Every action but list needs it."},
                "data": {"type": "string", "description": "For write and submit: the text to send."},
                "timeout": {
                    "type": "number",
                    "minimum": 0,
                    "maximum": 86400,
                    "default": _DEFAULT_TIMEOUT,
                    "description": "For wait: the most seconds to wait. The job goes on after that.",
                },
                "offset": {
                    "type": "integer",
                    "minimum": 0,
                    "description": "For log: how many lines to skip. Leave it out for the last lines.",
                },
                "limit": {
                    "type": "integer",
                    "minimum": 1,
                    "default": _DEFAULT_LINES,
                    "description": "For log: the most lines to return.",
                },
            },
            "required": ["action"],
            "additionalProperties": False,
        },
    },
    handler=process,
)
