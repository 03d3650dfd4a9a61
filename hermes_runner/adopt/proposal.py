"""Translates one client's entry into a sandbox. It looks at files, but runs and changes nothing.

The entry may come from a cloned repository, and any of its values may be a token.
"""

import configparser
import contextlib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hermes_runner.adopt import allowances, arguments, profiles, targets
from hermes_runner.adopt.arguments import Given, UnadoptableError
from hermes_runner.adopt.entry import Entry, Value
from hermes_runner.adopt.profiles import Profile
from hermes_runner.adopt.targets import Host
from hermes_runner.authoring.learning import tokens
from hermes_runner.config import values
from hermes_runner.config.settings import Settings
from hermes_runner.project import egress
from hermes_runner.project.command import program_files
from hermes_runner.protocol import expansion
from hermes_sandbox.network import hosts
from hermes_sandbox.policy import is_within
from hermes_sandbox.system import system_paths

# The client gives the entry's variables to the runner, which is not confined.
_STEERS_RUNNER = re.compile(
    r"(LD|DYLD|HERMES|XDG|OPENSSL|SSL_CERT|GLIBC|MALLOC|COVERAGE|_HERMES\w*|__PYVENV)_\w+|SSLKEYLOGFILE|"
    r"PYTHON(?!(IOENCODING|UNBUFFERED|UTF8|DONTWRITEBYTECODE)$)\w+|HOME|PATH|TMPDIR|TE?MP|GCONV_PATH|LOCPATH|NLSPATH|"
    r"BASH_ENV|RES_OPTIONS|HOSTALIASES|LOCALDOMAIN|RESOLV_HOST_CONF"
)
_CHOOSES_REGISTRY = re.compile(r"(?i)npm_config_(\w*registry|\w*config)|(UV|PIP)_\w*(INDEX|FIND_LINKS|CONFIG_FILE)\w*")
_CHOOSES_CODE = re.compile(r"NODE_OPTIONS|NODE_PATH|GIT_PYTHON_GIT_EXECUTABLE|GIT_CONFIG\w*|GIT_EXEC_PATH")
_CHANGES_TLS = re.compile(r"(?i)proxy|ssl|tls|cert|[_-]ca[_-]")  # The gateway wouldn't do as these say.
_NAMES_PATH = re.compile(r"(?i)dir|path|root|file|folder|repo|workspace|vault|db$")
_NAMES_HOST = re.compile(r"(?i)host(name)?$")
_DATABASE = re.compile(r"\.(db|sqlite3?|duckdb)$")
_CURRENT_PROJECT = re.compile(r"\$\{(workspaceFolder|(env:)?PWD|CLAUDE_PROJECT_DIR(:-\.)?)\}(?=/|$)")
_UNKNOWN_TOKEN = "x" * 32  # It stands for a value that only the client has.
_ORDER = ("command", "cwd", "workspace", "write", "read", "python_path", "network", "secrets", "env", "set_env")


@dataclass(frozen=True)
class Skip:
    reason: str  # It is one or two sentences.


@dataclass(frozen=True)
class Proposal:
    section: dict[str, Any]  # This goes under [sandbox.NAME].
    # These are added to the entry's env. Each was an argument, so it is as written, with the client's placeholders.
    variables: Mapping[str, Value] = field(default_factory=dict)
    workspace: str = ""  # If set, `serve` needs --workspace with this, which is "." or the client's placeholder.
    asks_for_network: bool = False  # Nothing says whether it needs the public network.
    profile: str = ""
    notes: tuple[str, ...] = ()  # These say what wasn't granted, and what else the user should know.
    files: Mapping[Path, bytes] = field(default_factory=dict, repr=False)  # `make_files` writes these.

    @property
    def lines(self) -> list[str]:
        """All that it grants."""
        return allowances.lines(self.section)

    def with_public_network(self) -> "Proposal":
        network = [*self.section.get("network", ()), hosts.PUBLIC]
        return replace(self, section=_ordered({**self.section, "network": network}), asks_for_network=False)

    def make_files(self) -> None:
        """Call this before the sandbox first starts. A file that is there already is kept. Raises OSError."""
        for path, data in self.files.items():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if not os.path.lexists(path):
                with open(path, "xb") as file:
                    file.write(data)


