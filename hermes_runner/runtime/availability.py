"""Keeps the offer of tools true: one whose `check_fn` was false may come back, and one that was offered may go."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping

from hermes_runner.catalog import manifest
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.project.discovery import Origin
from hermes_sandbox.faults import FaultError
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import Call
from hermes_sandbox.system import native

_ASK = ""  # in place of a tool's name
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0


def worth_asking(catalog: Catalog) -> list[Sandbox]:
    """Those with a hidden tool that could come back. A variable, an extra or a pin can't change without a reload."""
    hidden = (tool for tool in catalog.tools.values() if tool.registration.unavailable)
    sandboxes = {tool.sandbox.name: tool.sandbox for tool in hidden if not tool.remedy(tool.registration.unavailable)}
    return [sandbox for sandbox in sandboxes.values() if sandbox.source.origin is not Origin.BUILTIN]


def updated(sandbox: Sandbox, reasons: Mapping[str, object]) -> Sandbox:
    """`reasons` says, by name, why tools are unavailable, and is empty for those that aren't."""
    registrations = []
    for tool in sandbox.registrations:
        reason = reasons.get(tool.name)
        if isinstance(reason, str) and bool(reason) != bool(tool.unavailable):
            tool = dataclasses.replace(tool, unavailable=reason[:500])
        registrations.append(tool)
    return dataclasses.replace(sandbox, registrations=tuple(registrations))


class Poller:
    """Asks about hidden tools on a thread of its own, less and less often. It ends once there are none."""

    def __init__(self, catalog: Callable[[], Catalog], heard: Callable[[Sandbox, Mapping[str, object]], None]) -> None:
        self._catalog = catalog
        self._heard = heard
        self._active = native.Lock()
        self._open = native.Lock()
        self._open.acquire()

    def start(self) -> None:
        if worth_asking(self._catalog()) and self._active.acquire(blocking=False):
            try:
                native.Thread(self._run)
            except RuntimeError:  # no thread can be had now. The next change of the catalog tries again.
                self._active.release()

    def stop(self) -> None:
        with contextlib.suppress(RuntimeError):  # stopped already
            self._open.release()

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while worth_asking(self._catalog()):
            if self._open.acquire(timeout=pause):
                return
            for sandbox in worth_asking(self._catalog()):
                self._ask(sandbox)
            pause = min(2 * pause, _LONGEST_PAUSE)
        self._active.release()
        self.start()  # in case a tool was hidden just now

    def _ask(self, sandbox: Sandbox) -> None:
        limits = sandbox.policy.limits
        limits = dataclasses.replace(limits, timeout=limits.load_timeout)
        with contextlib.suppress(FaultError):  # its tools stay as they are
            self._heard(sandbox, manifest.read_object(waiting.run(sandbox.pool.call(Call(_ASK, {}, None, limits)))))
