"""A file in a tools folder, or a folder there that has a tool.py."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from hermes_runner.config.settings import CODE_SANDBOX, SandboxConfig, Settings
from hermes_runner.errors import ConfigError
from hermes_runner.project import layout, requirements
from hermes_runner.project.requirements import Header
from hermes_runner.project.scan import Claims, scan, scan_package
from hermes_runner.protocol.setups import ToolFileSetup
from hermes_runner.sources.source import Prepared, Site, Source

Owner = Literal["runner", "project", "tool_dirs"]


@dataclass(frozen=True)
class ToolFile(Source):
    owner: Owner

    loader = "tool_file"
    imports_libraries = True

    @classmethod
    def find(cls, settings: Settings, unscanned: Container[str]) -> Iterator[Self]:
        yield from cls._in_folder(layout.BUILTIN_TOOLS, "runner", ())
        for folder in dict.fromkeys(layout.user_tool_folders(settings)):
            own = folder == settings.project / "tools"
            if not own and not folder.is_dir():
                raise ConfigError(f"{settings.file}: tool_dirs in [runner] names {folder}, which is not a folder.")
            yield from cls._in_folder(folder, "project" if own else "tool_dirs", unscanned)

    @classmethod
    def _in_folder(cls, folder: Path, owner: Owner, unscanned: Container[str]) -> Iterator[Self]:
        for path in layout.listing(folder):
            if path.suffix == ".py":
                if path.is_file() and (claims := Claims() if path.stem in unscanned else scan(path)):
                    yield cls(path.stem, path, claims, owner)
            elif (main := path / "tool.py").is_file():
                yield cls(path.name, main, Claims() if path.name in unscanned else scan_package(path), owner)

    def with_claims(self, known: Claims | None) -> Self:
        claims = known or (scan_package(self.code) if self._is_package else scan(self.path))
        return replace(self, claims=claims or Claims())

    @property
    def is_builtin(self) -> bool:
        return self.owner == "runner"

    @property
    def is_notebook(self) -> bool:
        return self.is_builtin and self.name == CODE_SANDBOX

    @property
    def may_override(self) -> bool:
        return self.owner == "project"

    @property
    def _is_package(self) -> bool:
        return self.path.stem != self.name

    def shown(self, project: Path) -> str:
        return f"the built-in tools/{self.path.name}" if self.is_builtin else super().shown(project)

    def shown_whole(self, project: Path) -> str:
        return self.shown(project).removesuffix("/tool.py" if self._is_package else "")

    @property
    def shows_lines(self) -> bool:
        return not self._is_package

    @property
    def code(self) -> Path:
        return self.path.parent if self._is_package else self.path

    @property
    def travelling_code(self) -> Path | None:
        return None if self.is_builtin else self.code

    @property
    def needs_own_guard(self) -> bool:
        return self.path.is_symlink() or self.code.is_symlink()

    def requirements(self) -> Header:
        return Header() if self.is_builtin else requirements.declared(self.path)

    def prepare(self, config: SandboxConfig, site: Site) -> Prepared:
        if self.is_notebook and max(config.concurrency, 1 if config.fresh else config.workers) > 1:
            raise ConfigError(
                f"{site.settings.file}: [sandbox.{self.name}] can't have workers or concurrency above 1, since a "
                "session's variables are in one process. Drop that key. Sessions run side by side without it."
            )
        return self._with_imports(ToolFileSetup(str(self.path)), config, site)

    def _tool_folders(self, site: Site) -> list[Path]:
        beside = [self.code.parent] if self.owner == "tool_dirs" else []
        return [*beside, *super()._tool_folders(site)]
