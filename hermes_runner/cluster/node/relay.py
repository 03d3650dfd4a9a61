"""Puts what happens on a node into plain data and the driver's paths, and keeps it until the driver asks."""

import os
import re
from collections import deque
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hermes_runner.catalog import grant_hints
from hermes_runner.cluster.messages import PlainFault
from hermes_runner.telemetry.recorder import Recorder
from hermes_sandbox.faults import Action, Denial, Fault
from hermes_sandbox.policy import is_within

_MAX_EVENTS = 5000


class Relay(Recorder):
    """A node writes no log and no status of its own."""

    def __init__(
        self, copies: str, project: Path, drivers_project: Path, rays_folders: Collection[str], rays_port: str
    ):
        super().__init__(Path(os.devnull), self.warned, lambda: None)
        self._copy = re.compile(re.escape(copies) + "/[0-9a-f]+")
        self._project = str(project)
        self._drivers_project = str(drivers_project)
        self._rays_folders = rays_folders
        self._rays_port = rays_port
        self._events: deque[tuple[str, str, Any]] = deque(maxlen=_MAX_EVENTS)

    def take(self) -> list[tuple[str, str, Any]]:
        with self.lock:
            return [self._events.popleft() for _ in range(len(self._events))]

    def warned(self, text: str) -> None:
        self._events.append(("warned", "", text))

    def printed(self, sandbox: str, text: str) -> None:
        self._events.append(("printed", sandbox, self.plain_text(text)))

    def remarked(self, sandbox: str, text: str) -> None:
        self._events.append(("remarked", sandbox, self.plain_text(text)))

    def denied(self, sandbox: str, denial: Denial) -> None:
        self._events.append(("denied", sandbox, self._plain_denial(denial)))

    def lost(self, sandbox: str, fault: Fault) -> None:
        self._events.append(("lost", sandbox, self.plain_fault(fault)))

    def plain_text(self, text: str) -> str:
        return self._copy.sub("", text)

    def plain_fault(self, fault: Fault) -> PlainFault:
        texts = {key: self.plain_text(value) for key, value in vars(fault).items() if isinstance(value, str)}
        return {**vars(fault), **texts, "denials": list(map(self._plain_denial, fault.denials))}

    def _plain_denial(self, denial: Denial) -> Denial:
        action, target = denial.action, self.plain_text(denial.target)
        if is_within(target, [self._project]):  # so that the hint's path is relative, as it would be on the driver
            return Denial(action, self._drivers_project + target.removeprefix(self._project))
        if is_within(target, self._rays_folders) or (action is Action.NETWORK and target.endswith(self._rays_port)):
            attempt = grant_hints.attempt(Denial(action, target))
            return Denial(Action.OTHER, f"{attempt} (Ray's own)")  # so that no grant is offered
        return Denial(action, target)