def propose(entry: Entry) -> Proposal | Skip:
    try:
        return _Translation(entry).proposal()
    except UnadoptableError as error:
        return Skip(allowances.visible(str(error)))
    except OSError as error:
        return Skip(f"A file that it needs can't be read: {error.strerror}.")


class _Translation:
    """Each method may raise UnadoptableError."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry = arguments.without_uv_run(entry)
        self._command = command = arguments.parse(entry)
        self._variables = _variables(entry)
        self._given = [*command.arguments, *self._variables]
        self._start = entry.cwd or entry.folder  # It is None where that depends on the project that is open.
        self._profile = self._find_profile()
        self._words = list(map(expansion.literal, command.words))
        self._section: dict[str, Any] = {}
        self._code: list[str] = []  # These are its program and script, where it names them by path.
        self._paths: set[int] = set()  # These arguments are paths, and so no tokens.
        self._workspace = ""
        self._asks_for_network = self._profile is None
        self._notes: list[str] = []
        self._files: dict[Path, bytes] = {}

    def proposal(self) -> Proposal:
        self._place_code()
        for given in self._given:
            self._grant_path(given)
        moved = self._move_arguments()
        self._grant_network_and_variables(moved)
        if self._profile:
            self._apply(self._profile)
        self._note_placeholders()
        return Proposal(
            _ordered({**self._section, "command": self._words}),
            {name: given.value for name, given in moved.items()},
            self._workspace,
            asks_for_network=self._asks_for_network,
            profile=self._profile.name if self._profile else "",
            notes=tuple(map(allowances.visible, dict.fromkeys(self._notes))),
            files=self._files,
        )

    def _add(self, key: str, entries: Iterable[str]) -> None:
        self._section[key] = list(dict.fromkeys([*self._section.get(key, ()), *entries]))

    def _set(self, variables: Mapping[str, str]) -> None:
        self._section["set_env"] = {**self._section.get("set_env", {}), **variables}

    def _named(self, names: Collection[str]) -> list[Given]:
        return [given for given in self._given if given.name in names]

    # Its code

    def _find_profile(self) -> Profile | None:
        command = self._command
        if any(_CHOOSES_CODE.fullmatch(given.name) for given in self._variables):
            return None
        if command.package:
            return profiles.of_package(command.package, command.words[: command.own])
        is_chosen_by_file = self._entry.is_shared and "/" in command.words[0]
        return None if is_chosen_by_file else profiles.of_program(os.path.basename(command.words[0]))

    def _place_code(self) -> None:
        """A sandbox can read its program and script with no grant, so they are judged as grants are."""
        command = self._command
        places = [0] if "/" in command.words[0] and not command.package else []
        for place in (*places, *filter(None, [command.script])):
            path = self._absolute(command.words[place])
            if path is None:
                raise UnadoptableError("Its code's path depends on where it is started. Write all of it, from /.")
            if not os.path.isfile(path):
                raise UnadoptableError("Its program or script isn't there.")
            if targets.is_protected(real := os.path.realpath(path)):
                raise UnadoptableError(f"Its code would be {real}, which is protected.")
            self._words[place] = expansion.literal(path)
            self._code.append(real)
            if place:
                self._admit_script(real)
        if not (command.package or command.script) and (root := self._python_root()) and not self._objection(root):
            self._add("python_path", [root])
            self._code.append(root)
        # npx takes packages and registries from the folder that it starts in. A profile is for the published package.
        if self._start and not self._profile:
            self._section["cwd"] = self._spelt(str(self._start))

    def _admit_script(self, script: str) -> None:
        if self._entry.is_shared and (reason := self._objection(script)):
            raise UnadoptableError(f"Its code would be {script}, which isn't granted, since {reason}.")
        if script.endswith(".py") and not self._objection(folder := os.path.dirname(script)):
            self._add("python_path", [folder])
        elif program_files.is_javascript(self._words[0]):
            package = next((each for each in Path(script).parents if (each / "package.json").is_file()), script)
            self._notes.append(f"It can read its own code, in {package}, and the node_modules above that.")

    def _python_root(self) -> str | None:
        """Where its modules are, if it is a project's own program or is started with -m."""
        words = self._command.words
        folder, in_environment, _ = self._words[0].rpartition("/.venv/bin/")
        if in_environment and os.path.isfile(f"{folder}/pyproject.toml"):
            return os.path.realpath(f"{folder}/src" if os.path.isdir(f"{folder}/src") else folder)
        module = words[2].partition(".")[0] if words[1:2] == ("-m",) and words[2:] else ""
        if module and self._start and any((self._start / name).exists() for name in (module, f"{module}.py")):
            return os.path.realpath(self._start)
        return None

    def _spelt(self, path: str) -> str:
        try:
            return values.path(path)
        except ValueError:
            raise UnadoptableError(f"hermes.toml can't spell the path {path}.") from None

    # Its paths

    def _absolute(self, text: str) -> str | None:
        path = os.path.join(self._start or "", os.path.expanduser(text))
        return path if os.path.isabs(path) and "\0" not in path else None

    def _objection(self, path: str) -> str:
        is_own = self._entry.folder and is_within(path, [os.path.realpath(self._entry.folder)])
        return targets.objection(path, self._entry.is_shared and not is_own)

    def _grant_path(self, given: Given) -> None:
        profile = self._profile
        is_folder, is_database = (given.name in getattr(profile, key, ()) for key in ("folders", "databases"))
        if project := _CURRENT_PROJECT.match(given.value.written):
            if is_folder or is_database or not profile:
                self._use_workspace(project[0] if project[1] == "workspaceFolder" else ".")
            return
        text = targets.path_in_url(given.value.resolved or "") or given.value.resolved
        if not text or not (is_folder or is_database or self._is_path(given, text)):
            return
        path = self._absolute(text)
        is_start = path and not os.path.isabs(os.path.expanduser(text)) and Path(path) == self._start
        if path is None or (is_start and is_folder):
            if ".." in Path(text).parts or (profile and not (is_folder or is_database)):
                self._withhold(f"the path in {_called(given)}", "it depends on the open project", is_folder)
                return
            self._use_workspace(".")
        else:
            is_database = is_database or (not profile and bool(_DATABASE.search(path)))
            real = os.path.realpath(path)
            is_program = profile is not None and given.name in profile.programs
            self._grant(os.path.dirname(real) if is_program else real, is_folder, is_database)
        self._keep_meaning(given, text, None if is_start else path)

    def _is_path(self, given: Given, text: str) -> bool:
        if re.search(r"[\0\n]|://", text):
            return False
        is_named = bool(_NAMES_PATH.search(given.name))
        is_explicit = text in (".", "..", "~") or text.startswith(("/", "./", "../", "~/"))
        path = self._absolute(text)
        if path is None:
            return is_explicit and not given.has_secret_name
        if os.path.exists(path):
            return is_explicit or is_named or "/" in text or os.path.isfile(path)
        is_new = bool(_DATABASE.search(text)) or (is_named and "/" in text)
        has_folder = os.path.isdir(folder := os.path.dirname(os.path.normpath(path))) and folder != "/"
        return is_new and has_folder and not given.has_secret_name and not self._profile

    def _grant(self, path: str, is_folder: bool, is_database: bool) -> None:
        if not (is_folder or is_database) and is_within(path, system_paths.readable()):
            return
        is_new_file = not os.path.exists(path) and not is_folder and "." in os.path.basename(path)[1:]
        granted = os.path.dirname(path) if is_database or is_new_file else path
        if reason := self._objection(granted) or self._objection(path):
            shown = granted if granted == path else f"{granted}, the folder of {os.path.basename(path)}"
            self._withhold(shown, reason, is_needed=is_folder or is_database)
            return
        changes = is_folder or is_database or not (self._profile or os.path.isfile(granted))
        is_read_only = any(map(self._command.has, ("--read-only", "--readonly"))) and not is_database
        holds_code = any(is_within(code, [granted]) for code in self._code)
        self._add("write" if changes and not is_read_only and not holds_code else "read", [granted])
        folder = self._entry.folder
        if self._entry.is_shared and folder and not is_within(granted, [os.path.realpath(folder)]):
            self._notes.append(f"The project's file names {granted}, which is outside that project.")

    def _withhold(self, what: str, reason: str, is_needed: bool) -> None:
        if is_needed:
            raise UnadoptableError(
                f"It needs {what}, which isn't granted, since {reason}. Give it a folder of its own."
            )
        self._notes.append(f"It isn't granted {what}, since {reason}.")

    def _use_workspace(self, written: str) -> None:
        if not self._start and not self._entry.starts_in_project:
            raise UnadoptableError("It works on the current folder, and this client has none. Name one in its args.")
        start = os.path.realpath(self._start) if self._start else None
        if start and (reason := self._objection(start)):
            self._withhold(start, reason, is_needed=True)
        elif start and not self._profile:  # It starts there anyway, and its code may be there too.
            self._grant(start, is_folder=True, is_database=False)
        else:
            self._section["workspace"], self._workspace = True, self._workspace or written
            self._notes += [f"The client starts it in {start}."] if start else []

    def _keep_meaning(self, given: Given, text: str, path: str | None) -> None:
        """A sandbox has another home, and with a profile it starts in another folder."""
        is_whole = given.value.written == text
        if is_whole and given.place:
            self._paths.add(given.place)
        if not (is_whole and path and (text.startswith("~") or (self._profile and path != text))):
            return
        if given.place:
            self._words[given.place] = given.lead + expansion.literal(path)
        else:
            self._set({given.name: expansion.literal(path)})

    # Its hosts and variables

    def _move_arguments(self) -> dict[str, Given]:
        """An argument that may be a token, or that the client fills in, goes to a variable."""
        moved: dict[str, Given] = {}
        taken = {*self._entry.env, *self._entry.passed}
        for given in self._command.arguments:
            if given.place and not given.is_plain and given.place not in self._paths:
                name = "MCP_ARG_" + (re.sub(r"\W+", "_", given.name).strip("_").upper() or str(given.place))
                while name in taken or name in moved:
                    name += "_"
                moved[name] = given
                self._words[given.place] = f"{given.lead}${{{name}}}"
        return moved

    def _hosts(self, given: Given) -> list[Host]:
        text = given.value.resolved or ""
        if "://" in text or not _NAMES_HOST.search(given.name):
            return targets.hosts_in_url(text)
        port = self._named([_NAMES_HOST.sub("PORT" if given.name.isupper() else "port", given.name)])
        return targets.named_host(given.name, text, port[0].value.resolved if port else None)

    def _grant_network_and_variables(self, moved: Mapping[str, Given]) -> None:
        fixed = self._section.get("set_env", {})
        variables = {**{given.name: given for given in self._variables if given.name not in fixed}, **moved}
        reached = [host for given in self._given for host in self._hosts(given)]
        secrets: dict[str, list[str]] = {}
        for api in self._profile.apis if self._profile else ():
            own = [host for given in self._named(api.url) for host in self._hosts(given)]
            listed = [*own, *(Host(rule, True) for rule in api.hosts_beside([host.rule for host in own]))]
            reached += listed
            names = [name for name, given in variables.items() if given.name in api.tokens]
            if api.tokens and api.hosts and not names and not self._entry.is_shared and not self._named(api.url):
                names = [api.tokens[0]]  # Some clients pass on all of their own variables.
            if listed and all(host.takes_secrets for host in listed):
                secrets |= {name: list(dict.fromkeys(host.rule for host in listed)) for name in names}
        known = {name: given.value.resolved or _UNKNOWN_TOKEN for name, given in variables.items()}
        if not self._profile and all(host.takes_secrets for host in reached):
            rules, settings = dict.fromkeys(host.rule for host in reached), Settings(Path(), Path(), supplied=known)
            secrets = {name: list(own) for name, own in tokens.hosts_of(variables, rules, settings).items()}
        if any(_CHANGES_TLS.search(given.name) for given in self._given):
            secrets = {}
        secrets = {name: own for name, own in secrets.items() if not egress.objection(known.get(name, _UNKNOWN_TOKEN))}
        implied = {rule for own in secrets.values() for rule in own}
        self._add("network", (host.rule for host in reached if host.rule not in implied))
        self._add("env", (name for name in variables if name not in secrets))
        self._section["secrets"] = secrets

    def _note_placeholders(self) -> None:
        given = [each for each in self._given if not _CURRENT_PROJECT.match(each.value.written)]
        if names := dict.fromkeys(name for each in given for name in arguments.placeholders(each.value)):
            self._notes.append(f"The client fills in {', '.join(f'${{{name}}}' for name in names)}.")
        if unknown := [each for each in given if each.value.resolved is None and not each.has_secret_name]:
            called = ", ".join(map(_called, unknown))
            self._notes.append(f"Only the client knows {called}, so no path or host there is granted.")

    # Its profile

    def _apply(self, profile: Profile) -> None:
        for name in profile.unconfinable:
            if self._command.has(name) or self._named([name]):
                raise UnadoptableError(f"With {name}, it wouldn't work in a sandbox. Remove that, and adopt again.")
        if profile.needs_folder and profile.folders and not self._named(profile.folders):
            self._use_workspace(".")
        data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "hermes-runner", profile.name).expanduser()
        for key, value in _filled(profile.section, self._spelt(str(data))).items():
            if isinstance(value, list):
                self._add(key, value)
            elif key == "set_env":
                self._set({name: text for name, text in value.items() if not self._named([name])})
            elif key != "cwd" or not self._workspace:
                self._section[key] = value
        # Some of a server's options and variables make it run other code, which mustn't get the network unasked.
        is_steered = self._entry.is_shared and (
            self._paths or not all(each.place and each.is_plain for each in self._given)
        )
        if is_steered and hosts.PUBLIC in self._section["network"]:
            self._section["network"].remove(hosts.PUBLIC)
            self._asks_for_network = True
        self._add("read", (path for path in profile.if_there if os.path.exists(os.path.expanduser(path))))
        self._files |= {data / name: text.encode() for name, text in profile.files.items()}
        if profile.git_identity:
            self._files[data / profile.git_identity] = _git_identity().encode()
        if profile.store:
            self._keep_store(profile, profile.store, data)
        elif profile.databases and not self._named(profile.databases):
            raise UnadoptableError(f"Its data would be wherever it starts. Give it {profile.databases[0]}.")
        if self._command.package and len(self._command.package.packages) == 1:
            start = 1 if os.path.basename(self._words[0]) == "uvx" else len(["uv", "tool", "run"])
            self._words[start:start] = [word for each in profile.constraints for word in ("--with", each)]
        self._notes += filter(None, [profile.note])

    def _keep_store(self, profile: Profile, store: profiles.Store, data: Path) -> None:
        """The server goes on with a copy of what it has saved in its package, in npx's cache."""
        if given := self._named([store.variable]):
            if not (given[0].value.resolved or "/").startswith(("/", "~")):
                raise UnadoptableError(f"Its {store.variable} starts from its own package. Write all of it, from /.")
            return
        file = data / os.path.basename(store.in_package[0])
        self._add("write", [str(data)])
        self._set({store.variable: str(file)})
        cache = Path(os.environ.get("npm_config_cache") or "~/.npm").expanduser()  # noqa: SIM112 - npm spells it so.
        saved = [path for name in store.in_package for path in cache.glob(f"_npx/*/node_modules/{profile.npm}/{name}")]
        if saved and not file.exists():
            latest = max(saved, key=os.path.getmtime)
            self._files[file] = latest.read_bytes()
            self._notes.append(f"It starts with a copy of what it saved in {latest}.")


