"""A project's sandboxes: each tool file or plugin with its grants, its workers, and what it registered."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from hermes_runner.catalog import manifest
from hermes_runner.catalog.error_messages import ErrorMessages
from hermes_runner.catalog.grant_hints import GrantHints
from hermes_runner.config.settings import Grants, Settings
from hermes_runner.project import discovery, grants
from hermes_runner.project.discovery import BUILTIN_PROJECT, BUILTIN_TOOLS, Origin, Source
from hermes_runner.project.state import State
from hermes_sandbox.faults import Fault
from hermes_sandbox.parent.keeper_link import Confinement
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Limits, Policy, Program

if TYPE_CHECKING:
    from hermes_runner.telemetry.recorder import Recorder

TOOLSETS_SANDBOX = "toolsets.py"  # no tool file's stem can be this


class Workers(Protocol):
    """A pool, or its stand-in without isolation."""

    @property
    def restarts(self) -> int: ...
    @property
    def waiting(self) -> int: ...
    @property
    def confinement(self) -> Confinement | None: ...
    def load(self) -> Steps[bytes]: ...
    def call(self, name: str, arguments: Any, context: Any, limits: Limits) -> Steps[bytes]: ...
    def drain(self) -> None: ...


NewWorkers = Callable[[str, Policy, Program], Workers]


@dataclasses.dataclass
class Sandbox:
    source: Source
    granted: Grants
    policy: Policy
    program: Program
    judge: ErrorMessages
    workers: Workers
    registrations: list[manifest.Registration] = dataclasses.field(default_factory=list)
    needs_jsonschema: bool = False
    fault: Fault | None = None  # why it didn't load

    @property
    def name(self) -> str:
        return self.source.name


class Sandboxes:
    def __init__(
        self,
        settings: Settings,
        state: State,
        new_workers: NewWorkers,
        isolated: bool,
        recorder: "Recorder",
        code: Path | None = None,
    ) -> None:
        """`code` is a copy of the project to take tool files from. Grants and homes still go by the project itself."""
        self.settings = settings
        self._code = dataclasses.replace(settings, project=code) if code else settings
        self.sources = discovery.find_sources(self._code)
        self.loaded: dict[str, Sandbox] = {}  # those that have loaded, or failed to
        self._state = state
        self._new_workers = new_workers
        self._isolated = isolated
        self._recorder = recorder
        self.granted = {
            name: settings.grants_for(name, source.origin is Origin.BUILTIN) for name, source in self.sources.items()
        }
        self._guard = grants.Guard(settings, state, self.sources)
        self._guard.check(self.granted)
        self._user_folders = discovery.user_tool_folders(self._code)
        self._base = grants.base_policy(settings, self._user_folders)

    def build(self, source: Source) -> Sandbox:
        """Starts nothing."""
        settings, granted = self.settings, self.granted[source.name]
        policy = grants.policy_for(source, granted, settings, self._state, self._base, self._guard.resolve)
        program = Program(
            "hermes_runner.in_worker.entries:load_tools",
            {
                "name": source.name,
                "path": str(source.path),
                "is_plugin": source.is_plugin,
                "entry_point": source.entry_point,
                "fresh": granted.fresh,
                "coerce": settings.runner.coerce,
                "isolated": self._isolated,
                "packages": grants.package_folders(source, settings, self._state),
                "tool_folders": self._tool_folders(source),
            },
        )
        shown = source.shown(settings.project).removesuffix("/tool.py" * source.is_package)
        judge = self._judge(source.name, shown, str(source.code), policy, granted)
        return Sandbox(source, granted, policy, program, judge, self._new_workers(source.name, policy, program))

    def load(self, sandbox: Sandbox) -> Steps[None]:
        """Learn its tools, or why it has none."""
        self._recorder.judges[sandbox.name] = sandbox.judge
        workers = self.loader(sandbox)
        try:
            sandbox.registrations, sandbox.needs_jsonschema = manifest.read_tools((yield from workers.load()))
            sandbox.fault = None
        except Fault as fault:
            if sandbox.fault is None:  # later failures are logged with their calls
                self._recorder.load_failed(sandbox.judge, fault)
            sandbox.fault = fault
        self.loaded[sandbox.name] = sandbox

    def loader(self, sandbox: Sandbox) -> Workers:
        """The workers to ask what it registers."""
        if sandbox.source.origin is not Origin.BUILTIN or all(map(os.path.exists, sandbox.policy.write)):
            return sandbox.workers
        # Merely offering the terminal shouldn't leave a workspace folder behind.
        bare = dataclasses.replace(sandbox.policy, write=(), cwd=None)
        workers = self._new_workers(sandbox.name, bare, sandbox.program)
        workers.drain()
        return workers

    def carry_over(self, old: Sandbox) -> bool:
        """Keep a sandbox's workers across a reload, if its grants and limits are as they were."""
        new = self.build(self.sources[old.name]) if old.name in self.sources and not old.fault else None
        if new is None or (new.policy, new.program) != (old.policy, old.program):
            return False
        self.loaded[old.name] = dataclasses.replace(old, source=new.source, judge=new.judge)
        return True

    def toolsets_loader(self, builtin_only: bool = False) -> tuple[Workers, ErrorMessages]:
        """Reads the built-in toolsets.py and then the project's, in a worker with no grants that then ends."""
        project = self.settings.project
        builtin, own = BUILTIN_PROJECT / "toolsets.py", self._code.project / "toolsets.py"
        has_own = not builtin_only and self._code.project != BUILTIN_PROJECT and os.path.lexists(own)
        packages = list(filter(None, [discovery.project_packages(project)]))
        policy = grants.base_policy(self.settings, [builtin, *[own] * has_own, *self._user_folders, *packages])
        setup = {
            "builtin": str(builtin),
            "path": str(own) if has_own else "",
            "isolated": self._isolated,
            "packages": list(map(str, packages)),
            "tool_folders": [*map(str, self._user_folders), str(BUILTIN_TOOLS)],
        }
        workers = self._new_workers(
            TOOLSETS_SANDBOX, policy, Program("hermes_runner.in_worker.entries:load_toolsets", setup)
        )
        workers.drain()
        return workers, self._judge(TOOLSETS_SANDBOX, "toolsets.py", str(own), policy, Grants())

    def _judge(self, name: str, shown: str, path: str, policy: Policy, granted: Grants) -> ErrorMessages:
        grant_hints = GrantHints(name, granted, self.settings, self._guard.objection)
        return ErrorMessages(name, shown, path, policy, self.settings, grant_hints)

    def _tool_folders(self, source: Source) -> list[str]:
        """Where `import tools.NAME` looks. A built-in has grants by default, so it looks in no user's folder."""
        if source.origin is Origin.BUILTIN:
            return [str(BUILTIN_TOOLS)]
        own = source.code.parent if source.origin is Origin.TOOL_DIRS else None
        return list(map(str, dict.fromkeys(filter(None, [own, *self._user_folders, BUILTIN_TOOLS]))))
