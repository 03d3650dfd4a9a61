"""A Python server imports this as it starts, if its `python_path` has the project's root, which it can't list.

The server may be on any Python, so this uses nothing of the runner's.
"""

import json
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location

_FILES = json.loads(os.environ.get("HERMES_RUNNER_MODULES") or "{}")


class _RootModules:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        return spec_from_file_location(name, _FILES[name]) if name in _FILES else None


sys.meta_path.insert(0, _RootModules())
