"""What a sandbox's workers do outside any call's result."""

from typing import NamedTuple, Protocol

from hermes_sandbox.faults import IPV6_PROBE, Action, Denial, Fault
from hermes_sandbox.masking import mask
from hermes_sandbox.policy import Policy


class HttpRequest(NamedTuple):
    """A request that the gateway saw. The path has no query."""

    method: str
    host: str
    path: str
    status: int  # 0 if there was no reply
    note: str


class Listener(Protocol):
    """Hears of one sandbox, on any thread. The sandbox's secrets are masked in all the text that it is told."""

    def printed(self, text: str) -> None: ...

    def denied(self, denial: Denial) -> None: ...

    def requested(self, request: HttpRequest) -> None: ...

    def remarked(self, text: str) -> None:
        """The program has something to tell the operator."""

    def noticed(self, notice: bytes) -> None:
        """The program has news that belongs to no call. It comes as it was sent, and this mustn't block."""

    def lost(self, fault: Fault) -> None:
        """A worker ended between calls."""


class Masked:
    """Stands at a pool's edge. Only there is it sure which values its workers were given, whatever a reload does."""

    def __init__(self, listener: Listener, policy: Policy) -> None:
        self._listener = listener
        self._secrets = policy.secrets
        self._watching = policy.watch

    def printed(self, text: str) -> None:
        self._listener.printed(text)  # masked as it was read, since a secret can span two reads

    def denied(self, denial: Denial, is_culprit: bool = False) -> None:
        is_commonly_tried = denial.action is Action.SYSTEM_CALL or denial == IPV6_PROBE
        if is_culprit or self._watching or not is_commonly_tried:
            self._listener.denied(denial.masked(self._secrets))

    def requested(self, request: HttpRequest) -> None:
        path, note = mask(request.path, self._secrets), mask(request.note, self._secrets)
        self._listener.requested(request._replace(path=path, note=note))

    def remarked(self, text: str) -> None:
        self._listener.remarked(mask(text, self._secrets))

    def noticed(self, notice: bytes) -> None:
        self._listener.noticed(notice)

    def lost(self, fault: Fault) -> None:
        self._listener.lost(fault.masked(self._secrets))
