"""Collects what a sandbox's own code registers while it loads."""

import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType

from hermes_runner.registry import ToolEntry, registry


class Registrations:
    def __init__(self, sandbox: str, remark: Callable[[str], None]) -> None:
        self._sandbox = sandbox
        self._remark = remark
        self._lines: dict[str, int] = {}
        self._repeated: set[str] = set()
        self._entries: dict[str, ToolEntry] = {}

    def __enter__(self) -> "Registrations":
        registry.on_register = self._heard
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        registry.on_register = self._too_late
        for name in self._entries if failure else ():  # without isolation, the registry outlives a failed load
            registry.deregister(name)

    def own(self) -> Iterator[tuple[ToolEntry, int, bool]]:
        """Each entry with its line, and whether its name was registered twice."""
        for name, entry in self._entries.items():
            if registry.get_entry(name):  # not deregistered since
                yield entry, self._lines[name], name in self._repeated

    def _heard(self, entry: ToolEntry, unknown_keywords: list[str]) -> None:
        frames = list(_callers())
        if self._is_anothers(frames):
            return
        name = entry.name
        if name in self._entries and registry.get_entry(name) and not entry.override:
            self._repeated.add(name)
        else:
            self._repeated.discard(name)
        self._entries[name] = entry
        self._lines[name] = next((f.f_lineno for f in frames if not _module(f).startswith("hermes_runner.")), 0)
        if unknown_keywords:
            self._remark(f"passes {', '.join(unknown_keywords)} to register(), which is ignored here")

    def _too_late(self, entry: ToolEntry, _: list[str]) -> None:
        if not self._is_anothers(_callers()):
            self._remark(f"registered {entry.name} after loading, which is too late for it to be offered")

    def _is_anothers(self, frames: Iterable[FrameType]) -> bool:
        """Whether another tool file is being imported as a library. Its tools run in its own sandbox."""
        importing = next((_module(frame) for frame in frames if frame.f_code.co_name == "<module>"), "")
        package, _, rest = importing.partition(".")
        return package == "tools" and rest.partition(".")[0] != self._sandbox


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame := frame and frame.f_back:
        yield frame
