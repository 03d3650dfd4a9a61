"""Errors in setting a runner up. What a tool or a model does wrong is a result, and is never raised."""

import itertools
import sys
from collections.abc import Iterable

from hermes_runner.coexistence import has_hermes_agent

MAX_EXPLAINED = 50  # mistakes of one kind. Each costs a search, and a generated toolsets.py can hold any number.
_MAX_COMPARED = 2000


class RunnerError(Exception):
    """The runner can't do what was asked. The message says why, and what to change."""

    exit_status = 1


class ConfigError(RunnerError):
    """An argument, hermes.toml or toolsets.py is wrong."""

    exit_status = 2


def program() -> str:
    """The command's name for advice: the one that was typed, unless `hermes` is Hermes Agent's."""
    return "hermes-runner" if (sys.argv and sys.argv[0].endswith("hermes-runner")) or has_hermes_agent() else "hermes"


def nearest(word: str, choices: Iterable[str], count: int = 1) -> list[str]:
    try:
        import difflib
    except (ImportError, OSError):  # out of descriptors, which mustn't turn a result into an exception
        return []
    return difflib.get_close_matches(word[:100], list(itertools.islice(choices, _MAX_COMPARED)), count, cutoff=0.6)


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    match = nearest(word, choices)
    return f"Did you mean {match[0]!r}?" if match else otherwise
