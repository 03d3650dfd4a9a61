"""A Hermes Agent plugin, in a folder of plugins/ or installed with an entry point."""

import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.errors import ConfigError, did_you_mean
from hermes_runner.project import layout, plugin_dependencies, requirements
from hermes_runner.project.requirements import Header, HeaderError
from hermes_runner.project.scan import scan_plugin
from hermes_runner.protocol.setups import PluginSetup
from hermes_runner.sources.source import Prepared, Site, Source, overlaps
from hermes_sandbox.policy import Policy

_ENTRY_POINT_GROUP = "hermes_agent.plugins"


@dataclass(frozen=True)
class Plugin(Source):
    entry_point: str = ""  # An installed plugin has `package` or `package:register`.

    loader = "plugin"
    may_create_any_toolset = True
    requirements_place = "The PEP 723 header or manifest"

    @classmethod
    def find(cls, settings: Settings, unscanned: Container[str]) -> Iterator[Self]:
        for folder in layout.listing(settings.project / "plugins"):
            if (folder / "__init__.py").is_file() or any(folder.glob("plugin.y*ml")):
                yield cls(folder.name, folder, scan_plugin(folder))
        if settings.runner.plugins:
            yield from (cls(name, path, scan_plugin(path), entry) for name, path, entry in _installed(settings))

    def shown(self, project: Path) -> str:
        return f"the installed plugin {self.name}" if self.entry_point else super().shown(project)

    def toolset_description(self, project: Path) -> str:
        return f"From the plugin {self.name}"

    @property
    def travelling_code(self) -> Path | None:
        return None if self.entry_point else self.code

    def requirements(self) -> Header:
        if self.entry_point:
            return Header()
        header = requirements.declared(self.path / "__init__.py")
        try:
            in_manifest = plugin_dependencies.declared(self.path)
        except ValueError as error:
            raise HeaderError(f"can't be used: {error}") from None
        return replace(header, dependencies=tuple(sorted({*header.dependencies, *in_manifest})))

    @property
    def may_have_any_name(self) -> bool:
        return False

    def may_create(self, toolsets: set[str] | None) -> bool:
        return overlaps(set(self.claims.words), toolsets)

    def creates_toolset(self, is_typed: bool) -> bool:
        return True

    def prepare(self, config: SandboxConfig, site: Site) -> Prepared:
        # Its hooks may ask for approval, so its workers must know which calls have had it.
        by_tool = {name: keys["approve"] for name, keys in site.settings.tools.items() if "approve" in keys}
        setup = PluginSetup(str(self.path), self.entry_point, site.settings.needs_approval(self.name), by_tool)
        return self._with_imports(setup, config, site)

    def policy(self, config: SandboxConfig, site: Site, imported: Sequence[str]) -> Policy:
        policy = super().policy(config, site, imported)
        return policy if config.cwd else replace(policy, cwd=None)


def _installed(settings: Settings) -> Iterator[tuple[str, Path, str]]:
    """Yields the name, the path and the entry point of each plugin that [runner] names."""
    from importlib import machinery, metadata, util

    own = layout.project_packages(settings.project)
    search_path = [*([str(own)] if own else []), *sys.path]
    entry_points = {
        entry_point.name: entry_point
        for distribution in reversed(list(metadata.distributions(path=search_path)))
        for entry_point in distribution.entry_points.select(group=_ENTRY_POINT_GROUP)
    }
    for name in dict.fromkeys(settings.runner.plugins):
        if name not in entry_points or "/" in name or name.startswith("."):
            installed = f"Installed: {', '.join(entry_points)}." if entry_points else "Install it, or remove the name."
            advice = did_you_mean(name, entry_points, otherwise=installed)
            raise ConfigError(f"{settings.file}: plugins in [runner] names {name!r}, which is not installed. {advice}")
        top = entry_points[name].module.partition(".")[0]
        # Finding a top-level module runs none of it. The second way finds an editable installation.
        spec = machinery.PathFinder.find_spec(top, search_path) or util.find_spec(top)
        location = next(iter(spec.submodule_search_locations or [spec.origin or ""]), None) if spec else None
        if not location:
            raise ConfigError(f"The plugin {name!r} is installed without its module {top}. Install it again.")
        yield name, Path(location).resolve(), entry_points[name].value
