"""A file that fails as it is imported."""

from tools.registry import registry

registry.register(name="broken", toolset="sample", schema={"name": "broken", "description": 1 / 0}, handler=print)
