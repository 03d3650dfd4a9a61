"""A project's configuration, parsed."""

import functools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hermes_runner.config import env_file
from hermes_runner.errors import ConfigError
from hermes_sandbox.policy import MB, Limits

LIMIT_NAMES = tuple(vars(Limits()))
_NOT_CONFIG = (*LIMIT_NAMES, "approve")
SESSION_IDLE_TIMEOUT = 30 * 60.0
CODE_SANDBOX, CODE_TOOLSET, CODE_TOOLS = "code", "code_execution", ("execute_code", "search_tools")
_LARGE_OUTPUT = 16 * MB  # This is for results that hold images, and for those that go to code and not to a model.


@dataclass(frozen=True)
class SandboxConfig:
    """One `[sandbox.NAME]` section less its limits and `approve`, with paths as the operator wrote them."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    set_env: Mapping[str, str] = field(default_factory=dict)
    python_path: tuple[str, ...] = ()
    network: tuple[str, ...] = ()
    sockets: tuple[str, ...] = ()
    listen: tuple[int, ...] = ()
    subprocess: bool = False
    workers: int = 1
    concurrency: int = 1
    idle_timeout: float | None = None
    fresh: bool = False
    home: str | None = None
    cwd: str | None = None
    inherit_cwd: bool = False
    secrets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each variable's hosts
    http: tuple[str, ...] = ()
    workspace: str | None = None  # If it has the workspace, this is its path, which `write` then lists too.
    per_session: bool | None = None  # Unset, sessions are kept apart, and calls with no session are left as they are.
    from_session: tuple[str, ...] = ()
    calls: bool | tuple[str, ...] = False  # True is every toolset that its caller has.
    command: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    prefix: str = ""


@dataclass(frozen=True)
class RunnerSettings:
    confinement: str = "strict"
    max_workers: int = 128
    queue_timeout: float = 300.0
    coerce: bool = True
    plugins: tuple[str, ...] = ()
    tool_dirs: tuple[str, ...] = ()
    workspace: str = "workspace"
    log_arguments: bool = False
    approval_timeout: float = 300.0
    cgroup: bool = False
    proxy: str | None = field(default=None, repr=False)  # it may hold a password
    no_proxy: tuple[str, ...] = ()
    ca_bundle: str | None = None
    code_mode: bool = False  # Only a flag or a keyword sets it.


@dataclass(frozen=True)
class ClientSettings:
    """A caller of `hermes serve --http`."""

    token_env: str
    toolsets: tuple[str, ...] | None = None  # None means all that are served.


@dataclass(frozen=True)
class ModelSettings:
    name: str | None = None
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    options: Mapping[str, Any] = field(default_factory=dict)  # added to each request's body


# A key under `[sandbox.NAME]` replaces the one here. Sessions share the files that keep nothing between calls.
_BUILTIN_SECTIONS: dict[str, dict[str, Any]] = {
    "web": {"network": ("public",), "env": ("SEARXNG_URL",), "concurrency": 8, "per_session": False},
    "word_count": {"per_session": False},
    "clean_text": {"per_session": False},
    "terminal": {"workspace": True, "subprocess": True, "listen": (0,)},
    "file": {"workspace": True},
    CODE_SANDBOX: {"workspace": True, "calls": True, "per_session": True},
}


@dataclass(frozen=True)
class Settings:
    project: Path
    file: Path  # It need not exist.
    runner: RunnerSettings = RunnerSettings()
    model: ModelSettings = ModelSettings()
    limits: Mapping[str, Any] = field(default_factory=dict)
    sandboxes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    tools: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)  # limits from flags or keywords
    clients: Mapping[str, ClientSettings] = field(default_factory=dict)
    uses_lock: bool = True  # false for the command that writes hermes.lock
    supplied: Mapping[str, str | None] = field(default_factory=dict, repr=False)  # a session's variables
    started_in: str | None = None  # A trial gives this to `inherit_cwd`, in place of the working folder.
    originals: tuple[str, ...] = ()  # On a cluster's node, `runner` names copies of these. The disk may be shared.

    def __post_init__(self) -> None:
        _check_spelling(str(self.project))

    def limits_for(self, sandbox: str | None = None, tool: str | None = None, is_inner: bool = False) -> Limits:
        sections = {**self.sandboxes.get(sandbox or "", {}), **self.tools.get(tool or "", {})}
        own = {key: value for key, value in sections.items() if key in LIMIT_NAMES}
        has_images = "command" in sections or "import" in sections or sandbox == CODE_SANDBOX
        defaults = {"output": _LARGE_OUTPUT} if has_images or is_inner else {}
        return Limits(**{**defaults, **self.limits, **own, **self.overrides})

    def needs_approval(self, sandbox: str, tool: str | None = None) -> bool:
        for_sandbox = self.sandboxes.get(sandbox, {}).get("approve", False)
        return bool(self.tools.get(tool, {}).get("approve", for_sandbox) if tool else for_sandbox)

    def config_for(self, sandbox: str, builtin: bool) -> SandboxConfig:
        defaults = _BUILTIN_SECTIONS.get(sandbox, {}) if builtin else {}
        own = {key: value for key, value in self.sandboxes.get(sandbox, {}).items() if key not in _NOT_CONFIG}
        section = {**defaults, **own}
        if builtin and sandbox == CODE_SANDBOX and section["calls"] and not section["per_session"]:
            raise ConfigError(
                f"{self.file}: [sandbox.{sandbox}] has per_session = false, so one session's code could call tools "
                "as another, with that one's tokens and files. Drop it, or set calls = false too."
            )
        if section.get("fresh"):  # A default mustn't contradict `fresh`, nor `from_session`.
            section["concurrency"] = 1
        if section.get("from_session") and "per_session" not in own:
            section["per_session"] = None
        if section.get("per_session"):
            section.setdefault("idle_timeout", SESSION_IDLE_TIMEOUT)
        if "import" in section:
            section["imports"] = section.pop("import")
        if section.pop("workspace", False):
            workspace, write = self.runner.workspace, section.get("write", ())
            others = [path for path in write if Path(self.path(path)) != Path(self.path(workspace))]
            section.setdefault("cwd", workspace)
            # A built-in's `write` replaces its default, so one that leaves the workspace out takes that away.
            if "workspace" in own or "write" not in own or len(others) < len(write):
                section |= {"workspace": workspace, "write": (workspace, *others)}
        return SandboxConfig(**section)

    def path(self, written: str) -> str:
        """Absolute, with any links still in it."""
        path = os.path.join(self.project, os.path.expanduser(written))
        _check_spelling(path)
        return path

    def variable(self, name: str) -> str | None:
        """Look up a variable. The runner's environment wins over the project's .env."""
        if name in self.supplied:
            return self.supplied[name]
        return os.environ.get(name) or self._dotenv.get(name) or os.environ.get(name)

    @functools.cached_property
    def _dotenv(self) -> env_file.EnvFile:
        return env_file.read(self.project / ".env")


def _check_spelling(path: str) -> None:
    """Workers spell paths in UTF-8, so in any other encoding this one would name something else."""
    if not path.isascii() and (encoding := sys.getfilesystemencoding()) != "utf-8":
        raise ConfigError(f"The path {path} needs UTF-8, and Python is using {encoding}. Set PYTHONUTF8=1.")
