"""What to do about a module that a tool couldn't import."""

from hermes_runner.catalog.grant_hints import GrantHints
from hermes_runner.errors import program

# The top-level modules of Hermes Agent 0.19, besides those that start with `hermes_`.
_HERMES_AGENTS = {
    "acp_adapter", "agent", "batch_runner", "cli", "cron", "gateway", "mcp_serve", "model_tools", "plugins",
    "providers", "run_agent", "tools", "toolset_distributions", "toolsets", "trajectory_compressor", "tui_gateway",
    "utils",
}  # fmt: skip


def for_missing(name: str, grant_hints: GrantHints, has_header: bool) -> str:
    """`name` may be dotted. `has_header` says whether the source is a file that can declare its packages."""
    top = name.partition(".")[0]
    if top == "tools":
        return "Of tools, a tool can import only tools.registry, tools.interrupt and the files in its tools folders."
    if top == "plugins":
        return "Of plugins, a plugin can import only its own folder, plugins.plugin_storage and plugins.plugin_utils."
    if top.startswith("hermes_plugin_") and top != name:
        return f"The plugin has no module {name.partition('.')[2]} of its own."
    own_code = grant_hints.for_module(top)
    if own_code:
        return own_code
    if top in _HERMES_AGENTS or top.startswith("hermes_"):
        return (
            f"{top} is named like one of Hermes Agent's own modules, which a tool has only if hermes-agent is in the "
            "project's .venv. A package that is named after the module may be a stranger's."
        )
    install = f"Install the package that provides {top} in the project's .venv"
    if not has_header:
        return f"{install}."
    return f"{install}, or list it in the file's PEP 723 header and run `{program()} tools sync`."
