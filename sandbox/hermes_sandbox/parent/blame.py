"""Decides whether the sandbox caused an exception, from what the keeper saw and what the exception says.

Libraries try many things and do without them, so a refusal that merely came earlier in the call is no evidence.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from hermes_sandbox.faults import FORBIDDEN_BY_YAMA, IPV6_PROBE, REFUSED_REQUEST, Action, Cause, Denial, Fault

REFUSAL_WORDS = re.compile(r"permission denied|operation not permitted|access denied|\bEACCES\b|\bEPERM\b", re.I)
_NOT_PERMITTED = re.compile(r"operation not permitted|\bEPERM\b", re.I)
_CONNECTING = re.compile(
    r"connect|(not|n't|failed to|unable to) resolve|resolution|unreachable|name or service|"
    r"getaddrinfo|ERR_NAME_NOT_RESOLVED|ERR_(NETWORK_)?ACCESS_DENIED|"
    r"StatusCode\.UNAVAILABLE|NoBrokers|broker transport|brokers are down",
    re.I,
)
_LISTENING = re.compile(r"\b(bind|listen)", re.I)
_ABOUT_VALUES = re.compile(r"(Value|Key|Index|Lookup|Type|Attribute|Assertion)Error\b")  # These often quote data.
_COULD_NOT_CONNECT = re.compile(r"(not|n't|failed to|unable to) connect\b|connection failed", re.I)
_ANSWERED = re.compile(r"refused|timed out|reset|certificate|authenticat|password", re.I)  # the sandbox let it through
# A host's own 403 comes with "Forbidden". curl and git give only the number.
_FORBIDDEN = re.compile(rf"{REFUSED_REQUEST}|sandbox doesn't allow|\b403\b(?!.{{0,20}}Forbidden)")
# What a host says to a placeholder, and what a database's client says to the gateway's HTTP.
_NOT_ACCEPTED = re.compile(
    r"\b40[0134]\b|unauthori[sz]ed|authenticat|(invalid|bad|wrong)[ _](api[ _]?)?(auth|token|key|client|credential)|"
    r"SSL (negotiation|upgrade)|protocol error",
    re.I,
)
_NO_ROOM = re.compile(r"thread|fork|temporarily unavailable|EAGAIN|CalledProcessError|BrokenProcessPool", re.I)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

# What else the keeper may have seen, where the worker suspects a refused system call.
_SYSTEM_CALLS = (Action.SYSTEM_CALL, Action.OTHER, Action.SUBPROCESS)


def assign(fault: Fault, seen_by_keeper: Sequence[Denial], refused_process: bool, ran_alone: bool) -> Fault:
    """`seen_by_keeper` and `refused_process` cover the time of this call, which other calls may have shared."""
    denials = (*fault.denials, *seen_by_keeper)
    if refused_process and (fault.cause is Cause.CRASHED or _ran_out_of_tasks(fault)):
        return replace(fault, cause=Cause.PROCESSES, denials=denials, culprit=None)
    if fault.culprit and (secret := Denial(Action.SECRET, fault.culprit.target)) in seen_by_keeper:
        fault = replace(fault, culprit=secret)  # The worker takes a refusal in a readable folder for one to write.
    if fault.cause is not Cause.RAISED:
        return replace(fault, denials=denials)

    text = fault.words
    confirmed = [denial for denial in seen_by_keeper if fault.culprit and _confirms(denial, fault.culprit, text)]
    suspects = [denial for denial in denials if ran_alone or denial in fault.denials or _is_named(denial, text)]
    named = confirmed or [denial for denial in suspects if is_behind(denial, text)]
    if named:
        return replace(fault, cause=Cause.DENIED, denials=denials, culprit=_last_of(named))
    return replace(fault, denials=denials, culprit=None)


def behind_words(denials: Sequence[Denial], words: str) -> Denial | None:
    """The denial that explains another program's error, which reaches us only as text."""
    could_not_start = bool(_NOT_PERMITTED.search(words))
    named = [d for d in denials if is_behind(d, words) or (d.action is Action.SUBPROCESS and could_not_start)]
    return _last_of(named) if named else None


