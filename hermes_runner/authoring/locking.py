"""Works out what hermes.lock should say, and how that differs from what it says."""

import contextlib
import difflib
import fcntl
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hermes_runner.authoring import packages
from hermes_runner.authoring.listing import replace_file
from hermes_runner.catalog import pins
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.config.settings import Settings
from hermes_runner.errors import RunnerError
from hermes_runner.loading import inspection
from hermes_runner.project import lock_file, state
from hermes_runner.project.lock_file import Pin, PinnedServer
from hermes_runner.sources import discovery
from hermes_runner.sources.code_digests import CodeDigests
from hermes_sandbox.masking import mask

_SHORTEST_SECRET = 8  # A shorter value, such as "info", is more likely a word that the text has anyway.

QUOTES_FOLDER = "isn't pinned, since it quotes its working folder, which differs in each project."
OPEN_PROJECT = "\0"  # In the variables of a `Start`, this stands for its folder.


class Start(NamedTuple):
    """How a client starts an adopted sandbox."""

    variables: Mapping[str, str]
    folder: Path | None  # It is None where that depends on the project that is open.
    subfolder: str = ""  # Only this part of the folder is the workspace.


class Survey(NamedTuple):
    old: dict[str, Pin]
    new: dict[str, Pin]
    failures: dict[str, Problem]  # Sandboxes that didn't load keep their pins.


class Difference(NamedTuple):
    title: str
    diff: list[str]
    is_unrecorded: bool  # The old pin is of version 1, which had no place for it.


def survey(
    settings: Settings, only: Collection[str] | None = None, supplied: Mapping[str, Start] | None = None
) -> Survey:
    """Loads every sandbox, or `only` some.

    The built-in tools aren't pinned, or each upgrade of the runner would withdraw them.
    """
    if not supplied:
        return _survey(settings, only)
    sources = discovery.find_sources(settings)
    names = [name for name in sources if not sources[name].is_builtin and (only is None or name in only)]
    trials = (_survey_as_started(settings, name, supplied[name]) for name in names if name in supplied)
    parts = [part if holds else part._replace(new={}) for part, holds in trials]
    parts.append(_survey(settings, [name for name in names if name not in supplied]))
    old = {name: pin for name, pin in lock_file.read(settings.project).items() if only is None or name in only}
    new = {name: pin for part in parts for name, pin in part.new.items()}
    return Survey(old, new, {name: failure for part in parts for name, failure in part.failures.items()})


@contextlib.contextmanager
def as_started(settings: Settings, name: str, start: Start) -> Iterator[Settings]:
    """The entry's variables go to its sandbox alone. In this process's environment they would steer npm and uv."""
    with tempfile.TemporaryDirectory(prefix="hermes-trial-") as empty:
        folder = os.path.realpath(start.folder or empty)
        variables = {variable: value.replace(OPEN_PROJECT, folder) for variable, value in start.variables.items()}
        if settings.sandboxes.get(name, {}).get("workspace"):
            workspace = str(Path(folder, start.subfolder))
            settings = replace(settings, runner=replace(settings.runner, workspace=workspace))
        yield replace(settings, supplied=variables, started_in=folder)


def _survey_as_started(settings: Settings, name: str, start: Start) -> tuple[Survey, bool]:
    """Also returns whether its pin would hold in any project, which it wouldn't if it quotes the folder."""
    with as_started(settings, name, start) as trial:
        found = _survey(trial, [name])
    if start.folder or found.failures:
        return found, True
    may_be_masked = trial.supplied != start.variables and any(pin.masked for pin in found.new.values())
    return found, not (may_be_masked or os.path.basename(trial.started_in or "") in lock_file.text_of(found.new))


def _survey(settings: Settings, only: Collection[str] | None) -> Survey:
    old = {name: pin for name, pin in lock_file.read(settings.project).items() if only is None or name in only}
    settings = replace(settings, uses_lock=False)
    catalog = inspection.load_to_pin(settings, only)
    if reason := catalog.unavailable_reason:
        raise RunnerError(f"{reason.message}. {reason.hint}")
    digests = CodeDigests(settings, catalog.sources)
    new, failures = {}, {}
    for name, sandbox in catalog.sandboxes.items():
        if sandbox.source.is_builtin:
            continue
        if not sandbox.fault:
            new[name] = _pin(sandbox, digests.of(sandbox.source, sandbox.config), catalog.result_shapes[name])
            continue
        failures[name] = Problem(Kind.LOAD_FAILED, *sandbox.messages.load_trouble(sandbox.fault))
        if name in old:
            new[name] = old[name]
    return Survey(old, new, failures)


