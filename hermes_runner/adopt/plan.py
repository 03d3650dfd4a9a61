"""All that adopting one server would change: its sandbox, and its entry in the client's file."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hermes_runner.adopt import arguments, targets
from hermes_runner.adopt.arguments import Given
from hermes_runner.adopt.clients import LeftAloneError, Server
from hermes_runner.adopt.entry import Entry, Value
from hermes_runner.adopt.proposal import Proposal, Skip, propose
from hermes_runner.authoring.locking import OPEN_PROJECT, Start
from hermes_runner.installation import own_command
from hermes_runner.project import state
from hermes_runner.project.command import installers
from hermes_runner.project.command.installers import CommandError, Installer
from hermes_runner.project.command.node_project import NodeProject

# The client gives the entry's variables to the runner, which isn't confined. `propose` refuses the others of the kind.
_WOULD_STEER_RUNNER = re.compile(
    r"(LD|HERMES)_(?!HOME$)\w+|PYTHON(?!(IOENCODING|UNBUFFERED|UTF8|DONTWRITEBYTECODE)$)\w+", re.ASCII
)
_DATA_PLACES = ("~/.", "~/.config/", "~/.local/share/")
STAND_IN = "unknown-until-the-client-starts-it"
_REGISTRY = re.compile(r"\s*(@[\w.-]+:)?registry\s*=\s*https?://(?P<host>[\w.:-]+)(/[^$]*)?\s*")
_HARMLESS_TO_NPM = re.compile(r"\s*(tag|before|min-release-age|legacy-peer-deps|always-auth)\s*=[^$]*")


@dataclass(frozen=True)
class Plan:
    server: Server
    entry: Entry
    proposal: Proposal
    project: Path
    renamed: Mapping[str, str]  # `entry` has these variables under their new names.
    notes: tuple[str, ...]

    @property
    def section(self) -> dict[str, Any]:
        section, env_file = self.proposal.section, self.entry.env_file
        if not (env_file and section.keys() & {"write", "workspace"}):
            return section
        # The client gives the runner whatever that file sets, so a server that could change it could leave its sandbox.
        names = (re.sub(r"[^\w.-]", "?", path.name) for path in (env_file, env_file.resolve()))
        return {**section, "hide": list(dict.fromkeys(names))}

    @property
    def lines(self) -> list[str]:
        unpinned = (
            []
            if self.can_be_pinned
            else ["Its tools aren't pinned, since they may depend on what the client fills in."]
        )
        return [*self.proposal.lines, *self.proposal.notes, *unpinned, *self.notes]

    def with_public_network(self) -> "Plan":
        return replace(self, proposal=self.proposal.with_public_network())

    # The client's entry

    @property
    def command(self) -> list[str]:
        words = [*own_command(), "serve", "--project", str(self.project), "--toolset", self.entry.sandbox]
        if self.proposal.workspace:
            words += ["--workspace", self.proposal.workspace]
        if self.proposal.subfolder:
            words += ["--subfolder", self.proposal.subfolder]
        return [*words, *self.server.file.client.options]

    @property
    def added(self) -> dict[str, str]:
        variables = {name: value.written for name, value in self.proposal.variables.items()}
        # The packages are in the state folder, and a client passes on few of the user's variables.
        if os.environ.get("HERMES_RUNNER_HOME") or os.environ.get("XDG_STATE_HOME"):
            variables["HERMES_RUNNER_HOME"] = str(state.usual().root)
        return {name: value for name, value in variables.items() if name not in self.entry.env}

    # Its check

    @property
    def start(self) -> Start:
        """What the client will pass, as far as that is known."""
        values = {name: STAND_IN if value is None else value for name, value in self._known().items()}
        return Start(values, self.entry.cwd or self.entry.folder, self.proposal.subfolder)

    @property
    def can_be_pinned(self) -> bool:
        """A made-up address or mode may give other tools than the real one, and the pin would then hide the real."""
        return all(Given(name, Value("", None)).has_secret_name for name in self._unknown())

    def explain(self, failure: str) -> str:
        lines = [failure]
        if unknown := self._unknown():
            lines.append(f"Only the client knows {', '.join(unknown)}, so the check had a made-up value.")
        if f"[sandbox.{self.entry.sandbox}]\n" in failure:
            lines.append(
                "That section hasn't been written. Name the path or host in the entry's env, and adopt again, "
                "or write all of the section by hand."
            )
        return "\n".join(lines)

    def _unknown(self) -> list[str]:
        return [name for name, value in self._known().items() if value is None]

    def _known(self) -> Mapping[str, str | None]:
        return known_values(replace(self.entry, env={**self.entry.env, **self.proposal.variables}))


def known_values(entry: Entry) -> dict[str, str | None]:
    """A value is None if only the client knows it. The open project's folder is left for a trial to fill in."""
    known = dict(entry.passed)
    for name, value in entry.env.items():
        project = arguments.CURRENT_PROJECT.match(value.written)
        rest = value.written[project.end() :] if project else ""
        is_in_project = project and arguments.settled(value).has_placeholder and "${" not in rest
        known[name] = OPEN_PROJECT + rest if is_in_project else value.resolved
    return known


