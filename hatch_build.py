"""Keeps tools/ and toolsets.py out of the top of site-packages, where Hermes Agent has files with the same names.

A wheel has them inside hermes_runner, and a .pth file puts that folder on the path. See hermes_runner/coexistence.py.
"""

import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILTIN_FOLDER = "hermes_runner/builtin_project"
START_UP_MODULE = "_hermes_runner_site"  # outside the package, which is slower to import


class BuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = self.root if version == "editable" else BUILTIN_FOLDER
        self._scratch = tempfile.TemporaryDirectory()
        pth = Path(self._scratch.name, "hermes_runner.pth")
        pth.write_text(f"{folder}\nimport {START_UP_MODULE}; {START_UP_MODULE}.start({folder!a})\n", encoding="utf-8")
        start_up = Path(self._scratch.name, f"{START_UP_MODULE}.py")
        start_up.write_bytes(Path(self.root, "hermes_runner/coexistence.py").read_bytes())
        build_data["force_include"] |= {str(path): path.name for path in (pth, start_up)}
        if version != "editable":
            build_data["force_include"] |= {name: f"{folder}/{name}" for name in ("tools", "toolsets.py")}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
