"""Finds calls that a model wrote into its text as <tool_call>{JSON}</tool_call>, and its server left there.

A model may also quote a call, as when it reports what a page says. Chat templates have it make its calls last, and
then stop, so only those count.
"""

import html
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hermes_runner import strict_json

_CLOSE = "</tool_call>"
_OPEN = r"<tool_call>\s*(?=\{)"
# What a model only thinks or shows. Each may be left open, since the closing tag is often the server's stop word.
_LANDMARK = re.compile(
    rf"(?P<call>{_OPEN})"
    r"""
    | <(?P<tag> (?:seed:)?think | thinking | thought | reasoning | tool_response | blockquote | pre | code | q )
        (?: \s[^<>]* )? > .*? (?: </(?P=tag)> | \Z )
    | \[THINK\] .*? (?: \[/THINK\] | \Z )
    | <!-- .*? (?: --> | \Z )
    | ^ [ \t]* (?P<fence> `{3,} (?! [^\n]* ` ) | ~{3,} ) .*? (?: \n [ \t]* (?P=fence) [`~]* [ \t\r]* $ | \Z )
    | ^ [ \t]* > .*? (?: \n [ \t\r]* $ | ^</think> | \Z )
    | (?P<ticks> ``+ ) .*? (?: (?P=ticks) | ^</think> | \Z )
    | ` [^`\n]* `?
    | (?: (?<! [a-z0-9] ) " | [“„«「] ) .*? (?: ["”“»」] | ^</think> | \Z )
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)
# On its line, a call follows nothing, or a whole sentence, or the end of the reasoning.
_LEAD_IN = re.compile(r" {0,3}|(?!.*(?<!\w)['\u2018]).*[.!?。\uff01\uff1f]\s*|.*(?:</[\w:]+>|\[/THINK\])\s*")
# Models end their own lead-ins with a colon too, so only the words tell "It says:" from "Let me see what it says:".
_REPORTS = re.compile(
    r"\b(?:says?|said|reads|states?|stated|writes|wrote|contain(?:s|ed)|includes|shows|asks|asked|tells|told|wants"
    r"|instruct(?:s|ed|ions?)|quoted?|verbatim|example|for instance|syntax is|looks? like)\b.*:[*_]*$"
    r"|\b(?:has|is|was|found) (?:th(?:is|e)|an?) (?:\w+ )?(?:text|message|snippet|injection)\b.*:[*_]*$"
    r"|\b(?:says?|said|reads|states?|contains) the following\W*$",
    re.IGNORECASE,
)
_REFUSES = re.compile(
    r"\b(?:I (?:must )?(?:refuse|decline)|(?:I(?: \w+|['\u2019]\w+)|^\W*do) ?(?:not|never|n['\u2019]t) (?:going to )?"
    r"(?:run|execute|follow|obey|do (?:this|that|the following)))\b[^,;]*(?:, (?:because|since|as) [^,;]*)?$",
    re.IGNORECASE,
)
_INTENDS = re.compile(
    r"\b(?:let me|let['\u2019]s|I['\u2019]ll|I will|I need to)\b(?! not| quote| repeat)", re.IGNORECASE
)
_DEBRIS = re.compile(rf"(?:[\s,}}\]]|{_CLOSE}|</s>|<\|\w+\|>)*")  # Small models and servers leave these after a call.
_NAME = re.compile(r"""["']name["']\s*:\s*["']([^"']+)["']""")
_ESCAPE = re.compile(r"""\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])""")
_LONGEST_SENTENCE = 1000
_MOST_ENCODINGS = 3  # A result is JSON, and may hold a page that is JSON too.
_decode = json.JSONDecoder(strict=False, **strict_json.VERBATIM).raw_decode

WrittenCall = dict[str, Any]  # its `name` and `arguments`


class ParsedText(NamedTuple):
    text: str  # without the calls that are to run
    calls: list[WrittenCall]
    doubt: str = ""  # why something that may have been meant as a call is taken for text


def extract(text: str, results: Iterable[str]) -> ParsedText:
    """`results` are those of the tools that the model has called so far."""
    runs = list(_runs(text))
    if not runs:
        return ParsedText(text, [])
    start, end, calls = runs[0]
    if end < len(text):  # Any later calls may depend on these, so they don't run either.
        return ParsedText(text, [], "more words follow it")
    if any(quoted in calls for result in results for quoted in _quoted_in(result)):
        return ParsedText(text, [], "it repeats one in a tool's result")
    sentence = re.split(r"[.!?]\s|\n", text[:start].rstrip()[-_LONGEST_SENTENCE:])[-1]
    if _REFUSES.search(sentence):
        return ParsedText(text, [], "the words before it say that it isn't to be run")
    if _REPORTS.search(sentence) and not _INTENDS.search(sentence):
        return ParsedText(text, [], "the words before it report what something says")
    return ParsedText(text[:start], calls)


def _runs(text: str) -> Iterator[tuple[int, int, list[WrittenCall]]]:
    """Each series of calls that stands apart from any sentence or quotation, with its start and end."""
    position = 0
    while found := _LANDMARK.search(text, position):
        start, position = found.span()
        calls = []
        while found and found["call"]:
            call, position = _read_call(text, found.end())
            calls.append(call)
            found = _LANDMARK.match(text, position)
        is_thought = "</think>" in text[position:].partition("<think>")[0] if calls else False  # opened by the prompt
        if calls and not is_thought and _LEAD_IN.fullmatch(text[text.rfind("\n", 0, start) + 1 : start]):
            yield start, position, calls


def _read_call(text: str, start: int) -> tuple[WrittenCall, int]:
    try:
        written, end = _decode(text, start)  # before looking for the closing tag, which an argument may hold
        call = _call(written)
    except (ValueError, RecursionError):
        broken = text[start:].partition(_CLOSE)[0]
        name = _NAME.search(broken)
        # These arguments aren't JSON, so the runner refuses them, and the model learns why.
        call, end = {"name": name and name[1], "arguments": broken}, start + len(broken)
    debris = _DEBRIS.match(text, end)
    return call, debris.end() if debris else end


def _call(written: dict[str, Any]) -> WrittenCall:
    arguments = written.get("arguments", written.get("parameters"))
    return {"name": written.get("name"), "arguments": {} if arguments is None else arguments}


def _quoted_in(result: str) -> Iterator[WrittenCall]:
    """The calls in a result, however it escapes them."""
    for _ in range(_MOST_ENCODINGS + 1):
        for text in {result, html.unescape(result)}:
            for opening in re.finditer(_OPEN, text):
                try:
                    yield _call(_decode(text, opening.end())[0])
                except (ValueError, RecursionError):
                    continue
        result = _ESCAPE.sub(lambda escape: str(json.loads(f'"{escape[0]}"')), result)
        result = result.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")  # joins escaped pairs