def make(server: Server, sandbox: str, project: Path) -> Plan:
    """Raises LeftAloneError."""
    entry = server.entry(sandbox)
    own = {name: value for name, value in entry.env.items() if _WOULD_STEER_RUNNER.fullmatch(name)}
    rest = replace(entry, env={name: value for name, value in entry.env.items() if name not in own})
    proposal = propose(rest)
    if own and isinstance(proposal, Proposal) and proposal.profile:  # With these it may not be the published server.
        proposal, rest, own = propose(entry), entry, {}
    if isinstance(proposal, Skip):
        raise LeftAloneError(proposal.reason)

    renamed = {name: f"CONFINED_{name}" for name in own}
    if taken := {*renamed.values()} & {*rest.env, *rest.passed}:
        raise LeftAloneError(f"It has {min(taken)} already, which is the name that another of its variables needs.")
    entry = replace(rest, env={**rest.env, **{renamed[name]: value for name, value in own.items()}})
    proposal = _with_renamed(proposal, entry, renamed)
    notes = [f"Its {old} is renamed {new}, so that it applies only in the sandbox." for old, new in renamed.items()]
    if proposal.section.get("inherit_cwd") and entry.starts_in_project and not proposal.profile:
        _require_published(proposal.section["command"], project)
    notes += [*_registries(entry, proposal, project), *_data_left_behind(entry, proposal)]
    return Plan(server, entry, proposal, project, renamed, tuple(notes))


def _with_renamed(proposal: Proposal, entry: Entry, renamed: Mapping[str, str]) -> Proposal:
    """The server still gets each under its own name."""
    section = dict(proposal.section)
    for old, new in renamed.items():
        if old == "PYTHONPATH":
            section["python_path"] = list(
                dict.fromkeys([*section.get("python_path", ()), *_import_folders(entry, new)])
            )
        else:
            section["env"] = [*section.get("env", ()), new]
            section["set_env"] = {**section.get("set_env", {}), old: f"${{{new}}}"}
    return replace(proposal, section=section)


def _import_folders(entry: Entry, variable: str) -> Iterator[str]:
    listed, start = entry.env[variable].resolved, entry.cwd or entry.folder
    paths = [os.path.join(start or "", folder) for folder in (listed or "").split(os.pathsep) if folder]
    if listed is None or not all(map(os.path.isabs, paths)):
        raise LeftAloneError("Its PYTHONPATH depends on where or how it is started. Write each folder, from /.")
    for path in filter(os.path.isdir, map(os.path.realpath, paths)):
        is_projects_own = entry.folder and Path(path).is_relative_to(entry.folder)
        if reason := targets.objection(path, entry.is_shared and not is_projects_own):
            raise LeftAloneError(f"Its PYTHONPATH has {path}, which isn't granted, since {reason}.")
        yield path


def _data_left_behind(entry: Entry, proposal: Proposal) -> Iterator[str]:
    """A profile knows where its server saves. Any other may seem to have forgotten everything."""
    if proposal.profile:
        return
    words = (entry.name, *proposal.section["command"][1:3])
    stems = {re.sub(r"(?<=.)[@=].*|\.\w+$", "", os.path.basename(word)) for word in words}
    names = {name for stem in stems for name in (stem, re.sub(r"(?i)[-_]?(mcp|server)[-_]?", "", stem))}
    paths = (f"{place}{name}" for place in _DATA_PLACES for name in sorted(names) if re.fullmatch(r"\w[\w-]+", name))
    found = ", ".join(path for path in paths if os.path.exists(os.path.expanduser(path)))
    what = f"{found}, and anything else that it saved in yours," if found else "Anything that it saved in yours"
    yield f"It gets an empty home. {what} stays there, out of its reach."


def _require_published(command: list[str], project: Path) -> None:
    """It is installed once for every project, so a private package's name would be looked up in the usual registry."""
    with contextlib.suppress(CommandError):
        server, here = installers.packaged(command), NodeProject(project, Path.cwd())
        if not (server and server.installer is Installer.NPX) or Path.cwd() == Path.home():
            return
        if here.fingerprint() or here.program(server):
            raise LeftAloneError(
                f"In {Path.cwd()}, npx takes it from that project or its registry, and not from the usual one. "
                "Move its entry to that project's own file. If it is a public package, adopt from another folder."
            )


def _registries(entry: Entry, proposal: Proposal, project: Path) -> Iterator[str]:
    """npm runs outside the sandbox, with the user's variables, and follows the .npmrc where the server starts."""
    if not (entry.is_shared and "cwd" in proposal.section):
        return
    try:
        server = installers.packaged(proposal.section["command"])
        if not (server and server.installer is Installer.NPX):
            return
        node = NodeProject(project, Path(proposal.section["cwd"]).resolve())
        if own := node.program(server):
            yield f"Its program is {own}, and not a published package."
            return
        lines = node.npmrc()
    except CommandError as error:
        raise LeftAloneError(f"It can't be installed: {error}.") from None
    for line in lines:
        if found := _REGISTRY.fullmatch(line):
            yield f"The project's .npmrc has packages come from {found['host']}."
        elif not _HARMLESS_TO_NPM.fullmatch(line):
            raise LeftAloneError(
                "The project's .npmrc has credentials, variables or a proxy, so installing could give your tokens "
                "away. If you trust it, run `npm install --save-dev` with the server's package, and adopt again."
            )
