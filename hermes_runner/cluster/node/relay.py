"""Puts what happens on a node into plain data and the driver's paths, and keeps it until the driver asks."""

import dataclasses
import re
from collections import deque
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from hermes_runner.hints import grant_hints
from hermes_runner.hints.error_messages import ErrorMessages
from hermes_sandbox.faults import Action, Denial, Fault
from hermes_sandbox.parent.call import Reply
from hermes_sandbox.parent.events import HttpRequest, Listener
from hermes_sandbox.policy import is_within

_MAX_EVENTS = 5000

Event = tuple[str, str, str | None, Any]  # what happened, in which sandbox and session, and the details


class EventRelay:
    """A node writes no log and no status of its own."""

    def __init__(
        self, copies: str, project: Path, drivers_project: Path, rays_folders: Collection[str], rays_port: str
    ) -> None:
        self._copy = re.compile(re.escape(copies) + "/[0-9a-f]+")
        self._project = str(project)
        self._drivers_project = str(drivers_project)
        self._rays_folders = rays_folders
        self._rays_port = rays_port
        self._events: deque[Event] = deque(maxlen=_MAX_EVENTS)

    def take(self) -> list[Event]:
        return [self._events.popleft() for _ in range(len(self._events))]

    def warned(self, text: str) -> None:
        self._events.append(("warned", "", None, text))

    def listener(self, messages: ErrorMessages) -> Listener:
        place = messages.sandbox, messages.session
        return _RelayedEvents(self, lambda kind, details: self._events.append((kind, *place, details)))

    def plain_text(self, text: str) -> str:
        return self._copy.sub("", text)

    def plain_reply(self, reply: Reply) -> Reply:
        if not (reply.fault or reply.output or reply.denials):
            return reply
        denials = tuple(map(self.plain_denial, reply.denials))
        fault = reply.fault and self.plain_fault(reply.fault)
        return reply._replace(fault=fault, output=self.plain_text(reply.output), denials=denials)

    def plain_fault(self, fault: Fault) -> Fault:
        texts: dict[str, Any] = {name: self.plain_text(text) for name, text in vars(fault).items() if type(text) is str}
        denials, culprit = (
            tuple(map(self.plain_denial, fault.denials)),
            fault.culprit and self.plain_denial(fault.culprit),
        )
        return dataclasses.replace(fault, **texts, denials=denials, culprit=culprit)

    def plain_denial(self, denial: Denial) -> Denial:
        action, target = denial.action, self.plain_text(denial.target)
        if is_within(target, [self._project]):  # The hint's path is then relative, as it would be on the driver.
            return Denial(action, self._drivers_project + target.removeprefix(self._project))
        if is_within(target, self._rays_folders) or (action is Action.NETWORK and target.endswith(self._rays_port)):
            attempt = grant_hints.attempt(Denial(action, target))
            return Denial(Action.OTHER, f"{attempt} (Ray's own)")  # No grant is offered for OTHER.
        return Denial(action, target)


class _RelayedEvents:
    def __init__(self, relay: EventRelay, add: Callable[[str, Any], None]) -> None:
        self._relay = relay
        self._add = add

    def printed(self, text: str) -> None:
        self._add("printed", self._relay.plain_text(text))

    def requested(self, request: HttpRequest) -> None:
        self._add("requested", request)

    def remarked(self, text: str) -> None:
        self._add("remarked", self._relay.plain_text(text))

    def denied(self, denial: Denial) -> None:
        self._add("denied", self._relay.plain_denial(denial))

    def noticed(self, notice: bytes) -> None:
        self._add("noticed", notice)

    def lost(self, fault: Fault) -> None:
        self._add("lost", self._relay.plain_fault(fault))
