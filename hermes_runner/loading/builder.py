"""Turns a project's files and grants into sandboxes that are ready to load. It starts nothing."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hermes_runner.backends import session_pools
from hermes_runner.backends.backend import Backend
from hermes_runner.catalog.sandbox import Pool, Sandbox
from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.errors import ConfigError
from hermes_runner.hints import proxy_hints
from hermes_runner.hints.error_messages import ErrorMessages
from hermes_runner.hints.grant_hints import GrantHints
from hermes_runner.loading import command_setup
from hermes_runner.project import discovery, grants, lock_file, locked_sources, python_path, session_homes
from hermes_runner.project.discovery import BUILTIN_PROJECT, BUILTIN_TOOLS, Origin, Source
from hermes_runner.project.state import StateFolder
from hermes_runner.schemas.digests import digest
from hermes_sandbox.parent.events import Listener
from hermes_sandbox.policy import Policy, Program

TOOLSETS_SANDBOX = "toolsets.py"  # no tool file's stem can be this

_LOAD_TOOLS = "hermes_runner.in_worker.entries:load_tools"
_LOAD_TOOLSETS = "hermes_runner.in_worker.entries:load_toolsets"
_NO_IMPORTS = {"python_path": (), "modules": {}, "prefix": "", "subprocess": False}


class Builder:
    def __init__(
        self,
        settings: Settings,
        state: StateFolder,
        backend: Backend,
        new_listener: Callable[[ErrorMessages], Listener],
        code: Path | None = None,
    ) -> None:
        """Raises ConfigError for a grant that is refused.

        `code` is a copy of the project to take tool files from. Grants and homes still go by the project itself.
        """
        self.settings = settings
        self._state = state
        self._new_listener = new_listener
        self._isolated = backend.isolates
        self._code = dataclasses.replace(settings, project=code) if code else settings
        self._lock = lock_file.read(self._code.project) if settings.uses_lock else {}
        self.sources, self._unchanged = locked_sources.find(self._code, self._lock)
        self.configs = {name: grants.config_of(source, settings) for name, source in self.sources.items()}
        self.guard = grants.Guard(settings, state, self.sources)
        self.guard.check(self.configs)
        self._user_folders = discovery.user_tool_folders(self._code)
        self._base = grants.base_policy(settings, self._user_folders)
        self._new_pool = backend.prepare(settings, self.sources.values())

    def build(self, source: Source, all_async: bool | None = None) -> Sandbox:
        """`all_async` says whether each of its tools is async and typed. By default its source is read for that."""
        settings = self.settings
        config = grants.config_of(source, settings, source.claims.all_async if all_async is None else all_async)
        imports, readable = self._imports(source, config)
        policy = grants.policy_for(source, config, settings, self._state, self._base, self.guard.resolve, readable)
        if not self._isolated and (policy.egress or policy.ca_bundle):
            raise ConfigError(
                f"--no-isolate can't apply secrets, http, proxy or ca_bundle, and the sandbox {source.name} has one. "
                "To debug it, give --config a file that has env and network in their place."
            )
        pin = self._pin(source)
        setup = {
            **imports,
            "name": source.name,
            "path": str(source.path),
            "loader": source.loader,
            "imports": config.imports,
            "prefix_names": config.prefix,
            "entry_point": source.entry_point,
            "pins": {name: digest(tool.toolset, tool.schema) for name, tool in pin.tools.items()} if pin else None,
            "coerce": settings.runner.coerce,
        }
        if source.loader == "plugin":  # Its hooks may ask for approval.
            marked = {name: keys["approve"] for name, keys in settings.tools.items() if "approve" in keys}
            setup["approval"] = {"sandbox": config.approve, "tools": marked}
        program = Program(_LOAD_TOOLS, setup)
        if config.per_session and config.home:
            policy = dataclasses.replace(policy, home=f"{policy.home}/{session_homes.NO_SESSION}")
        shown = source.shown(settings.project)
        if source.is_package:
            shown = shown.removesuffix("/tool.py")
        messages = self._messages(source.name, shown, str(source.code or source.path), policy, config)
        listener = self._new_listener(messages)
        for warning in proxy_hints.warnings(policy, settings):
            listener.remarked(warning)
        pool = manifest_pool = self._new_pool(source.name, policy, program, listener)
        if source.origin is Origin.BUILTIN and not all(map(os.path.exists, policy.write)):
            # Merely offering the terminal shouldn't leave a workspace folder behind.
            bare = dataclasses.replace(policy, write=(), cwd=None)
            manifest_pool = self._new_pool(source.name, bare, program, listener)
            manifest_pool.drain()
        sandbox = Sandbox(source, config, policy, program, messages, pool, manifest_pool, pin=pin)
        return self._with_sessions(sandbox, readable) if config.per_session else sandbox

    def _with_sessions(self, sandbox: Sandbox, readable: list[str]) -> Sandbox:
        """Raises ConfigError where sessions can't be kept apart."""
        settings, state, resolve, config = self.settings, self._state, self.guard.resolve, sandbox.config
        if not self._isolated:
            raise session_pools.refusal(sandbox.name, "--no-isolate", "every session would share this process")
        session_homes.check(sandbox.name, settings, self.configs, resolve)
        homes = session_homes.root(settings, state, config.home and resolve(config.home))
        defaults = {name: settings.variable(name) for name in (*config.env, *config.secrets)}

        def for_session(session: str, values: Mapping[str, str]) -> Sandbox:
            policy = sandbox.policy
            if values:
                own = dataclasses.replace(settings, supplied={**defaults, **values})
                policy = grants.policy_for(sandbox.source, config, own, state, self._base, resolve, readable)
            if policy.home:
                policy = dataclasses.replace(policy, home=f"{homes}/{session_homes.key(session)}/{sandbox.name}")
            messages = dataclasses.replace(sandbox.messages, policy=policy, session=session)
            pool = self._new_pool(sandbox.name, policy, sandbox.program, self._new_listener(messages))
            return dataclasses.replace(sandbox, policy=policy, messages=messages, pool=pool, manifest_pool=pool)

        return dataclasses.replace(sandbox, pool=session_pools.SessionPools(sandbox, for_session))

    def sufficient_pin(self, source: Source) -> lock_file.Pin | None:
        """Its pin, if that says all that loading it would."""
        return self._lock[source.name] if source.name in self._unchanged else None

    def _pin(self, source: Source) -> lock_file.Pin | None:
        return None if source.origin is Origin.BUILTIN else self._lock.get(source.name)

    def toolsets_reader(self, builtin_only: bool = False) -> tuple[Pool, ErrorMessages]:
        """Reads the built-in toolsets.py and then the project's, in a worker with no grants that then ends."""
        builtin, own = BUILTIN_PROJECT / "toolsets.py", self._code.project / "toolsets.py"
        has_own = not builtin_only and self._code.project != BUILTIN_PROJECT and os.path.lexists(own)
        files = [builtin, own] if has_own else [builtin]
        packages = list(filter(None, [discovery.project_packages(self.settings.project)]))
        policy = grants.base_policy(self.settings, [*files, *self._user_folders, *packages])
        policy = dataclasses.replace(policy, uncapped=True)  # Otherwise busy tools could put off their own removal.
        setup = {
            "builtin": str(builtin),
            "path": str(own) if has_own else "",
            **_NO_IMPORTS,
            "isolated": self._isolated,
            "packages": list(map(str, packages)),
            "tool_folders": [*map(str, self._user_folders), str(BUILTIN_TOOLS)],
        }
        messages = self._messages(TOOLSETS_SANDBOX, "toolsets.py", str(own), policy, SandboxConfig())
        pool = self._new_pool(TOOLSETS_SANDBOX, policy, Program(_LOAD_TOOLSETS, setup), self._new_listener(messages))
        pool.drain()
        return pool, messages

    def _imports(self, source: Source, config: SandboxConfig) -> tuple[dict[str, Any], list[str]]:
        """What `in_worker.search_path` needs, and the paths that the sandbox must read for it."""
        packages = grants.package_folders(source, self.settings, self._state)
        own = python_path.resolve(self._code, config.python_path)
        venv = None if source.origin is Origin.BUILTIN else python_path.environment(self.settings.project)
        bin_folders = [f"{folder}/bin" for folder in (*packages, venv) if folder and os.path.isdir(f"{folder}/bin")]
        imports = {
            "isolated": self._isolated,
            "packages": packages,
            "python_path": own.folders,
            "modules": own.modules,
            "tool_folders": self._tool_folders(source),
            "prefix": str(venv or ""),
            "subprocess": config.subprocess,
            "bin_folders": [] if "PATH" in (*config.env, *config.set_env) else bin_folders,
        }
        if config.command:
            synced = self._state.packages(self.settings.project, source.name)
            server, readable = command_setup.of(source.name, config, self.settings, self.guard, synced, own)
            return {**imports, **server}, readable
        programs = python_path.programs(venv) if venv and config.subprocess else []
        return imports, [*own.code, *(path for path in programs if not self.guard.objection(path, writing=False))]

    def _messages(self, name: str, shown: str, path: str, policy: Policy, config: SandboxConfig) -> ErrorMessages:
        hints = GrantHints(name, config, self.settings, self.guard.objection)
        return ErrorMessages(name, shown, path, policy, self.settings, hints, self._isolated)

    def _tool_folders(self, source: Source) -> list[str]:
        """Where `import tools.NAME` looks. A built-in has grants by default, so it looks in no user's folder."""
        if source.origin in (Origin.BUILTIN, Origin.COMMAND):
            return [str(BUILTIN_TOOLS)]
        folders = [*self._user_folders, BUILTIN_TOOLS]
        if source.origin is Origin.TOOL_DIRS and source.code:
            folders.insert(0, source.code.parent)
        return list(map(str, dict.fromkeys(folders)))
