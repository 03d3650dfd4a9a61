"""Refuses the grants that would undo the sandbox, and says what a sandbox with no grants gets."""

import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.errors import ConfigError
from hermes_runner.project import layout, python_path, session_homes, state
from hermes_runner.project.layout import BUILTIN_PROJECT, BUILTIN_TOOLS
from hermes_sandbox.policy import Policy, is_within
from hermes_sandbox.system import cgroup_quotas, system_paths
from hermes_sandbox.system.links import ResolvedPath, follow

_INHERITED = ("TZ", "LD_LIBRARY_PATH")  # These variables of the runner say how to run, and hold no secret.
_STATE, _INSTALLATION = "the runner's state folder", "the runner's own installation"
_CGROUPS = "the cgroups that hold its limits"
_FIXED_FILES = ("hermes.toml", "hermes.lock", "toolsets.py", ".venv", ".git")


class Guard:
    """Knows what no grant may cover."""

    def __init__(
        self, settings: Settings, own_state: state.StateFolder, elsewhere: Mapping[str, tuple[Path, Path]]
    ) -> None:
        """`elsewhere` has the code and the main file of each sandbox that may lie outside the tools folders."""
        self._settings = settings
        project = settings.project
        secret = {project / ".env": "the project's .env"}
        secret |= dict.fromkeys((*own_state.folders, *state.usual().folders), _STATE)
        if "@" in (settings.runner.proxy or ""):
            secret[settings.file] = "the configuration file, which has the proxy's password"
        code = {project / name: f"the project's {name}" for name in _FIXED_FILES}
        code |= {project / name: f"the project's {name}/" for name in ("tools", "plugins")}
        code |= {settings.file: "the configuration file"}
        code |= {Path(settings.path(folder)): "a folder in tool_dirs" for folder in settings.runner.tool_dirs}
        if settings.runner.ca_bundle:
            code[Path(settings.path(settings.runner.ca_bundle))] = "the authorities in ca_bundle"
        code |= dict.fromkeys(map(Path, settings.originals), "the driver's tool_dirs or ca_bundle")
        self._python_path = python_path.of_every_sandbox(settings)
        self._python_path_entries = {
            entry for each in settings.sandboxes.values() for entry in each.get("python_path", ())
        }
        code |= {Path(path): "code in python_path" for path in self._python_path.code}
        code |= {path: f"the code of {name}" for name, paths in elsewhere.items() for path in paths}
        installed = (*system_paths.package_folders(), os.path.dirname(os.__file__), os.path.dirname(sys.executable))
        if sys.prefix != sys.base_prefix:  # It says where the standard library is.
            installed += (os.path.join(sys.prefix, "pyvenv.cfg"),)
        own = (system_paths.PACKAGE, str(layout.PACKAGE), str(BUILTIN_TOOLS), str(BUILTIN_PROJECT / "toolsets.py"))
        code |= {Path(path): _INSTALLATION for path in (*installed, *own) if Path(path) not in code}
        if settings.runner.cgroup:
            code |= {Path(path): _CGROUPS for path in cgroup_quotas.mount_points()}
        self._imported = [project / "toolsets.py", *(own for own, _ in elsewhere.values())]
        self._routes: dict[str, ResolvedPath] = {}
        self._writable: dict[str, str] = {}  # Each path maps to a sandbox that can write it.
        self._unreadable = _with_links(secret)
        self._unwritable = _with_links(code) | self._unreadable
        # git's folder has rules of its own, so that git can commit.
        self._read_only = [path for path in _with_links(code) if path != str(project / ".git")]
        # A grant may cover the project's own files, which are then protected. Nothing protects these.
        self._uncoverable = {
            path: name
            for path, name in self._unwritable.items()
            if name in (_STATE, _CGROUPS) or (name == _INSTALLATION and not is_within(path, [str(project)]))
        }

    def objection(self, path: str, writing: bool) -> str | None:
        """What a grant on the resolved `path` would expose."""
        for protected, name in (self._unwritable if writing else self._unreadable).items():
            if is_within(protected, [path]) or is_within(path, [protected]):
                return name
        return None

    def guarding(self, policy: Policy, granted: Iterable[str]) -> Policy:
        """Returns the policy with these granted paths guarded. One that doesn't exist yet may come to be a folder."""
        folders = tuple(dict.fromkeys(path for path in granted if os.path.isdir(path) or not os.path.lexists(path)))
        secret = tuple(path for path in self._unreadable if is_within(path, folders))
        # A secret that was moved into another sandbox's home could be read there. Naming that home allows it.
        homes = (self.resolve(each["home"]) for each in self._settings.sandboxes.values() if each.get("home"))
        others = [home for home in homes if home not in folders and not is_within(policy.home or "/", [home])]
        read_only = tuple(path for path in (*self._read_only, *others) if is_within(path, folders))
        return dataclasses.replace(policy, guarded=folders, read_only=read_only, secret=secret)

    def _objection_to_covering(self, path: str, writing: bool) -> str | None:
        """As `objection`, for a grant in which the project's own files will be protected."""
        for protected, name in (self._unwritable if writing else self._unreadable).items():
            if is_within(path, [protected]) or (protected in self._uncoverable and is_within(protected, [path])):
                return name
        imports_root = any(self.resolve(each) == str(self._settings.project) for each in self._python_path_entries)
        if writing and imports_root and is_within(str(self._settings.project), [path]):
            return 'the folder that python_path = ["."] imports from'
        return None

    def resolve(self, written: str) -> str:
        """Where a granted path led when it was checked. By now a sandbox may have put a link in its way."""
        return self._route(written).end

    def check_workspace(self, path: str) -> str:
        """Returns where a folder that the host names for a session leads. Raises ConfigError."""
        route = follow(path)
        reason = self._refusal("write", route, self._writable)
        homes = session_homes.chosen_homes(self._settings)
        if is_within(route.end, homes) or any(is_within(home, [route.end]) for home in homes):
            reason = "it reaches other sessions' homes. Name a folder of its own"
        if not (reason or os.path.isdir(route.end)):
            reason = "there is no such folder. Make it first, or leave workspace out"
        if reason:
            raise ConfigError(f"The session's workspace {path} is refused: {reason}.")
        return route.end

    def writer_of(self, written: str) -> str | None:
        """After `check`, a sandbox that can change this file, or where its path leads."""
        route = self._route(written)
        spots = [spot for spot in (*route.links, route.end) if not is_within(spot, self._read_only)]
        return next((name for root, name in self._writable.items() if any(is_within(s, [root]) for s in spots)), None)

    def _route(self, written: str) -> ResolvedPath:
        if written not in self._routes:
            self._routes[written] = follow(self._settings.path(written))
        return self._routes[written]

    def check(self, configs: Mapping[str, SandboxConfig]) -> None:
        """Raises ConfigError, with every refusal."""
        settings = self._settings
        # A section with no tools can still be used by `hermes exec`, unless its own grants are refused.
        bare = {name: settings.config_for(name, builtin=False) for name in settings.sandboxes if name not in configs}
        writable = self._writable = {
            self.resolve(written): name
            for name, config in {**bare, **configs}.items()
            for written in (*config.write, *filter(None, [config.home]))
            if name in configs or not self._objection_to_covering(self.resolve(written), writing=True)
        }
        complaints = dict.fromkeys(self._always_readable())
        for name, config in configs.items():
            listed = [("read", path) for path in config.read] + [("write", path) for path in config.write]
            listed += [("sockets", path) for path in config.sockets]
            listed += [("python_path", path) for path in config.python_path]
            for key, written in (*listed, ("home", config.home), ("cwd", config.cwd)):
                if written is not None and (reason := self._refusal(key, self._route(written), writable)):
                    by_default = key not in settings.sandboxes.get(name, {}) or written == config.workspace
                    where = (
                        f"workspace = {written!r} in [runner]"
                        if by_default
                        else f"{key} = {written!r} in [sandbox.{name}]"
                    )
                    complaints[f"{settings.file}: {where} is refused: {reason}."] = None
        if complaints:
            raise ConfigError("\n".join(complaints))

    def _refusal(self, key: str, route: ResolvedPath, writable: Mapping[str, str]) -> str | None:
        if key == "sockets" and os.path.isdir(route.end):
            return "that is a folder. Name the socket in it"
        if key == "python_path" and os.path.isfile(route.end):
            return 'that is a file. Name the folder that it is in, or "." for the project\'s own'
        writing = key in ("write", "home")
        is_open = key != "cwd" and (key, route.end) != ("python_path", str(self._settings.project))
        objection = self._objection_to_covering if key in ("read", "write") else self.objection
        exposed = objection(route.end, writing) if is_open else None
        if exposed:
            harm = "change what runs, or what it is granted" if writing else "read secrets"
            return f'it covers {exposed}, so a tool could {harm}. Name a folder of its own, such as "data"'
        for link in route.links:
            if owner := next(
                (name for root, name in writable.items() if is_within(os.path.dirname(link), [root])), None
            ):
                return f"it leads through the link {link}, which the sandbox {owner} can change. Name the real path"
        return None

    def _always_readable(self) -> Iterator[str]:
        packages = layout.project_packages(self._settings.project)
        code = (*layout.user_tool_folders(self._settings), *self._imported, *filter(None, [packages]))
        folders = [*system_paths.readable(), *map(os.path.realpath, code), *self._python_path.root_code]
        for protected, name in self._unreadable.items():
            if root := next((f for f in folders if is_within(protected, [f]) and os.path.exists(protected)), None):
                yield f"{protected} is {name}, but tools can read {root}. Move one out of the other."


def _with_links(names: Mapping[Path, str]) -> dict[str, str]:
    """Where each really is, and each link on the way there, since replacing a link replaces the file."""
    routes = ((follow(str(path)), name) for path, name in names.items())
    return {spot: name for route, name in routes for spot in (*route.links, route.end)}


def base_policy(settings: Settings, read: list[Path]) -> Policy:
    """This policy grants nothing, and has a temporary home."""
    code = (layout.PACKAGE, BUILTIN_TOOLS, *read)
    return Policy(
        limits=settings.limits_for(),
        tool_folders=tuple(map(os.path.realpath, read)),
        read=tuple(dict.fromkeys(os.path.realpath(path) for path in code)),
        env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        strict=settings.runner.confinement == "strict",
    )
