"""Carries out a plan, or undoes one. The client's entry changes last, and only once the server has run confined."""

import contextlib
import dataclasses
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hermes_runner.adopt import record
from hermes_runner.adopt.clients import ClientFile
from hermes_runner.adopt.document import Document
from hermes_runner.adopt.plan import Plan
from hermes_runner.adopt.record import Adoption, Change
from hermes_runner.adopt.syntaxes import Keys, at
from hermes_runner.authoring import locking
from hermes_runner.authoring.learning import config_edit
from hermes_runner.authoring.packages import Progress
from hermes_runner.config import reader
from hermes_runner.config.settings import Settings
from hermes_runner.errors import RunnerError
from hermes_runner.loading import inspection
from hermes_runner.project import lock_file, state
from hermes_runner.project.command import launch
from hermes_runner.project.command.installers import CommandError
from hermes_runner.sources import discovery


class Backups:
    """Each file is copied once in a run, before its first change."""

    def __init__(self) -> None:
        self.made: dict[Path, Path] = {}

    def save(self, document: Document) -> None:
        if document.path not in self.made:
            self.made[document.path] = record.back_up(document.path, document.original)
        document.save()


def adopt(plan: Plan, backups: Backups, progress: Progress) -> int:
    """Returns how many tools it lists. Raises RunnerError, and then every file is as it was."""
    project, sandbox = plan.project, plan.entry.sandbox
    _redirected(plan)[0].require_writable()  # A file that can't be edited is better found before a long install.
    with contextlib.ExitStack() as on_failure:
        _prepare(plan, on_failure)
        _require_no_harm(plan)
        settings = _settings(plan)
        pin = locking.install_and_pin(settings, sandbox, progress, plan.start)
        on_failure.callback(locking.update, project, {sandbox: None})
        with locking.as_started(settings, sandbox, plan.start) as trial:
            inspection.read_graph(trial, sandbox, lazy=True)  # toolsets.py may have taken the name.
        if not plan.can_be_pinned:
            locking.update(project, {sandbox: None})
        config_edit.add(settings.file, sandbox, plan.section)
        on_failure.callback(config_edit.remove, settings.file, sandbox, plan.section)

        document, changes = _redirected(plan)
        adoption = Adoption(
            str(plan.server.file.path),
            plan.server.keys,
            str(project),
            sandbox,
            plan.server.command_digest(),
            plan.section,
            changes,
            time.time(),
        )
        record.keep(adoption)  # If the process is killed after the next step, that can still be undone.
        on_failure.callback(record.keep, dataclasses.replace(adoption, is_undone=True))
        backups.save(document)
        on_failure.pop_all()
    return len(pin.tools)


def _prepare(plan: Plan, on_failure: contextlib.ExitStack) -> None:
    """Make what the check needs, and arrange that a failure leaves nothing new behind."""
    project, sandbox, own_state = plan.project, plan.entry.sandbox, state.usual()
    own = (own_state.home(project, sandbox), own_state.packages(project, sandbox).parent, *plan.proposal.files)
    for path in (*own, own_state.adoption(project, sandbox)):
        if not os.path.lexists(path):
            on_failure.callback(_remove, path)
    for path in (project, project / lock_file.NAME, project / "hermes.toml"):
        if not os.path.lexists(path):
            on_failure.callback(_remove_if_empty, path)
    try:
        project.mkdir(0o700, parents=True, exist_ok=True)
        plan.proposal.make_files()
    except OSError as error:
        raise RunnerError(f"{error.filename} can't be made: {error.strerror}.") from None


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _remove_if_empty(path: Path) -> None:
    """The user may have written there during a long install."""
    with contextlib.suppress(OSError):
        if path.is_dir():
            path.rmdir()
        elif path.read_bytes() in (b"", lock_file.text_of({}).encode()):
            path.unlink()


def _settings(plan: Plan) -> Settings:
    """The project's, as they will be with the new section."""
    file = plan.project / "hermes.toml"
    document = reader.read_toml(file) if os.path.lexists(file) else {}
    if plan.entry.sandbox in document.get("sandbox", {}):
        raise RunnerError(f"{file} has just been given a sandbox named {plan.entry.sandbox}. Try again.")
    document["sandbox"] = {**document.get("sandbox", {}), plan.entry.sandbox: plan.section}
    return reader.from_document(document, plan.project, file, {})


def _require_no_harm(plan: Plan) -> None:
    """A server's code must be out of every sandbox's reach, so one's grant can keep another from starting."""
    before = _unstartable(reader.load(plan.project))
    for name, reason in _unstartable(_settings(plan)).items():
        if name not in (*before, plan.entry.sandbox):
            raise RunnerError(f"With its grants the sandbox {name} wouldn't start: {reason}.")


def _unstartable(settings: Settings) -> dict[str, str]:
    guard, reasons = discovery.checked_guard(settings, state.usual(), discovery.find_sources(settings)), {}
    for name in (name for name, section in settings.sandboxes.items() if "command" in section):
        config = settings.config_for(name, builtin=False)
        try:
            launch.resolve(config.command, config, settings, guard, state.usual().packages(settings.project, name))
        except CommandError as error:
            reasons[name] = str(error)
    return reasons


