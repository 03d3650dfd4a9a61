"""The door that tool authors import: `from tools.registry import registry`."""

from hermes_runner.registry import ToolEntry, ToolRegistry, no_cache_check_fn, registry, tool_error, tool_result

__all__ = ["ToolEntry", "ToolRegistry", "no_cache_check_fn", "registry", "tool_error", "tool_result"]