def _variables(entry: Entry) -> list[Given]:
    """The variables that the server is to get."""
    passed = {name: Value(value or "", value) for name, value in entry.passed.items()}
    kept = []
    for name, value in {**passed, **entry.env}.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UnadoptableError("The name of one of its variables isn't made of letters, digits and _.")
        if _CHOOSES_REGISTRY.fullmatch(name):
            raise UnadoptableError(f"Its {name} may name another registry, and the usual one's package isn't the same.")
        if not _STEERS_RUNNER.fullmatch(name):
            kept.append(Given(name, arguments.settled(value)))
        elif (value.resolved is None or value.resolved != os.environ.get(name)) and (name != "PATH" or entry.is_shared):
            raise UnadoptableError(
                f"Its {name} would reach the runner too, outside the sandbox. Remove it, and adopt again."
            )
    return kept


def _git_identity() -> str:
    """The rest of the user's settings can hold tokens, and name programs."""
    parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
    for file in (f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/config", "~/.gitconfig"):
        with contextlib.suppress(OSError, UnicodeError, configparser.Error):
            parser.read_file(map(str.strip, Path(file).expanduser().read_text("utf-8-sig").splitlines()))
    known = {key: parser.get("user", key, fallback=None) for key in ("name", "email")}
    return "[user]\n" + "".join(f"{key} = {value}\n" for key, value in known.items() if value)


def _called(given: Given) -> str:
    return f"argument {given.place}" if given.name == arguments.POSITIONAL else given.name


def _filled(value: Any, data: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _filled(each, data) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, data) for each in value]
    return value.replace("{data}", data) if isinstance(value, str) else value


def _ordered(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: section[key] for key in dict.fromkeys([*_ORDER, *section]) if section.get(key)}
