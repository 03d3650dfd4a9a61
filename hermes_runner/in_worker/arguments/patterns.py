"""A schema's regular expressions. Python's `re` reads those that it can, and regress reads the rest as ECMAScript."""

import functools
import re
from collections.abc import Callable

from hermes_runner.in_worker import importing

# One piece of a plain pattern. Whatever this is unsure of is `other`.
_PIECE = r"""(?sx)
    (?:
        (?: [^\\\[\](){}|^$*+?] | \\[^a-ce-mo-qu-vx-zA-CE-RT-VX-Z0-9]
          | \[ (?: \^ | (?!\^) ) -?
            (?: a-[a-z] | A-[A-Z] | 0-[0-9] | 1-[1-9] | [^-\\\[\]&~|] | \\[^a-ce-mo-qu-vx-zA-CE-RT-VX-Z0-9] )+
            -? \]
          | (?P<close> \) )
        )
        (?: (?: [*+?] | \{ (?P<least> [0-9]{1,4} ) (?: , (?P<most> [0-9]{0,4} ) )? \} ) \?? )?
    )
    | (?P<open> \( (?: \?[:=!] )? ) | [|^$] | \\b | (?P<other> . )
"""
_DEEPEST_PLAIN = 10
_ESCAPE = r"(?s)\\(u\{|.)"
_SAME_WITHOUT_UNICODE = frozenset("bBcdDfknrsStuvwWx")


class PatternError(ValueError):
    pass


def is_valid(pattern: str) -> bool:
    """A worker asks this of every pattern in its file as it starts, so plain ones are left uncompiled."""
    if is_plain(pattern):
        return True
    try:
        _compile(pattern)
    except PatternError:
        return False
    return True


def search(pattern: str, text: str) -> bool:
    return _compile(pattern)(text) is not None


def is_plain(pattern: str) -> bool:
    """True only where `re` is sure to compile it."""
    depth = 0
    for close, least, most, opening, other in re.findall(_PIECE, pattern):
        if opening:
            depth += 1
        elif close:
            depth -= 1
        if other or not 0 <= depth <= _DEEPEST_PLAIN or (most and int(most) < int(least)):
            return False
    return depth == 0


@functools.cache
def _compile(pattern: str) -> Callable[[str], object]:
    try:
        return re.compile(pattern).search
    except (re.error, ValueError, OverflowError, RecursionError):
        return _compile_ecmascript(pattern)


def _compile_ecmascript(pattern: str) -> Callable[[str], object]:
    with importing.runner_packages():
        import regress

    from hermes_runner.results.presentation import well_formed  # regress takes no lone surrogate

    # The `u` flag gives \p{L} its meaning, but refuses habits such as \_ and [\w-.].
    readings = [(re.sub(_ESCAPE, _spell_out_punctuation, pattern), "u")]
    letters = {escaped for escaped in re.findall(_ESCAPE, pattern) if escaped[0].isalpha()}
    if letters <= _SAME_WITHOUT_UNICODE:  # Otherwise a mistake such as \p{Nope} would be taken for literal text.
        readings.append((pattern, ""))
    for source, flags in readings:
        try:
            find = regress.Regex(well_formed(source), flags).find
        except regress.RegressError:
            continue
        return lambda text: find(well_formed(text))
    raise PatternError(pattern)


def _spell_out_punctuation(escape: re.Match[str]) -> str:
    character = escape[1]
    return escape[0] if character[0].isalnum() else f"\\u{{{ord(character):x}}}"