def install_and_pin(settings: Settings, name: str, progress: packages.Progress, start: Start | None = None) -> Pin:
    """Install one sandbox's packages, start it confined, and pin what it offers in place of any pin that it had.

    What quotes a folder that varies is returned, but not pinned. Raises RunnerError, with the reason and any hint, and
    then hermes.lock is as it was.
    """
    for synced in packages.sync(settings, state.writable()[0], False, progress, only=name):
        if synced.result is packages.InstallResult.FAILED:
            raise RunnerError(synced.detail)
    (_, new, failures), holds = (
        _survey_as_started(settings, name, start) if start else (_survey(settings, [name]), True)
    )
    if failures:
        raise RunnerError(str(failures[name]))
    update(settings.project, {name: new[name] if holds else None})
    if not holds:
        progress(f"{name} {QUOTES_FOLDER}")
    return new[name]


def update(project: Path, changes: Mapping[str, Pin | None]) -> None:
    """Set some pins, or with None remove them. The others stay as they are, even if they have just been written."""
    with _exclusively(project):
        lock = {**lock_file.read(project), **changes}
        write(project / lock_file.NAME, {name: pin for name, pin in lock.items() if pin})


def write(file: Path, lock: Mapping[str, Pin]) -> None:
    data = lock_file.text_of(lock).encode()
    try:
        if file.exists():
            replace_file(file.resolve(), data)
        else:
            file.write_bytes(data)
    except OSError as error:
        raise RunnerError(f"{file} can't be written: {error.strerror}.") from None


def differences(old: Mapping[str, Pin], new: Mapping[str, Pin]) -> Iterator[Difference]:
    for sandbox in sorted(old.keys() | new.keys()):
        was, now = old.get(sandbox, Pin("", {}, [])), new.get(sandbox, Pin("", {}, []))
        before, after, parts = was.digests(), now.digests(), now.parts()
        recorded = _as_version_1(now).digests() if was.servers is None else after
        for key in sorted(before.keys() | after.keys()):
            if before.get(key) == after.get(key) or (key not in before and not parts[key]):
                continue
            change = "is gone" if key not in after else "has changed" if key in before else "is new"
            texts = [lock_file.part_text(pin, key).split("\n") if key in pin.parts() else [] for pin in (was, now)]
            diff = list(difflib.unified_diff(texts[0], texts[1], lineterm=""))[2:]  # less the files' names
            title = f"{pins.title(key)}, of the sandbox {sandbox}, {change}"
            yield Difference(title, diff if key in after else [], before.get(key) == recorded.get(key))


def _as_version_1(pin: Pin) -> Pin:
    return Pin(pin.code, {name: replace(tool, definition=None) for name, tool in pin.tools.items()})


def _pin(sandbox: Sandbox, code: str, shapes: Mapping[str, Any]) -> Pin:
    usable = {
        tool.name: pins.pinned(tool, shapes.get(tool.name))
        for tool in sandbox.registrations
        if not tool.problem(sandbox.name)
    }
    is_whole = len(usable) == len(sandbox.registrations)  # if not, it must start to say what is wrong
    servers = list(map(pins.pinned_server, sandbox.servers)) if sandbox.source.is_toolset else None
    secrets = [value for value in sandbox.policy.secrets if len(value) >= _SHORTEST_SECRET]
    pin = Pin(code if is_whole else "", usable, servers)
    return _without_values(pin, secrets) if secrets else pin


def _without_values(pin: Pin, secrets: Sequence[str]) -> Pin:
    """The file gets committed, and a server may quote its database's URL. Such a part is pinned by its digest."""

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: each if key == "name" and isinstance(each, str) else masked(each) for key, each in value.items()
            }
        if isinstance(value, list):
            return list(map(masked, value))
        return mask(value, secrets) if isinstance(value, str) else value

    tools = {
        name: replace(
            tool,
            schema=masked(tool.schema),
            definition=masked(tool.definition),
            traits=replace(
                tool.traits, description=masked(tool.traits.description), returns=masked(tool.traits.returns)
            ),
        )
        for name, tool in pin.tools.items()
    }
    servers = pin.servers and [PinnedServer(**masked(vars(server))) for server in pin.servers]
    shown = Pin(pin.code, tools, servers)
    digests = shown.digests()
    return replace(shown, masked={key: digest for key, digest in pin.digests().items() if digest != digests[key]})


@contextlib.contextmanager
def _exclusively(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
