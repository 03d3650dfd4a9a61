"""What the launcher imports once, so that workers needn't."""

IMPORTS = ("hermes_runner.in_worker.entries", "hermes_runner.in_worker.loaders.tool_file")
HEAVY_IMPORTS = ("hermes_runner.in_worker.arguments.full_check",)  # jsonschema: 100 ms, and many projects never need it
