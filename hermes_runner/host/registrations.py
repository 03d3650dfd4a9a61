"""Collects what a sandbox's own code registers while it loads."""

import sys
from collections.abc import Callable, Iterator
from types import FrameType

from hermes_runner.registry import ToolEntry, registry


class Registrations:
    def __init__(self, sandbox: str, remark: Callable[[str], None]) -> None:
        self._sandbox = sandbox
        self._remark = remark
        self._lines: dict[str, list[int]] = {}
        self._entries: dict[str, ToolEntry] = {}

    def __enter__(self) -> "Registrations":
        registry.on_register = self._heard
        return self

    def __exit__(self, *_: object) -> None:
        registry.on_register = self._too_late

    def own(self) -> Iterator[tuple[ToolEntry, int, bool]]:
        """Each entry with its line, and whether its name was registered twice."""
        for name, entry in self._entries.items():
            if registry.get_entry(name):  # not deregistered since
                yield entry, self._lines[name][-1], len(self._lines[name]) > 1 and not entry.override

    def _heard(self, entry: ToolEntry, unknown_keywords: list[str]) -> None:
        frames = list(_callers())
        importing = next((f.f_globals.get("__name__", "") for f in frames if f.f_code.co_name == "<module>"), "")
        package, _, rest = importing.partition(".")
        if package == "tools" and rest.partition(".")[0] != self._sandbox:
            return  # another tool file, imported as a library. Its tools run in its own sandbox.
        line = next((f.f_lineno for f in frames if not f.f_globals.get("__name__", "").startswith("hermes_runner.")), 0)
        self._entries[entry.name] = entry
        self._lines.setdefault(entry.name, []).append(line)
        if unknown_keywords:
            self._remark(f"passes {', '.join(unknown_keywords)} to register(), which is ignored here")

    def _too_late(self, entry: ToolEntry, _: list[str]) -> None:
        if not any(
            frame.f_code.co_name == "<module>" and "tools." in frame.f_globals["__name__"] for frame in _callers()
        ):
            self._remark(f"registered {entry.name} after loading, which is too late for it to be offered")


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame := frame and frame.f_back:
        yield frame
