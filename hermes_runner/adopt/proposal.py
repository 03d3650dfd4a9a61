"""Translates one client's entry into a sandbox. It looks at files, but runs and changes nothing.

The entry may come from a cloned repository, and any of its values may be a token.
"""

import configparser
import contextlib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hermes_runner.adopt import allowances, arguments, paths, profiles, variables
from hermes_runner.adopt.arguments import UnadoptableError
from hermes_runner.adopt.draft import Draft
from hermes_runner.adopt.entry import Entry, Value
from hermes_runner.adopt.profiles import Profile
from hermes_runner.config import values
from hermes_sandbox.network import hosts
from hermes_sandbox.policy import Limits

_CHOOSES_CODE = re.compile(r"NODE_OPTIONS|NODE_PATH|GIT_PYTHON_GIT_EXECUTABLE|GIT_CONFIG\w*|GIT_EXEC_PATH")
_ORDER = (
    "command",
    "cwd",
    "inherit_cwd",
    "workspace",
    "write",
    "read",
    "python_path",
    "network",
    "secrets",
    "env",
    "set_env",
)


@dataclass(frozen=True)
class Skip:
    reason: str  # It is one or two sentences.


@dataclass(frozen=True)
class Proposal:
    section: dict[str, Any]  # This goes under [sandbox.NAME].
    # These are added to the entry's env. Each was an argument, so it is as written, with the client's placeholders.
    variables: Mapping[str, Value] = field(default_factory=dict)
    workspace: str = ""  # If set, `serve` needs --workspace with this, which is "." or the client's placeholder.
    subfolder: str = ""  # If set, only this part of that folder is its workspace.
    asks_for_network: bool = False  # Nothing says whether it needs the public network.
    profile: str = ""
    notes: tuple[str, ...] = ()  # These say what wasn't granted, and what else the user should know.
    files: Mapping[Path, bytes] = field(default_factory=dict, repr=False)  # `make_files` writes these.

    @property
    def lines(self) -> list[str]:
        """All that it grants."""
        return allowances.lines(self.section, self.subfolder)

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
        return _translate(arguments.on_own_path(arguments.without_uv_run(entry)))
    except UnadoptableError as error:
        return Skip(allowances.visible(str(error)))
    except OSError as error:
        return Skip(f"A file that it needs can't be read: {error.strerror}.")


def _translate(entry: Entry) -> Proposal:
    """Raises UnadoptableError."""
    command, own = arguments.parse(entry), variables.of_entry(entry)
    profile = None if any(_CHOOSES_CODE.fullmatch(given.name) for given in own) else _find_profile(entry, command)
    draft = Draft(entry, command, own, profile)
    paths.place_code(draft)
    for given in draft.given:
        paths.grant_path(draft, given)
    paths.separate_data_from_code(draft)
    moved = variables.move_arguments(draft)
    variables.grant_with_hosts(draft, moved)
    if profile:
        _apply(draft, profile)
    subfolder = paths.place_in_project(draft)
    _extend_timeouts(draft)
    paths.note_dotenv(draft)
    variables.note_placeholders(draft)
    return Proposal(
        _ordered({**draft.section, "command": draft.words}),
        {name: given.value for name, given in moved.items()},
        draft.workspace,
        subfolder,
        asks_for_network=draft.asks_for_network,
        profile=profile.name if profile else "",
        notes=tuple(map(allowances.visible, dict.fromkeys(draft.notes))),
        files=draft.files,
    )


def _find_profile(entry: Entry, command: arguments.Command) -> Profile | None:
    if command.package:
        return profiles.of_package(command.package, command.words[: command.own])
    is_chosen_by_file = entry.is_shared and "/" in command.words[0]
    return None if is_chosen_by_file else profiles.of_program(os.path.basename(command.words[0]))


