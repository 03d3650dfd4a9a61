"""Says what a sandbox refused, and which lines of hermes.toml would allow it.

The target comes from an untrusted worker. So it is parsed, quoted, and never offered if it looks like a credential.
"""

import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from hermes_runner.config import values
from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.errors import ConfigError, program
from hermes_runner.hints import proxy_hints, toolchains
from hermes_runner.project import reserved_ports, state
from hermes_sandbox.faults import FORBIDDEN_BY_YAMA, MAX_TARGET, OPENING_TERMINAL, RAISING_LIMITS, Action, Denial
from hermes_sandbox.masking import MASK
from hermes_sandbox.network import hosts, ports
from hermes_sandbox.policy import is_within
from hermes_sandbox.protection import rules
from hermes_sandbox.protection.tables import Protection

NO_GRANT = "No grant allows this."

_CREDENTIAL = re.compile(
    r"/\.(ssh|aws|azure|gnupg|kube|docker|netrc|npmrc|pypirc|pgpass|git|hermes|env[^/]*)(/|$)|\.(pem|key|p12|pfx|env|kdbx)$"
    r"|/id_(rsa|dsa|ecdsa|ed25519)|credential|secret|passw|(?<![a-z])(token|api_?key|key|keyring|keychain)s?(?![a-z])",
    re.IGNORECASE,
)
_SYSTEM_SECRETS = ("/proc", "/sys", "/dev", "/run", "/var/run", "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl")
_SYSTEM_FOLDERS = ("/etc", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/boot", "/var/lib", "/var/spool")
_OPERATORS_OWN_KEYS = re.compile(r"(OPENAI|ANTHROPIC|OPENROUTER|GEMINI|GOOGLE|AZURE|AWS|NOUS|SSH|HERMES_MCP)_")
_AMBIENT = re.compile(
    r"(?i)LANG(UAGE)?|LC_\w+|TERM\w*|\w*COLOR\w*|COLUMNS|LINES|SHELL|USER|LOGNAME|PWD|DISPLAY|CI|VIRTUAL_ENV|"
    r"(XDG|PYTHON|PYTEST|CONDA|PYENV|HERMES_RUNNER)\w*|\w+_PROXY|SSL_CERT_\w+|\w+_CA_BUNDLE"
)
_TOKEN = re.compile(r"(?i)(\w+_)?(TOKEN|API_?KEY|KEY|SECRET|PAT)(_\w+)?", re.ASCII)
_WRONG_PASSWORD = re.compile(r"password authentication failed|Access denied for user|\bWRONGPASS\b")
_VERSIONED = re.compile(r"/\.\.[^/]+/.*")  # In a Kubernetes volume, ..data links to the current version.
_LARGEST_BUNDLE = 2**20

# Under /run and the like, only the sockets of known data stores are suggested. Elsewhere, all but the known dangers.
_SYSTEM_SOCKETS = ("/run", "/var/run", "/var/lib", "/var/snap", "/dev", "/etc", "/nix/var")
_DATA_SOCKET = re.compile(r"PGSQL|pgbouncer|mysql|mariadb|redis|valkey|memcache|mongo|clamd", re.IGNORECASE)
_CONTROL_SOCKET = re.compile(
    r"docker|podman|containerd|buildkit|crio|\bcri\b|kubelet|libvirt|lxd|incus|snapd|systemd|dbus|/bus$|agent|/ssh|"
    r"\.ssh|gnupg|gpg|keyring|vault|1password|tmux|screen|X11|wayland|/\.ICE|sssd|tailscale|vscode|nvim|emacs|raylet",
    re.IGNORECASE,
)
_AGENTS = ("SSH_AUTH_SOCK", "DOCKER_HOST", "CONTAINER_HOST", "GPG_AGENT_INFO")


def table(kind: str, name: str) -> str:
    return f"[{kind}.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else _toml(name)}]"


def attempt(denial: Denial) -> str:
    """Completes "The tool tried to"."""
    action, target = denial
    match action:
        case Action.READ | Action.WRITE:
            return f"{action} {target}"
        case Action.NEW_FILE:
            return f"read {target}, a file that is newer than its worker"
        case Action.SECRET:
            return f"use the secrets in {target}"
        case Action.PROTECTED:
            return f"change the protected path {target}"
        case Action.NETWORK:
            return f"connect to {target}"
        case Action.LISTEN:
            return f"listen on {target}"
        case Action.REQUEST:
            return f"send {target}"
        case Action.PLACEHOLDER:
            return f"use the secret {target}"
        case Action.SOCKET:
            return f"connect to the Unix socket {target}"
        case Action.VARIABLE:
            return f"read the variable {target}"
        case Action.SUBPROCESS:
            return f"start a process ({target})" if target else "start a process"
        case Action.SHARED_MEMORY:
            return "use shared memory in /dev/shm, as multiprocessing does"
    return target


class SuggestedGrant(NamedTuple):
    """The narrowest grant that would allow something, or why none is offered."""

    grants: Mapping[str, object]  # keys of the sandbox's section, each with its whole new value
    note: str = ""


_NONE_POSSIBLE = SuggestedGrant({}, NO_GRANT)
_UNWRITABLE_NAME = SuggestedGrant({}, "No grant is suggested, because its name can't be written in hermes.toml.")
MASKED_NAME = SuggestedGrant(
    {}, "No grant is suggested, because its name holds a granted variable's value. Add it by hand."
)
_NOT_ITS_WORKSPACE = SuggestedGrant(
    {}, "That is the workspace of calls with no session. This session has its own, so give a path relative to that."
)
_NEW_FILE = "The next call can read it. Keep files that change in a folder that has no code, such as tools/data/."
_SHARED_WORKSPACE = "All sessions would share that folder. With workspace = true instead, each works in its own."


class GrantHints:
    """Hints for one sandbox."""

    def __init__(
        self, sandbox: str, config: SandboxConfig, settings: Settings, objection: Callable[[str, bool], str | None]
    ) -> None:
        self._sandbox = sandbox
        self._config = config
        self._settings = settings
        self._objection = objection

    @functools.cached_property
    def is_adopted(self) -> bool:
        return os.path.exists(state.usual().adoption(self._settings.project, self._sandbox))

    @property
    def file(self) -> str:
        """Whoever uses an adopted server is in another folder, which may have a hermes.toml of its own."""
        return str(self._settings.file) if self.is_adopted else self._settings.file.name

    def for_denial(self, denial: Denial) -> str:
        offer = self.offer(denial)
        if offer.grants and self.is_adopted:
            learn = f"`{program()} tools learn --sandbox {self._sandbox}`, at a terminal, offers this grant."
            offer = offer._replace(note=f"{offer.note} {learn}")
        return self._as_text(offer)

    def for_module(self, name: str) -> str:
        """Empty unless a module that couldn't be imported is the project's own."""
        offer = self.offer_module(name)
        return self._as_text(offer) if offer else ""

    def for_words(self, words: str) -> str:
        """Empty unless a program's error shows what it lacks, though nothing was seen to be refused."""
        if self._config.secrets and _WRONG_PASSWORD.search(words):
            return self._for_placeholder(" or ".join(self._config.secrets))
        needs = toolchains.needs(words)
        if needs is None:
            return ""
        if not needs.read:
            return needs.note
        read = list(dict.fromkeys([*self._config.read, *needs.read]))
        variables = {**needs.variables, **self._config.set_env}
        grants: dict[str, object] = {"read": read} if read != list(self._config.read) else {}
        if variables != dict(self._config.set_env):
            grants["set_env"] = variables
        return self._as_text(SuggestedGrant(grants, needs.note)) if grants else ""

    def _for_placeholder(self, name: str) -> str:
        where = f"under {table('sandbox', self._sandbox)} in {self.file}"
        return (
            f"The tool has only a placeholder for {name}. That is replaced in the headers and query of HTTP requests, "
            "but not in a path or a body, where a tool could publish the value, nor in another protocol, such as a "
            f"database's. To give the tool the real value, move it from secrets to env {where}, "
            "and its hosts to network."
        )

    def offer_module(self, name: str) -> SuggestedGrant | None:
        for written in (".", "src", "lib"):
            path = self._settings.project / written / name
            is_module = os.path.isfile(path / "__init__.py") or os.path.isfile(f"{path}.py")
            if is_module or (os.path.isdir(path) and any(path.glob("*.py"))):
                advice = f" Add {name}/__init__.py." if written == "." and not is_module else ""
                note = f"{name} is the project's own code.{advice}"
                is_granted = bool(advice) and written in self._config.python_path
                return SuggestedGrant({}, note) if is_granted else self._adding("python_path", written, note)
        return None

    def _as_text(self, offer: SuggestedGrant) -> str:
        if not offer.grants:
            return offer.note
        lines = (f"{key} = {_toml(value)}" for key, value in offer.grants.items())
        opening = f"{offer.note} To allow it, put this in {self.file}:".lstrip()
        return "\n".join([opening, table("sandbox", self._sandbox), *lines])

    def offer(self, denial: Denial) -> SuggestedGrant:
        match denial.action:
            case Action.READ | Action.WRITE:
                return self._for_path(denial.target, denial.action is Action.WRITE)
            case Action.NEW_FILE:
                return SuggestedGrant({}, _NEW_FILE)
            case Action.SECRET:
                return SuggestedGrant({}, "Such files are hidden in every granted folder, so no grant is suggested.")
            case Action.PROTECTED:
                return self._for_protected(denial.target)
            case Action.NETWORK:
                return self._for_host(denial.target)
            case Action.LISTEN:
                return self._for_port(denial.target)
            case Action.REQUEST:
                return self._for_request(denial.target)
            case Action.PLACEHOLDER:
                return SuggestedGrant({}, self._for_placeholder(re.split(" in | over ", denial.target)[0]))
            case Action.SOCKET:
                return self._for_socket(denial.target)
            case Action.VARIABLE:
                return self._for_variable(denial.target)
            case Action.SUBPROCESS:
                return SuggestedGrant({"subprocess": True})
            case Action.SHARED_MEMORY if not self._config.subprocess:
                return SuggestedGrant({"subprocess": True})
            case Action.SHARED_MEMORY:
                warning = "This host allows no private /dev/shm, and that folder is shared with every other program."
                return self._adding("write", "/dev/shm", warning)
            case Action.OTHER if denial == OPENING_TERMINAL and not self._config.subprocess:
                return SuggestedGrant({"subprocess": True})
            case Action.OTHER if denial == RAISING_LIMITS:
                section = table("sandbox", self._sandbox)
                return SuggestedGrant(
                    {},
                    f"Its limits are set by open_files, memory and disk under {section} in {self.file}.",
                )
            case Action.OTHER if denial == FORBIDDEN_BY_YAMA:
                return SuggestedGrant({}, "Set kernel.yama.ptrace_scope to 1, or to 2 with user namespaces allowed.")
        return _NONE_POSSIBLE

    def current(self, key: str) -> Any:
        """A key's value, less what `workspace = true` adds. Written out, that would outlast a change of workspace."""
        section = self._settings.sandboxes.get(self._sandbox, {})
        return section.get(key, ()) if key == "write" and section.get("workspace") else getattr(self._config, key)

    def is_granted(self, variable: str) -> bool:
        return variable in self._config.env or variable in self._config.secrets

    def is_withheld(self, variable: str) -> bool:
        """Whether the runner has it and the sandbox doesn't. Those of every session say nothing about a failure."""
        if self.is_granted(variable) or not re.fullmatch(r"[A-Za-z_]\w*", variable) or _AMBIENT.fullmatch(variable):
            return False
        try:
            return bool(self._settings.variable(variable))
        except ConfigError:  # its line in .env can't be read
            return True

    def for_variables(self, names: Iterable[str]) -> str:
        """`requires_env` is the tool's request, so this says how grants work and leaves the choice to the operator."""
        ungranted = [name for name in names if not self.is_granted(name)]
        if any(map(self._is_operators_own, ungranted)):
            return "It asks for one of the operator's own keys, so no grant is suggested."
        if ungranted:
            where = f"under {table('sandbox', self._sandbox)} in {self.file}"
            return f"{self._secrets_advice(ungranted)}To let it read the value, list that in env {where}."
        if self._config.per_session or self._config.from_session:
            return "That is granted. Give each session its own value with runner.session(id, env=…)."
        return "That is granted, but not set in the runner's environment or the project's .env."

    def _secrets_advice(self, names: Iterable[str]) -> str:
        """A sentence and a space, if any of these looks like a token."""
        listed = [rule for rule in self._config.network if rule not in (hosts.ANY, hosts.PUBLIC)]
        own_hosts = _toml(listed if len(listed) == 1 else ["HOST:443"])
        entries = ", ".join(f"{name} = {own_hosts}" for name in names if _TOKEN.fullmatch(name))
        return (
            entries and f"With secrets = {{ {entries} }} in its section, it can use that over HTTP and never see it. "
        )

    def _is_operators_own(self, variable: str) -> bool:
        return bool(_OPERATORS_OWN_KEYS.match(variable)) or variable == self._settings.model.api_key_env

    def _for_variable(self, name: str) -> SuggestedGrant:
        note = f"It looked for {name}, which is set for the runner but not granted to it."
        if self._is_operators_own(name):
            return SuggestedGrant({}, f"{note} That is one of the operator's own keys, so no grant is suggested.")
        if advice := self._secrets_advice([name]):
            note = f"{note} {advice}The grant below gives it the real value."
        return self._adding("env", name, note)

    def _for_path(self, path: str, writing: bool) -> SuggestedGrant:
        project = str(self._settings.project)
        if not path.isprintable() or path != os.path.abspath(path):
            return _UNWRITABLE_NAME
        rotated = None if writing else self._for_rotated(path)
        if rotated:
            return rotated
        if rules.by_name(path, self._config.hide) >= Protection.SECRET_WITH_TOKEN:
            return SuggestedGrant({}, "No grant is suggested, because that may expose credentials or the system.")
        is_secret = _may_hold_credentials(path, project) and (writing or not _holds_only_certificates(path))
        if is_secret or (writing and _belongs_to_system(path, project)):
            return SuggestedGrant({}, "No grant is suggested, because that may expose credentials or the system.")
        exposed = self._objection(path, writing)
        if exposed:
            return SuggestedGrant({}, f"No grant allows this, because it covers {exposed}.")
        offer = self._for_writing(path) if writing else self._adding("read", self._as_written(_VERSIONED.sub("", path)))
        if not is_within(path, [os.path.realpath(self._settings.path(self._settings.runner.workspace))]):
            return offer
        if self._config.workspace:  # Only a session is refused this, and a grant would open it to them all.
            return _NOT_ITS_WORKSPACE
        return offer._replace(note=_SHARED_WORKSPACE) if offer.grants else offer

    def _for_protected(self, path: str) -> SuggestedGrant:
        if exposed := self._objection(path, True):
            return SuggestedGrant({}, f"No grant allows this, because it covers {exposed}.")
        return SuggestedGrant(
            {},
            "Whatever is put there may later run outside the sandbox, so make that change yourself. "
            "A write grant that names the path itself would open it.",
        )

    def _for_rotated(self, path: str) -> SuggestedGrant | None:
        """A grant follows a link only once. Kubernetes rotates a file by swapping one."""
        for written in self._config.read:
            link = self._settings.path(written)
            folder = os.path.dirname(link.rstrip("/"))
            was_swapped = os.path.realpath(link) == path and os.path.abspath(link) != path
            if was_swapped and not self._objection(os.path.realpath(folder), False):
                note = f"The granted {written} is a link that now leads to another file, so grant its folder."
                return SuggestedGrant(
                    {"read": [self._as_written(folder) if old == written else old for old in self._config.read]}, note
                )
        return None

    def _for_writing(self, path: str) -> SuggestedGrant:
        project = str(self._settings.project)
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        if folder == project and not (self._config.cwd or self._config.inherit_cwd):  # A cwd will catch this path.
            return SuggestedGrant({"cwd": "out", **self._adding("write", "out").grants})
        if not self._objection(folder, True) and not _may_hold_credentials(folder, project):
            return self._adding("write", self._as_written(folder))
        if os.path.isfile(path):
            return self._adding("write", self._as_written(path))
        return SuggestedGrant({}, f"No grant is suggested, because making that needs the whole of {folder}.")

    def _for_host(self, target: str) -> SuggestedGrant:
        try:
            rule = hosts.parse_rule(target)
        except ValueError:
            return _UNWRITABLE_NAME
        address = hosts.parse_address(rule.host)
        if (address and hosts.is_metadata(address)) or rule.host.startswith(("metadata.", "instance-data")):
            return SuggestedGrant({}, "No grant is suggested, because clouds hand out credentials at that address.")
        if rule.is_wildcard or rule.host == hosts.PUBLIC or hosts.ANY in self._config.network:
            return _UNWRITABLE_NAME
        if proxy_hints.is_proxy(rule, self._settings):
            advice = f"Set proxy under [runner] in {self.file}, and give the tool no proxy variables."
            return SuggestedGrant(
                {}, f"No grant is suggested, because that is a proxy, which leads to any host. {advice}"
            )
        return self._adding("network", str(rule))

    def _for_port(self, target: str) -> SuggestedGrant:
        host, _, digits = target.rpartition(":")
        if not re.fullmatch("[0-9]{1,5}", digits) or (port := int(digits)) > 65535:
            return _NONE_POSSIBLE
        if not ports.is_loopback(host.strip("[]")):
            return SuggestedGrant({}, f"{NO_GRANT} A sandbox can listen only on loopback, such as 127.0.0.1.")
        for rule in map(hosts.parse_rule, reserved_ports.of(self._settings)):
            # Only the keeper looks up a name. If the port is granted, that is why it refused.
            is_granted = port in self._config.listen or ports.ANY in self._config.listen
            if rule.covers_port(port) and (is_granted or ports.is_loopback(rule.host)):
                advice = "Use another port." if rule.port else "Give that host its port in secrets."
                return SuggestedGrant({}, f"{NO_GRANT} A grant or the runner uses {rule}. {advice}")
        if ports.ANY in self._config.listen:
            return _NONE_POSSIBLE
        return SuggestedGrant({"listen": list(dict.fromkeys([*self._config.listen, port]))})

    def _for_request(self, target: str) -> SuggestedGrant:
        from hermes_sandbox.network import http_rules

        try:
            rule = http_rules.parse_rule(target)
        except ValueError:
            return _NONE_POSSIBLE
        if "*" in target or str(rule) != target or len(target) >= MAX_TARGET:  # the rule would allow something else
            return _UNWRITABLE_NAME
        for_host = self._for_host(str(rule.host_rule))  # The rule would grant the host too.
        return self._adding("http", target) if for_host.grants or for_host is _UNWRITABLE_NAME else for_host

    def _for_socket(self, path: str) -> SuggestedGrant:
        if not path.isprintable() or path != os.path.abspath(path):
            return _UNWRITABLE_NAME
        project = str(self._settings.project)
        own_part = path.removeprefix(os.path.commonpath([path, os.path.dirname(project)]).rstrip("/"))
        agents = [os.path.realpath(os.environ[name].removeprefix("unix://")) for name in _AGENTS if name in os.environ]
        is_systems = is_within(path, _SYSTEM_SOCKETS) and not _DATA_SOCKET.search(path)
        if is_systems or _CONTROL_SOCKET.search(own_part) or path in agents or self._objection(path, False):
            return SuggestedGrant(
                {}, "No grant is suggested, because that socket may give control of the machine or its keys."
            )
        return self._adding("sockets", self._as_written(path))

    def _as_written(self, path: str) -> str:
        project = str(self._settings.project)
        return os.path.relpath(path, project) if is_within(path, [project]) else path

    def _adding(self, key: str, value: str, note: str = "") -> SuggestedGrant:
        if key in ("read", "write", "sockets"):
            try:
                values.path(value)
            except ValueError:  # hermes.toml would then be refused
                return MASKED_NAME if MASK in value else _UNWRITABLE_NAME
        return SuggestedGrant({key: list(dict.fromkeys([*self.current(key), value]))}, note)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{name} = {_toml(each)}' for name, each in value.items())} }}"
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


def _holds_only_certificates(path: str) -> bool:
    """A certificate authority's file is public, though it is named as a private key's is."""
    if not path.endswith((".pem", ".crt", ".cer")) or not os.path.isfile(path):
        return False
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            text = file.read(_LARGEST_BUNDLE) or b""
    except OSError:
        return False
    return len(text) < _LARGEST_BUNDLE and 0 < text.count(b"-----BEGIN CERTIFICATE-----") == text.count(b"-----BEGIN ")


def _belongs_to_system(path: str, project: str) -> bool:
    return is_within(path, _SYSTEM_FOLDERS) and not is_within(path, [project])
