"""Points certifi at the sandbox's bundle of authorities, for the clients that read no variable."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


def point_certifi_at(bundle: str) -> None:
    """Patch certifi when it is imported. The tool may not want it, or may have a version of its own."""

    class CertifiLoader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            vars(module)["where"] = lambda: bundle

    class CertifiFinder:
        def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name == "certifi.core" else None
            if spec and isinstance(spec.loader, SourceFileLoader):
                spec.loader = CertifiLoader(name, spec.loader.path)
            return spec

    sys.meta_path.insert(0, CertifiFinder())
