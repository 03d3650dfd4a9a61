"""What the launcher imports once, so that workers needn't."""

IMPORTS = ("hermes_runner.in_worker.entries",)
HEAVY_IMPORTS = ("hermes_runner.in_worker.full_check",)  # jsonschema: 100 ms, and many projects never need it
