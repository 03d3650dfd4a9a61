"""A source of tools, which is one sandbox. Nothing here runs its code."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.errors import ConfigError
from hermes_runner.project import code_files, grants, layout, python_path, reserved_ports
from hermes_runner.project.requirements import Header
from hermes_runner.project.scan import Claims
from hermes_runner.project.state import StateFolder
from hermes_runner.protocol import expansion
from hermes_runner.protocol.setups import SearchPath
from hermes_sandbox.policy import Policy
from hermes_sandbox.system import private_files

_SIDE_BY_SIDE = 64  # This is the default concurrency of code that was written to expect it.


class Site(NamedTuple):
    """The project that a sandbox is built in."""

    settings: Settings
    code: Settings  # On a cluster's node, its `project` is the copy that the code is taken from.
    state: StateFolder
    guard: grants.Guard
    base: Policy  # It grants nothing, and reads the tools folders.


class Prepared(NamedTuple):
    setup: Sequence[tuple[Any, ...]]  # These are parts from `protocol.setups`, one of which is a SearchPath.
    readable: Sequence[str]  # Its code comes from these too.


@dataclass(frozen=True)
class Source(ABC):
    name: str  # Its sandbox has this name.
    path: Path  # This is the file to import, a plugin's folder, or the configuration file that has its section.
    claims: Claims

    loader: ClassVar[str]  # This module of `in_worker.loaders` registers its tools.
    key: ClassVar[str] = ""  # This key of [sandbox.NAME] declares it, if any does.
    is_toolset: ClassVar[bool] = False  # Its tools make up a toolset of its name, and may take a prefix.
    may_create_any_toolset: ClassVar[bool] = False  # Its claims may miss a toolset that it creates.
    tools_can_change: ClassVar[bool] = False  # Its list may change while its code does not.
    expects_concurrency: ClassVar[bool] = False
    may_turn_out_async: ClassVar[bool] = False  # Its claims can't say whether its tools are async.
    imports_libraries: ClassVar[bool] = False  # Its digest covers the files in tools/ that register nothing.
    requirements_place: ClassVar[str] = "The PEP 723 header"

    # Finding and showing it

    @classmethod
    @abstractmethod
    def find(cls, settings: Settings, unscanned: Container[str]) -> Iterator[Self]:
        """Yields the project's sources of this kind. Those in `unscanned` may wait for `with_claims`."""

    def with_claims(self, known: Claims | None) -> Self:
        """Completes a source that `find` left unscanned. Its code is read only if its claims aren't `known`."""
        return self

    @property
    def is_builtin(self) -> bool:
        return False

    @property
    def is_notebook(self) -> bool:
        """Whether it is the built-in file that runs a model's Python."""
        return False

    def shown(self, project: Path) -> str:
        return str(self.path).removeprefix(f"{project}/")

    def shown_whole(self, project: Path) -> str:
        """Messages use this for what may have happened in any of its files."""
        return self.shown(project)

    def toolset_description(self, project: Path) -> str:
        return f"From {self.shown(project)}"

    @property
    def shows_lines(self) -> bool:
        """Whether a line's number means something after `shown_whole`."""
        return False

    # Its code

    @property
    def code(self) -> Path | None:
        """The file, or the folder that holds all of its files."""
        return self.path

    @property
    def travelling_code(self) -> Path | None:
        """What a cluster's nodes must be sent."""
        return self.code

    @property
    def needs_own_guard(self) -> bool:
        """Whether its code may lie outside the tools folders, which are guarded anyway."""
        return True

    def pinned_settings(self, config: SandboxConfig) -> list[object]:
        """These and `pinned_files` go into its digest in hermes.lock, so a change here outdates users' locks."""
        return [config.command, config.imports, config.prefix, sorted(config.set_env.items())]

    def pinned_files(self, config: SandboxConfig, project: Path) -> Iterator[Path]:
        return code_files.at(self.code) if self.code else iter(())

    def requirements(self) -> Header:
        """Raises HeaderError."""
        return Header()

    # The toolsets and names that it may create

    @property
    def may_override(self) -> bool:
        """Whether it may take the place of a built-in file or tool."""
        return False

    @property
    def may_have_any_name(self) -> bool:
        """Whether it is suspected, when it doesn't load, of having a tool whose name is nowhere in its text."""
        return self.claims.computed and not self.claims.looks_complete

    def known_names(self, config: SandboxConfig) -> set[str]:
        """The tools that it is known to have without loading it."""
        return set(self.claims.tools)

    def may_create(self, toolsets: set[str] | None) -> bool:
        """Whether it is worth loading for one of these toolsets. None stands for any."""
        if self.claims.typed_computed:
            return toolsets != set()
        return overlaps({tool.toolset for tool in self.claims.typed}, toolsets)

    def creates_toolset(self, is_typed: bool) -> bool:
        """Whether a tool that it has registered creates the toolset that it names."""
        return is_typed and bool(self.claims.typed or self.claims.typed_computed)

    # Its sandbox

    def config(self, settings: Settings, all_async: bool = False) -> SandboxConfig:
        config = settings.config_for(self.name, self.is_builtin)
        is_chosen = config.fresh or "concurrency" in settings.sandboxes.get(self.name, {})
        if not is_chosen and (all_async or self.expects_concurrency):
            return replace(config, concurrency=_SIDE_BY_SIDE)
        return config

    @abstractmethod
    def prepare(self, config: SandboxConfig, site: Site) -> Prepared:
        """Says what its workers are told, and what they must read for that."""

    def policy(self, config: SandboxConfig, site: Site, imported: Sequence[str]) -> Policy:
        """`imported` is what `prepare` gave as readable."""
        settings, resolve = site.settings, site.guard.resolve
        variables = {name: value for name in config.env if (value := settings.variable(name)) is not None}
        lasting_home = resolve(config.home) if config.home else str(site.state.home(settings.project, self.name))
        base = site.base if self._sees_users_tools else grants.base_policy(settings, [])
        own_code = [os.path.realpath(self.code)] if self.code else []
        policy = Policy(
            limits=settings.limits_for(self.name),
            read=(*base.read, *own_code, *self._packages(site), *imported, *map(resolve, config.read)),
            tool_folders=base.tool_folders,
            libraries=tuple(imported),
            opened=(*own_code, *map(resolve, config.read)),
            write=tuple(map(resolve, config.write)),
            hide=config.hide,
            env={**base.env, **variables},
            secrets=tuple(variables.values()),
            network=config.network,
            sockets=tuple(map(resolve, config.sockets)),
            listen=config.listen,
            reserved=reserved_ports.of(settings) if config.listen else (),
            subprocess=config.subprocess,
            workers=config.workers,
            concurrency=config.concurrency,
            # Code that gets its concurrency by default may have been written for one call at a time.
            ordered=config.concurrency != settings.config_for(self.name, self.is_builtin).concurrency,
            idle_timeout=config.idle_timeout,
            jobs=self.name == "terminal",  # A project's own copy of the built-in file has jobs too.
            fresh=config.fresh,
            home=None if config.fresh else lasting_home,
            cwd=resolve(config.cwd) if config.cwd else str(settings.project),
            strict=base.strict,
            asks=bool(config.calls),
            interruptible=self.is_notebook and not config.fresh,
        )
        policy = replace(policy, hidden=tuple(private_files.hidden_by(policy)))
        policy = site.guard.guarding(policy, [*map(resolve, config.read), *policy.write])
        if config.secrets or config.http or settings.runner.proxy or settings.runner.ca_bundle:
            from hermes_runner.project import egress

            policy = egress.added_to(policy, self.name, config, settings)
        return with_set_env(policy, config)

    def _with_imports(self, own_setup: tuple[Any, ...], config: SandboxConfig, site: Site) -> Prepared:
        """This is `prepare` for a source whose Python runs in the worker."""
        packages, own = self._packages(site), python_path.resolve(site.code, config.python_path)
        venv = python_path.environment(site.settings.project) if self._has_users_packages else None
        bin_folders = [f"{folder}/bin" for folder in (*packages, venv) if folder and os.path.isdir(f"{folder}/bin")]
        search_path = SearchPath(
            tool_folders=list(map(str, dict.fromkeys(self._tool_folders(site)))),
            packages=packages,
            python_path=own.folders,
            modules=own.modules,
            venv=str(venv or ""),
            subprocess=config.subprocess,
            bin_folders=[] if "PATH" in (*config.env, *config.set_env) else bin_folders,
        )
        programs = python_path.programs(venv) if venv and config.subprocess else []
        allowed = (path for path in programs if not site.guard.objection(path, writing=False))
        return Prepared([search_path, own_setup], [*own.code, *allowed])

    @property
    def _sees_users_tools(self) -> bool:
        """A built-in has grants by default, so it imports nothing of the user's, and shows none of it to a model."""
        return not self.is_builtin

    @property
    def _has_users_packages(self) -> bool:
        return self.is_notebook or not self.is_builtin

    def _tool_folders(self, site: Site) -> list[Path]:
        return [*(layout.user_tool_folders(site.code) if self._sees_users_tools else ()), layout.BUILTIN_TOOLS]

    def _packages(self, site: Site) -> list[str]:
        """What `hermes tools sync` installed for it, then the project's .venv. Both go before the runner's."""
        project = site.settings.project
        if not self._has_users_packages:
            return []
        folders = site.state.packages(project, self.name), layout.project_packages(project)
        return [os.path.realpath(folder) for folder in folders if folder and folder.is_dir()]