def _redirected(plan: Plan) -> tuple[Document, tuple[Change, ...]]:
    """The client's file with the entry pointing at us. It is read afresh, since a client rewrites it as it runs."""
    document, keys = plan.server.file.open(), plan.server.keys
    if at(document.data, keys) != plan.server.fields:
        raise RunnerError(f"Its entry in {document.path} has changed since it was shown. Try again.")
    program, *arguments = plan.command
    changes = [document.put(keys, ("command",), program), document.put(keys, ("args",), arguments)]
    changes += [document.rename(keys, ("env", old), new) for old, new in plan.renamed.items()]
    changes += [document.put(keys, ("env", name), value) for name, value in plan.added.items()]
    return document, tuple(changes)


# Undoing


def entries_of(adoption: Adoption, file: ClientFile) -> list[Keys]:
    """The file's entries that start its sandbox. They may have been renamed or copied, and the file moved."""
    own = (adoption.project, adoption.sandbox)
    # Restoring puts tokens back among the arguments, so another file must have its own to put there.
    needed = () if adoption.is_of(file.path) else _added_variables(adoption.changes)
    return [
        server.keys
        for server in file.servers(file.open())
        if server.starts() == own and all(at(server.fields, ("env", name)) for name in needed)
    ]


def has_other_command(adoption: Adoption, file: ClientFile) -> bool:
    """Whether the user has edited the words that start us. Restoring can't tell if they were meant for the server."""
    data, own = file.open().data, [change for change in adoption.changes if change.keys in (("command",), ("args",))]
    return any(at(data, (*keys, *change.keys)) != change.after for keys in entries_of(adoption, file) for change in own)


def restore(adoption: Adoption, file: ClientFile, backups: Backups) -> None:
    """Raises RunnerError."""
    document = file.open()
    for keys in entries_of(adoption, file):
        _restore(document, keys, adoption)
    backups.save(document)


def retire(adoption: Adoption) -> Iterator[str]:
    """Remove its sandbox, and yield what the user should know of what stays. Raises RunnerError."""
    project = Path(adoption.project)
    if not config_edit.remove(project / "hermes.toml", adoption.sandbox, adoption.section):
        yield f"Its sandbox stays in {project / 'hermes.toml'}, since you have changed it."
    else:
        _remove(state.usual().packages(project, adoption.sandbox).parent)
        if (project / lock_file.NAME).exists():
            locking.update(project, {adoption.sandbox: None})
    record.keep(dataclasses.replace(adoption, is_undone=True))
    # A profile may have had it save in a folder of ours, where it won't look by itself.
    ours = [Path(path) for path in adoption.section.get("write", ()) if Path(path).parent.name == "hermes-runner"]
    for folder in filter(record.has_files, (state.usual().home(project, adoption.sandbox), *ours)):
        yield f"What it saved while it was confined stays in {folder}."


def _restore(document: Document, keys: Keys, adoption: Adoption) -> None:
    variables = at(document.data, (*keys, "env"))
    variables = variables if isinstance(variables, dict) else {}
    added = _added_variables(adoption.changes)
    for change in reversed(adoption.changes):
        now = at(document.data, (*keys, *change.keys))
        if change.keys == ("args",):
            # A token that moved out of the arguments goes back there, even if it has been replaced since.
            replaced = {name: variables[name] for name, old in added.items() if variables.get(name, old) != old}
            change = _with_replaced(change, adoption.section.get("command", []), replaced)
        elif change.keys == ("env",) and isinstance(now, dict) and (own := _since_added(now, change, added)):
            change = dataclasses.replace(change, before=own, spelling="")
        if now is not None:
            document.take_back(keys, change)


def _added_variables(changes: tuple[Change, ...]) -> dict[str, str]:
    added: dict[str, str] = {}
    for change in changes:
        if change.keys == ("env",):
            added |= {name: value for name, value in change.after.items() if name not in (change.before or {})}
        elif change.keys[0] == "env" and not change.is_of_name:
            added[change.keys[1]] = change.after
    return added


def _since_added(now: dict[str, Any], change: Change, added: dict[str, str]) -> dict[str, Any]:
    """What an env that was written whole should keep, if the user has edited it."""
    own = {name: value for name, value in now.items() if name not in added}
    return {} if own == (change.before or {}) else own


def _with_replaced(change: Change, command: list[str], replaced: dict[str, Any]) -> Change:
    """The sandbox's command ends with the entry's arguments, so it shows which of them each variable was."""
    words = list(change.before or ())
    for place in range(-min(len(words), len(command)), 0):
        lead, _, name = command[place].removesuffix("}").removesuffix(":-").rpartition("${")
        if name in replaced and command[place].endswith("}"):
            words[place] = f"{lead}{replaced[name]}"
    return dataclasses.replace(change, before=words) if words else change