def behind_servers_words(denials: Sequence[Denial], words: str) -> Denial | None:
    """A server, such as a browser's, connects to much in passing. So its error must name the host or the socket."""
    return behind_words([denial for denial in denials if not _is_unnamed_peer(denial, words)], words)


def _is_unnamed_peer(denial: Denial, text: str) -> bool:
    if denial.action is not Action.NETWORK:
        return denial.action is Action.SOCKET and not _is_named(denial, text)
    host, _, port = denial.target.rpartition(":") if ":" in denial.target else (denial.target, "", "")
    host = host.strip("[]")
    if host in _LOOPBACK:  # Much listens there, so only the port tells one from another.
        return not (any(name in text for name in _LOOPBACK) and re.search(rf"\b{re.escape(port)}\b", text))
    other_port = rf"|\]?:(?!{re.escape(port)}\b)[0-9]" if port else ""
    return not re.search(rf"(?<![\w.-]){re.escape(host)}(?!\.?[\w-]{other_port})", text, re.I)


def _last_of(denials: Sequence[Denial]) -> Denial:
    """curl tries both of localhost's addresses without a look-up, and the server may be at either."""
    last = denials[-1]
    port = last.target.rpartition(":")[2]
    loopbacks = [Denial(Action.NETWORK, f"{address}:{port}") for address in ("127.0.0.1", "[::1]")]
    if last in loopbacks and all(denial in denials for denial in loopbacks):
        return Denial(Action.NETWORK, f"localhost:{port}")
    return last


def _ran_out_of_tasks(fault: Fault) -> bool:
    return fault.cause is Cause.RAISED and bool(_NO_ROOM.search(fault.detail) or "[Errno 11]" in fault.trace)


def _confirms(denial: Denial, suspect: Denial, text: str) -> bool:
    """The worker knows only the kind of call that failed, and perhaps how its target ends."""
    if suspect.action is Action.SYSTEM_CALL:
        return denial.action in _SYSTEM_CALLS or (denial.action is Action.LISTEN and denial != IPV6_PROBE)
    if suspect.action is Action.OTHER:  # a call that C code made, of any kind. A refused connection gives EACCES.
        return denial.action not in (Action.NETWORK, Action.REQUEST, Action.PLACEHOLDER) or not _NOT_PERMITTED.search(
            text
        )
    return denial.action is suspect.action and denial.target.endswith(suspect.target)


def is_behind(denial: Denial, text: str) -> bool:
    """Whether the denial explains an error from a C library or a child program, which is only text."""
    is_refusal = bool(REFUSAL_WORDS.search(text))
    match denial.action:
        case Action.NETWORK if is_refusal or not _ANSWERED.search(text):
            is_named = _is_named(denial, text)
            wanted = _COULD_NOT_CONNECT if _ABOUT_VALUES.match(text) and not is_named else _CONNECTING
            is_connecting = bool(wanted.search(text))
            return is_connecting or (is_named and (is_refusal or "CalledProcessError" in text))
        case Action.OTHER if denial == FORBIDDEN_BY_YAMA:
            return is_refusal or bool(_CONNECTING.search(text))  # a look-up connects too
        case Action.LISTEN:
            return is_refusal and bool(_LISTENING.search(text)) and (denial != IPV6_PROBE or "::1" in text)
        case Action.REQUEST:
            return bool(_FORBIDDEN.search(text))
        case Action.PLACEHOLDER:
            return bool(_NOT_ACCEPTED.search(text))
        case Action.SOCKET:
            return _is_named(denial, text) or (is_refusal and bool(_CONNECTING.search(text)))
        case Action.READ | Action.WRITE | Action.SECRET | Action.PROTECTED:
            return _has_whole_path(text, denial.target) or (is_refusal and _is_named(denial, text))
    return False


def _has_whole_path(text: str, path: str) -> bool:
    """Whether `text` has this very path, and not just a longer one that starts with it."""
    return bool(re.search(rf"{re.escape(path)}(?![/.]*[\w-])", text))


def _is_named(denial: Denial, text: str) -> bool:
    if denial.action is Action.REQUEST:
        return REFUSED_REQUEST in text
    if denial.action is Action.NETWORK:
        name = denial.target.rpartition(":")[0].strip("[]") or denial.target
    else:
        name = denial.target.rpartition("/")[2]
    return bool(name) and name in text
