"""Turns a project's files and grants into sandboxes that are ready to load. It starts nothing."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hermes_runner.backends.backend import Backend
from hermes_runner.backends.session_pools import SessionPools
from hermes_runner.catalog.sandbox import Pool, Sandbox, SandboxSpec, SessionSpec
from hermes_runner.config.settings import SESSION_IDLE_TIMEOUT, SandboxConfig, Settings
from hermes_runner.errors import ConfigError
from hermes_runner.hints import proxy_hints
from hermes_runner.hints.error_messages import ErrorMessages
from hermes_runner.hints.grant_hints import GrantHints
from hermes_runner.project import grants, layout, lock_file, session_homes
from hermes_runner.project.layout import BUILTIN_PROJECT, BUILTIN_TOOLS
from hermes_runner.project.state import StateFolder
from hermes_runner.protocol import expansion, setups
from hermes_runner.sources import code_digests, discovery
from hermes_runner.sources.source import Site, Source, with_set_env
from hermes_sandbox.parent.events import Listener
from hermes_sandbox.policy import Policy, Program, is_within

TOOLSETS_SANDBOX = "toolsets.py"  # No tool file's stem can be this.

_LOAD_TOOLS = "hermes_runner.in_worker.entries:load_tools"
_LOAD_TOOLSETS = "hermes_runner.in_worker.entries:load_toolsets"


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
        self._new_listener = new_listener
        self._isolated = backend.isolates
        copy = dataclasses.replace(settings, project=code) if code else settings
        self._lock = lock_file.read(copy.project) if settings.uses_lock else {}
        self.sources, self._unchanged = code_digests.find_sources(copy, self._lock)
        self.configs = {name: source.config(settings) for name, source in self.sources.items()}
        self.guard = discovery.checked_guard(settings, state, self.sources)
        self.site = Site(
            settings, copy, state, self.guard, grants.base_policy(settings, layout.user_tool_folders(copy))
        )
        self._new_pool = backend.prepare(settings, self.sources.values())

    def build(self, source: Source, all_async: bool | None = None) -> Sandbox:
        """`all_async` says whether each of its tools is async and typed. By default its source is read for that."""
        spec = self._spec(source, source.claims.all_async if all_async is None else all_async)
        name, policy, shown = spec.name, spec.policy, source.shown_whole(self.settings.project)
        messages = self._messages(name, shown, str(source.code or source.path), policy, spec.config)
        listener = self._new_listener(messages)
        for warning in proxy_hints.warnings(policy, self.settings):
            listener.remarked(warning)
        pool = manifest_pool = self._new_pool(name, policy, spec.program, listener)
        if source.is_builtin and not all(map(os.path.exists, policy.write)):
            # Merely offering the terminal shouldn't leave a workspace folder behind.
            bare = dataclasses.replace(policy, write=(), guarded=(), cwd=None)
            manifest_pool = self._new_pool(name, bare, spec.program, listener)
            manifest_pool.drain()
        if spec.config.from_session:  # The runner's own values only load the tools.
            pool.drain()
        sandbox = Sandbox(source, spec, messages, pool, manifest_pool, pin=self._pin(source))
        if spec.config.per_session is False or not self._isolated:
            return sandbox
        if spec.config.per_session:
            session_homes.check(name, self.settings, self.configs, self.guard.resolve)
        return dataclasses.replace(sandbox, pool=SessionPools(pool, functools.partial(self._for_session, sandbox)))

    def _spec(self, source: Source, all_async: bool) -> SandboxSpec:
        config = source.config(self.settings, all_async)
        own_setup, readable = source.prepare(config, self.site)
        policy = source.policy(config, self.site, readable)
        if not self._isolated and (policy.egress or policy.ca_bundle):
            raise ConfigError(
                f"--no-isolate can't apply secrets, http, proxy or ca_bundle, and the sandbox {source.name} has one. "
                "To debug it, give --config a file that has env and network in their place."
            )
        if config.per_session and config.home:
            policy = dataclasses.replace(policy, home=f"{policy.home}/{session_homes.NO_SESSION}")
        pin = self._pin(source)
        pins = pin.digests() if pin else None
        common = setups.CommonSetup(source.name, source.loader, self._isolated, pins, self.settings.runner.coerce)
        program = Program(_LOAD_TOOLS, setups.of(common, _roots(policy, config), *own_setup))
        return SandboxSpec(source.name, config, policy, program)

    def _for_session(self, sandbox: Sandbox, session: SessionSpec) -> Sandbox:
        """Raises ConfigError."""
        settings, config = self.settings, sandbox.config
        policy = self._with_values(sandbox, session.values) if session.values else sandbox.policy
        changes: dict[str, Any] = {"idle_timeout": config.idle_timeout or SESSION_IDLE_TIMEOUT}
        if policy.home:
            chosen = self.guard.resolve(config.home) if config.home and config.per_session else None
            homes = session_homes.root(settings, self.site.state, chosen)
            changes["home"] = f"{homes}/{session_homes.key(session.id)}/{sandbox.name}"
        if config.workspace and not session.shares_workspace:
            shared = self.guard.resolve(config.workspace)
            own = session.workspace or session_homes.workspace(settings, self.site.state, session.id)
            if session.workspace and self.guard.check_workspace(own) != own:  # A reload may have changed the rules.
                raise ConfigError(f"The session's workspace {own} has become a link.")
            changes["write"] = (own, *(path for path in policy.write if path != shared))
            if policy.cwd and is_within(policy.cwd, [shared]):
                changes["cwd"] = str(Path(own, os.path.relpath(policy.cwd, shared)))
            changes["own_workspace"] = None if session.workspace else own
            granted = [*(path for path in policy.guarded if path != shared), *filter(None, [session.workspace])]
            if shared in map(self.guard.resolve, config.read):
                granted.append(shared)
            policy = self.guard.guarding(policy, granted)
        policy = dataclasses.replace(policy, **changes)
        messages = dataclasses.replace(sandbox.messages, policy=policy, session=session.id)
        program = Program(_LOAD_TOOLS, {**sandbox.spec.program.setup, **setups.of(_roots(policy, config))})
        pool = self._new_pool(sandbox.name, policy, program, self._new_listener(messages), session)
        spec = dataclasses.replace(sandbox.spec, policy=policy, program=program)
        return dataclasses.replace(sandbox, spec=spec, messages=messages, pool=pool, manifest_pool=pool)

    def _with_values(self, sandbox: Sandbox, values: Mapping[str, str]) -> Policy:
        policy, config = sandbox.policy, sandbox.config
        variables = {name: values[name] for name in config.env if name in values}
        policy = dataclasses.replace(
            policy, env={**policy.env, **variables}, secrets=(*policy.secrets, *variables.values())
        )
        if config.secrets:
            from hermes_runner.project import egress

            own = {secret.name: secret.value for secret in (policy.egress.secrets if policy.egress else ())}
            settings = dataclasses.replace(self.settings, supplied={**dict.fromkeys(config.secrets), **own, **values})
            policy = egress.added_to(policy, sandbox.name, config, settings)
        return with_set_env(policy, config)

    def sufficient_pin(self, source: Source) -> lock_file.Pin | None:
        """Its pin, if that says all that loading it would."""
        return self._lock[source.name] if source.name in self._unchanged else None

    def _pin(self, source: Source) -> lock_file.Pin | None:
        return None if source.is_builtin else self._lock.get(source.name)

    def toolsets_reader(self, builtin_only: bool = False) -> tuple[Pool, ErrorMessages]:
        """Reads the built-in toolsets.py and then the project's, in a worker with no grants that then ends."""
        project, folders = self.site.code.project, layout.user_tool_folders(self.site.code)
        builtin, own = BUILTIN_PROJECT / "toolsets.py", project / "toolsets.py"
        has_own = not builtin_only and project != BUILTIN_PROJECT and os.path.lexists(own)
        files = [builtin, own] if has_own else [builtin]
        packages = list(filter(None, [layout.project_packages(self.settings.project)]))
        policy = grants.base_policy(self.settings, [*files, *folders, *packages])
        policy = dataclasses.replace(policy, uncapped=True)  # Otherwise busy tools could put off their own removal.
        search_path = setups.SearchPath([*map(str, folders), str(BUILTIN_TOOLS)], list(map(str, packages)))
        setup = setups.of(search_path, setups.ToolsetsSetup(str(builtin), str(own) if has_own else "", self._isolated))
        messages = self._messages(TOOLSETS_SANDBOX, "toolsets.py", str(own), policy, SandboxConfig())
        pool = self._new_pool(TOOLSETS_SANDBOX, policy, Program(_LOAD_TOOLSETS, setup), self._new_listener(messages))
        pool.drain()
        return pool, messages

    def _messages(self, name: str, shown: str, path: str, policy: Policy, config: SandboxConfig) -> ErrorMessages:
        hints = GrantHints(name, config, self.settings, self.guard.objection)
        return ErrorMessages(name, shown, path, policy, self.settings, hints, self._isolated)


def _roots(policy: Policy, config: SandboxConfig) -> setups.RootsSetup:
    """The workspace is first, which is where a server saves by default. Those in its command keep their order."""
    roots = list(dict.fromkeys([*policy.write, *policy.opened]))
    words = (expansion.expand(expansion.with_home(word), policy.env) for word in config.command[1:])
    paths = (os.path.realpath(os.path.join(policy.cwd or "", word)) for word in words if word and "\0" not in word)
    named = [path for path in dict.fromkeys(paths) if path in roots]
    in_order = iter(named)
    return setups.RootsSetup([next(in_order) if root in named else root for root in roots])
