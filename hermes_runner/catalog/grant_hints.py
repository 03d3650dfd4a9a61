"""Says what a sandbox refused, and which lines of hermes.toml would allow it.

The target comes from an untrusted worker. So it is parsed, quoted, and never offered if it looks like a credential.
"""

import json
import os
import re
from collections.abc import Callable, Iterable

from hermes_runner.config.settings import Grants, Settings
from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.network import hosts
from hermes_sandbox.policy import is_within

NO_GRANT = "No grant allows this."

_CREDENTIAL = re.compile(
    r"/\.(ssh|aws|azure|gnupg|kube|docker|netrc|npmrc|pypirc|pgpass|git|hermes|env[^/]*)(/|$)|\.(pem|key|p12|pfx|env|kdbx)$"
    r"|/id_(rsa|dsa|ecdsa|ed25519)|credential|secret|passw|(?<![a-z])(token|api_?key|key|keyring|keychain)s?(?![a-z])",
    re.IGNORECASE,
)
_SYSTEM_SECRETS = ("/proc", "/sys", "/dev", "/run", "/var/run", "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl")
_SYSTEM_FOLDERS = ("/etc", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/boot", "/var/lib", "/var/spool")
_OPERATORS_OWN_KEYS = re.compile(r"(OPENAI|ANTHROPIC|OPENROUTER|GEMINI|GOOGLE|AZURE|AWS|NOUS|SSH|HERMES_MCP)_")


def table(kind: str, name: str) -> str:
    return f"[{kind}.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else _toml(name)}]"


def attempt(denial: Denial) -> str:
    """Completes "The tool tried to"."""
    action, target = denial
    match action:
        case Action.READ | Action.WRITE:
            return f"{action} {target}"
        case Action.NETWORK:
            return f"connect to {target}" if target else "open a network connection"
        case Action.SUBPROCESS:
            return f"start a process ({target})" if target else "start a process"
        case Action.SHARED_MEMORY:
            return "use shared memory in /dev/shm, as multiprocessing does"
    return target


class GrantHints:
    """Hints for one sandbox."""

    def __init__(
        self, sandbox: str, granted: Grants, settings: Settings, objection: Callable[[str, bool], str | None]
    ) -> None:
        self._sandbox = sandbox
        self._granted = granted
        self._settings = settings
        self._objection = objection

    def for_denial(self, denial: Denial) -> str:
        match denial.action:
            case Action.READ | Action.WRITE:
                return self._for_path(denial.target, denial.action is Action.WRITE)
            case Action.NETWORK:
                return self._for_host(denial.target)
            case Action.SUBPROCESS:
                return self._lines(subprocess=True)
            case Action.SHARED_MEMORY if not self._granted.subprocess:
                return self._lines(subprocess=True)
            case Action.SHARED_MEMORY:
                warning = "This host allows no private /dev/shm, and that folder is shared with every other program. "
                return warning + self._lines(write=[*self._granted.write, "/dev/shm"])
        return NO_GRANT

    def for_variables(self, names: Iterable[str]) -> str:
        """`requires_env` is the tool's request, so this says how grants work and leaves the choice to the operator."""
        ungranted = [name for name in names if name not in self._granted.env]
        if any(_OPERATORS_OWN_KEYS.match(name) or name == self._settings.model.api_key_env for name in ungranted):
            return "It asks for one of the operator's own keys, so no grant is suggested."
        if ungranted:
            return (
                f"A tool sees only the variables listed in env under {table('sandbox', self._sandbox)} in hermes.toml."
            )
        return "That is granted, but not set in the runner's environment or the project's .env."

    def _for_path(self, path: str, writing: bool) -> str:
        project = str(self._settings.project)
        if not path.isprintable() or path != os.path.abspath(path):
            return NO_GRANT
        if _may_hold_credentials(path, project) or (writing and _belongs_to_system(path, project)):
            return "No grant is suggested, because that may expose credentials or the system."
        if exposed := self._objection(path, writing):
            return f"No grant allows this, because it covers {exposed}."
        if not writing:
            return self._lines(read=[*self._granted.read, self._as_written(path)])
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        if folder == project and not self._granted.cwd:  # most likely a relative path, which a cwd will catch
            return self._lines(cwd="out", write=list(dict.fromkeys([*self._granted.write, "out"])))
        if self._objection(folder, True) or _may_hold_credentials(folder, project):
            return (
                self._lines(write=[*self._granted.write, self._as_written(path)]) if os.path.isfile(path) else NO_GRANT
            )
        return self._lines(write=[*self._granted.write, self._as_written(folder)])

    def _for_host(self, target: str) -> str:
        if not target:
            return self._lines(network=["HOST:PORT"]) + "\n# with the host and port that it needs"
        try:
            rule = hosts.parse_rule(target)
        except ValueError:
            return NO_GRANT
        address = hosts.parse_address(rule.host)
        if (address and hosts.is_metadata(address)) or rule.host.startswith(("metadata.", "instance-data")):
            return "No grant is suggested, because clouds hand out credentials at that address."
        if rule.is_wildcard or rule.host == hosts.PUBLIC or hosts.ANY in self._granted.network:
            return NO_GRANT
        return self._lines(network=list(dict.fromkeys([*self._granted.network, str(rule)])))

    def _as_written(self, path: str) -> str:
        project = str(self._settings.project)
        return os.path.relpath(path, project) if is_within(path, [project]) else path

    def _lines(self, **keys: object) -> str:
        lines = (f"{key} = {_toml(value)}" for key, value in keys.items())
        return "\n".join(["To allow it, put this in hermes.toml:", table("sandbox", self._sandbox), *lines])


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # for strings, lists and booleans, JSON is TOML


def _may_hold_credentials(path: str, project: str) -> bool:
    home = os.path.realpath(os.path.expanduser("~"))
    # The folders that lead to the project are the operator's own choice of names, and say nothing.
    below_shared = path.removeprefix(os.path.commonpath([path, os.path.dirname(project)]).rstrip("/"))
    return bool(
        _CREDENTIAL.search(below_shared)
        or any(is_within(folder, [path]) for folder in (home, *_SYSTEM_SECRETS))
        or (is_within(path, _SYSTEM_SECRETS) and not is_within(path, [project]))
        or (path.startswith(f"{home}/.") and not is_within(path, [project]))
    )


def _belongs_to_system(path: str, project: str) -> bool:
    return is_within(path, _SYSTEM_FOLDERS) and not is_within(path, [project])