class ConfiguredSource(Source):
    """A section of hermes.toml is all there is of such a source."""

    is_toolset = True

    @classmethod
    def find(cls, settings: Settings, unscanned: Container[str]) -> Iterator[Self]:
        for name in (name for name, section in settings.sandboxes.items() if cls.key in section):
            if not re.fullmatch(r"[\w-]{1,64}", name) or name == "all":
                raise ConfigError(
                    f"{settings.file}: {name!r} can't name a sandbox with {cls.key}, which is a toolset too. "
                    'Use up to 64 letters, digits, _ and -, other than "all".'
                )
            yield cls(name, settings.file, Claims())

    def shown(self, project: Path) -> str:
        return f"the {self.key} of [sandbox.{self.name}]"

    @property
    def code(self) -> None:
        return None

    def may_create(self, toolsets: set[str] | None) -> bool:
        return overlaps({self.name}, toolsets)

    def policy(self, config: SandboxConfig, site: Site, imported: Sequence[str]) -> Policy:
        """It is an MCP server, or may import one."""
        policy, lasts = super().policy(config, site, imported), not config.fresh
        return replace(policy, asks=True, server=lasts, exclusive=lasts and config.workers == 1)


def with_set_env(policy: Policy, config: SandboxConfig) -> Policy:
    """Adds `set_env`, expanded from what the policy grants by now. So a secret gives its placeholder."""
    return replace(policy, env={**policy.env, **expansion.set_variables(config.set_env, policy.env)})


def overlaps(names: set[str], wanted: set[str] | None) -> bool:
    return bool(names if wanted is None else names & wanted)
