"""Reads a server's own error, which reaches the runner only as text, for what its sandbox had to do with it."""

import re
from collections.abc import Iterator, Sequence

from hermes_runner.config.values import show_limit
from hermes_runner.hints import grant_hints, probes
from hermes_sandbox.faults import TOO_MANY_TASKS, Action, Denial
from hermes_sandbox.policy import Limits

# Each limit has the words that the kernel's error for it comes to, and what can truly be said then.
_LIMITS = {
    "open_files": (
        re.compile(r"\bEMFILE\b|too many open files(?! in system)", re.IGNORECASE),
        "Each of its processes can have {} files open.",
    ),
    "memory": (
        re.compile(r"\bENOMEM\b|\bMemoryError\b|\bbad_alloc\b|cannot allocate memory|out of memory", re.IGNORECASE),
        "If the server itself ran out of memory, its limit is {}.",
    ),
    "disk": (re.compile(r"\bEFBIG\b|\[Errno 27\]"), "No file that it writes can pass its {} of disk."),
}
_MOST_LISTED, _LONGEST_ATTEMPT = 5, 120


def headline(error: str) -> str:
    """What the server says itself. The rest is often a log, such as a browser's, full of harmless refusals."""
    lines = [line for line in map(str.strip, error.splitlines()) if line and not line.startswith("#")]
    if "Traceback (most recent call last)" in error:
        return "\n".join([*lines[:1], *lines[-1:]])
    return "\n".join(lines[: 2 if lines and lines[0].endswith(":") else 1])


def limits_met(words: str, denials: Sequence[Denial], limits: Limits) -> Iterator[tuple[str, str]]:
    """The key of each, and a sentence about it."""
    if TOO_MANY_TASKS in denials:
        yield "processes", f"It was refused a process or a thread, as its limit is {limits.processes}."
    for key, (pattern, sentence) in _LIMITS.items():
        if pattern.search(words):
            yield key, sentence.format(show_limit(key, getattr(limits, key)))


def refusals(denials: Sequence[Denial], project: str) -> str:
    """Lists them without blame. Files come last, since programs try so many."""
    unusual = [each for each in denials if each != TOO_MANY_TASKS and not probes.is_probe(each, (), project)]
    unusual.sort(key=lambda each: each.action in (Action.READ, Action.WRITE))
    attempts = list(dict.fromkeys(map(_shortly, unusual)))
    if not attempts:
        return ""
    if len(attempts) > _MOST_LISTED:
        attempts[_MOST_LISTED:] = [f"and {len(attempts) - _MOST_LISTED} more"]
    return f"Meanwhile its sandbox refused these, which may be unrelated: {'; '.join(attempts)}."


def _shortly(denial: Denial) -> str:
    text = grant_hints.attempt(denial)
    return text if len(text) <= _LONGEST_ATTEMPT else f"{text[:40]}…{text[41 - _LONGEST_ATTEMPT :]}"
