"""What the launcher imports once, so that workers needn't."""

IMPORTS = ("hermes_runner.host.entries",)
HEAVY_IMPORTS = ("hermes_runner.host.full_check",)  # jsonschema: 100 ms, and many projects never need it