def _apply(draft: Draft, profile: Profile) -> None:
    for name in profile.unconfinable:
        if draft.command.has(name) or draft.named([name]):
            raise UnadoptableError(f"With {name}, it wouldn't work in a sandbox. Remove that, and adopt again.")
    if profile.needs_folder and profile.folders and not draft.named(profile.folders):
        paths.use_workspace(draft, ".")
    data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "hermes-runner", profile.name).expanduser()
    for key, value in _filled(profile.section, draft.spelt(str(data))).items():
        if isinstance(value, list):
            draft.add(key, value)
        elif key == "set_env":
            draft.set({name: text for name, text in value.items() if not draft.named([name])})
        elif key != "cwd" or not draft.workspace:
            draft.section[key] = value
    # Some of a server's options and variables make it run other code, which mustn't get the network unasked.
    is_steered = draft.entry.is_shared and not all(variables.is_setting(draft, each) for each in draft.given)
    if is_steered and hosts.PUBLIC in draft.section["network"]:
        draft.section["network"].remove(hosts.PUBLIC)
        draft.asks_for_network = True
    draft.add("read", (path for path in profile.if_there if os.path.exists(os.path.expanduser(path))))
    draft.files |= {data / name: text.encode() for name, text in profile.files.items()}
    if profile.git_identity:
        draft.files[data / profile.git_identity] = _git_identity().encode()
    if profile.store:
        _keep_store(draft, profile, profile.store, data)
    elif profile.databases and not draft.named(profile.databases):
        raise UnadoptableError(f"Its data would be wherever it starts. Give it {profile.databases[0]}.")
    if draft.command.package and len(draft.command.package.packages) == 1:
        start = 1 if os.path.basename(draft.words[0]) == "uvx" else len(["uv", "tool", "run"])
        draft.words[start:start] = [word for each in profile.constraints for word in ("--with", each)]
    draft.notes += filter(None, [profile.note])


def _extend_timeouts(draft: Draft) -> None:
    """The client applies a shorter time by itself. A call may compute for all of its time."""
    given = draft.entry.timeouts
    for limit, source in (("timeout", "timeout"), ("cpu", "timeout"), ("load_timeout", "load_timeout")):
        if given.get(source, 0) > values.duration(draft.section.get(limit, getattr(Limits(), limit))):
            draft.section[limit] = f"{math.ceil(given[source])}s"


def _keep_store(draft: Draft, profile: Profile, store: profiles.Store, data: Path) -> None:
    """The server goes on with a copy of what it has saved in its package, in npx's cache."""
    if given := draft.named([store.variable]):
        if not (given[0].value.resolved or "/").startswith(("/", "~")):
            raise UnadoptableError(f"Its {store.variable} starts from its own package. Write all of it, from /.")
        return
    file = data / os.path.basename(store.in_package[0])
    draft.add("write", [str(data)])
    draft.set({store.variable: str(file)})
    cache = Path(os.environ.get("npm_config_cache") or "~/.npm").expanduser()  # noqa: SIM112 - npm spells it so.
    saved = [path for name in store.in_package for path in cache.glob(f"_npx/*/node_modules/{profile.npm}/{name}")]
    if saved and not file.exists():
        latest = max(saved, key=os.path.getmtime)
        draft.files[file] = latest.read_bytes()
        draft.notes.append(f"It starts with a copy of what it saved in {latest}.")


def _git_identity() -> str:
    """The rest of the user's settings can hold tokens, and name programs."""
    parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
    for file in (f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/config", "~/.gitconfig"):
        with contextlib.suppress(OSError, UnicodeError, configparser.Error):
            parser.read_file(map(str.strip, Path(file).expanduser().read_text("utf-8-sig").splitlines()))
    known = {key: parser.get("user", key, fallback=None) for key in ("name", "email")}
    return "[user]\n" + "".join(f"{key} = {value}\n" for key, value in known.items() if value)


def _filled(value: Any, data: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _filled(each, data) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, data) for each in value]
    return value.replace("{data}", data) if isinstance(value, str) else value


def _ordered(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: section[key] for key in dict.fromkeys([*_ORDER, *section]) if section.get(key)}
