"""Works out what hermes.lock should say, and how that differs from what it says."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hermes_runner.authoring.listing import replace_file
from hermes_runner.catalog import pins
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.config.settings import Settings
from hermes_runner.errors import RunnerError
from hermes_runner.loading import inspection
from hermes_runner.project import lock_file
from hermes_runner.project.lock_file import Pin, PinnedTool
from hermes_runner.schemas.digests import digest
from hermes_runner.sources.code_digests import CodeDigests


class Survey(NamedTuple):
    old: dict[str, Pin]
    new: dict[str, Pin]
    failures: list[Problem]  # Sandboxes that didn't load keep their pins.


class Difference(NamedTuple):
    title: str
    diff: list[str]


def survey(settings: Settings) -> Survey:
    """Loads every sandbox. The built-in tools aren't pinned, or each upgrade of the runner would withdraw them."""
    old = lock_file.read(settings.project)
    catalog = inspection.examine(replace(settings, uses_lock=False))
    if reason := catalog.unavailable_reason:
        raise RunnerError(f"{reason.message}. {reason.hint}")
    digests = CodeDigests(settings, catalog.sources)
    new, failures = {}, []
    for name, sandbox in catalog.sandboxes.items():
        if sandbox.source.is_builtin:
            continue
        if sandbox.fault:
            failures.append(Problem(Kind.LOAD_FAILED, *sandbox.messages.load_trouble(sandbox.fault)))
            if name in old:
                new[name] = old[name]
            continue
        usable = {tool.name: pins.pinned(tool) for tool in sandbox.registrations if not tool.problem(name)}
        is_whole = len(usable) == len(sandbox.registrations)  # if not, it must start to say what is wrong
        new[name] = Pin(digests.of(sandbox.source, sandbox.config) if is_whole else "", usable)
    return Survey(old, new, failures)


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
    before, after = _tools(old), _tools(new)
    for sandbox, name in sorted(before.keys() | after.keys()):
        was, now = before.get((sandbox, name)), after.get((sandbox, name))
        if was and now and digest(was.toolset, was.schema) == digest(now.toolset, now.schema):
            continue
        change = "has changed" if was and now else "is new" if now else "is gone"
        texts = [lock_file.definition_text(tool).split("\n") if tool else [] for tool in (was, now)]
        diff = list(difflib.unified_diff(texts[0], texts[1], lineterm=""))[2:]  # less the files' names
        yield Difference(f"{name}, of the sandbox {sandbox}, {change}", diff if now else [])


def _tools(lock: Mapping[str, Pin]) -> dict[tuple[str, str], PinnedTool]:
    return {(sandbox, name): tool for sandbox, pin in lock.items() for name, tool in pin.tools.items()}
