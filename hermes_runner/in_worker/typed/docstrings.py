"""Splits a docstring in Google, NumPy or Sphinx style into a tool's description and those of its parameters."""

import inspect
import re
from collections.abc import Iterator
from typing import NamedTuple

_PARAMETER_SECTIONS = {
    "args",
    "arguments",
    "keyword args",
    "keyword arguments",
    "other parameters",
    "parameters",
    "params",
}
_SECTIONS_LEFT_OUT = {"raises", "return", "returns", "yields"}  # they speak of Python's values, and a model gets JSON

_UNDERLINE = re.compile(r"-{3,}")
_GOOGLE_ENTRY = re.compile(r"(?:[-*] )?\**(\w+) *(?:\(.*?\))? *:(.*)")
_NUMPY_ENTRY = re.compile(r"([\w*, ]+?) *(?::.*)?")
_SPHINX_PARAMETER = re.compile(r":(?:param|parameter|arg|argument|key|keyword) (?:[^:]* )?[\\*]*(\w+):(.*)")
_SPHINX_LEFT_OUT = re.compile(r":(?:type|kwtype|rtype|returns?|raises?|yields?)\b[^:]*:")


class Docstring(NamedTuple):
    description: str
    parameters: dict[str, str]


def parse(text: str | None) -> Docstring:
    kept: list[str] = []
    parameters: dict[str, str] = {}
    blocks = list(_blocks(inspect.cleandoc(text or "").splitlines()))
    heads = [head.rstrip() for head, _ in blocks] + [""]
    section = ""  # one whose entries aren't indented, as NumPy's aren't
    is_underlined = False
    for index, (head, body) in enumerate(blocks):
        head = head.rstrip()
        title = head.removesuffix(":").lower()
        if _UNDERLINE.fullmatch(heads[index + 1]):
            section, is_underlined = title, True
        elif head.endswith(":") and title in _PARAMETER_SECTIONS | _SECTIONS_LEFT_OUT:
            section, is_underlined = "" if _joined(body) else title, False
            if title in _PARAMETER_SECTIONS:
                parameters |= _google_entries(body)
            continue

        sphinx = _SPHINX_PARAMETER.fullmatch(head)
        if sphinx:
            parameters[sphinx[1]] = _joined([sphinx[2], *body])
        elif section in _PARAMETER_SECTIONS:
            parameters |= _numpy_entry(head, body) if is_underlined else _google_entries([head, *body])
        elif section not in _SECTIONS_LEFT_OUT and not _SPHINX_LEFT_OUT.match(head):
            kept += [head, *body]
        if not is_underlined and body and not body[-1].strip():
            section = ""
    return Docstring("\n".join(kept).strip(), {name: words for name, words in parameters.items() if words})


def _blocks(lines: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each line that is indented no more than the first, with the deeper and blank lines below it."""
    filled = [index for index, line in enumerate(lines) if line.strip()]
    starts = [index for index in filled if _indent(lines[index]) <= _indent(lines[filled[0]])]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        yield lines[start].lstrip(), lines[start + 1 : end]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _google_entries(lines: list[str]) -> dict[str, str]:
    entries = {}
    for head, body in _blocks(lines):
        found = _GOOGLE_ENTRY.fullmatch(head)
        if found:
            entries[found[1]] = _joined([found[2], *body])
    return entries


def _numpy_entry(head: str, body: list[str]) -> dict[str, str]:
    """One entry may describe several parameters, as in `x, y : int`."""
    found = _NUMPY_ENTRY.fullmatch(head)
    names = found[1].split(",") if found else []
    return {name.strip(" *"): _joined(body) for name in names}


def _joined(lines: list[str]) -> str:
    return " ".join(" ".join(lines).split())
