"""Reads JSON with comments, TOML and YAML, and finds where in the text a key and its value are.

Nothing here writes a whole document out again, since every writer changes some byte that it wasn't asked to.
"""

import contextlib
import json
import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tomlkit
import yaml
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, InlineTable, Item, Table

Keys = tuple[str, ...]  # The way to a value, from the top of its document.


class Member(NamedTuple):
    """The place of one key and its value."""

    start: int  # It is before any dotted keys that lead to the key.
    key: int
    value: int  # It is just after the : or =.
    end: int
    in_braces: bool  # Commas part it from its neighbours. Otherwise it has lines of its own.


class Syntax(NamedTuple):
    name: str
    parse: Callable[[str], Any]  # It raises ValueError, with the line and the cause, and quotes nothing.
    locate: Callable[[str, Keys], Member | None]
    spell: Callable[[Any], str]  # It gives a value on one line.
    spell_key: Callable[[str], str]  # It gives a key with its : or =.


def at(document: Any, keys: Keys) -> Any:
    """The value there, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


# JSON

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_BETWEEN = re.compile(r"[\s,]*")


def _plain_json(text: str) -> str:
    """Comments and trailing commas become spaces, so that all the rest keeps its place."""
    with contextlib.suppress(ValueError):  # Claude Code's file can have megabytes, and has no comments.
        json.loads(text)
        return text
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    return text


def _parse_json(text: str) -> Any:
    plain = _plain_json(text)
    try:
        return json.loads(plain) if plain.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg.removesuffix(' at')} (at line {error.lineno}, column {error.colno})") from None


def _locate_json(text: str, keys: Keys) -> Member | None:
    plain, member = _plain_json(text), None
    for key in keys:
        member = dict(_json_members(plain, member.value if member else 0)).get(key)
        if member is None:
            break
    return member


def _json_members(plain: str, place: int) -> Iterator[tuple[str, Member]]:
    def next_token(place: int) -> int:
        return between.end() if (between := _BETWEEN.match(plain, place)) else place

    decode = json.JSONDecoder().raw_decode
    place = next_token(place)
    if not plain.startswith("{", place):
        return
    start = next_token(place + 1)
    while plain[start] != "}":
        key, place = decode(plain, start)
        value = plain.index(":", place) + 1
        _, end = decode(plain, next_token(value))
        yield key, Member(start, start, value, end, in_braces=True)
        start = next_token(end)


def _spell_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


# TOML

_TOML_KEY = r"""(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')"""
_TOML_KEYS = rf"(?P<dotted>(?:{_TOML_KEY}[ \t]*\.[ \t]*)*){_TOML_KEY}[ \t]*=(?P<gap>[ \t]*)"
_MARKER = "\0here"


def _locate_toml(text: str, keys: Keys) -> Member | None:
    """tomlkit knows how a value is spelt, but not where. Of the places with that spelling, one changes the value."""
    try:
        document = tomlkit.parse(text)
    except TOMLKitError:
        return None
    parent = at(document, keys[:-1])
    if not isinstance(parent, dict) or keys[-1] not in parent:
        return None
    item: Item = tomlkit.item(parent[keys[-1]])
    if isinstance(item, Table | AoT):
        return None
    in_braces = any(isinstance(at(document, keys[:depth]), InlineTable) for depth in range(len(keys)))
    for found in re.finditer(rf"(?<![^\s{{,]){_TOML_KEYS}{re.escape(item.as_string())}", text):
        value = found.start("gap")
        try:
            marked = tomllib.loads(text[:value] + json.dumps(_MARKER) + text[found.end() :])
        except ValueError:
            continue
        if at(marked, keys) == _MARKER:
            return Member(found.start(), found.end("dotted"), value, found.end(), in_braces)
    return None


def _spell_toml(value: Any) -> str:
    if not isinstance(value, dict):
        return str(tomlkit.item(value).as_string())
    return "{ " + ", ".join(f"{_spell_toml_key(key)} {_spell_toml(each)}" for key, each in value.items()) + " }"


def _spell_toml_key(key: str) -> str:
    return f"{tomlkit.key(key).as_string()} ="


# YAML


def _parse_yaml(text: str) -> Any:
    try:
        return yaml.safe_load(text) or {}
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = re.sub(r""" ['"].{4,}['"]""", "", error.problem or "")  # A token can look like an alias or a tag.
        raise ValueError(cause + (f" (at line {mark.line + 1}, column {mark.column + 1})" if mark else "")) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ValueError(f"{error.reason} (at line {line})") from None


class _PlacesLoader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """An alias stays where it is written, and doesn't stand for its anchor's text."""
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        alias = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.ScalarNode("", "", alias.start_mark, alias.end_mark)


def _locate_yaml(text: str, keys: Keys) -> Member | None:
    node: Any = yaml.compose(text, _PlacesLoader)
    member = None
    for key in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        found = [(name, value) for name, value in pairs if name.value == key]
        if not found:
            return None
        (name, value), in_braces = found[-1], bool(node.flow_style)
        start, colon = name.start_mark.index, text.find(":", name.end_mark.index)
        member, node = Member(start, start, colon + 1, _yaml_end(text, value), in_braces), value
    return member


def _yaml_end(text: str, node: Any) -> int:
    """A block's own mark is at whatever comes next, which is after any comments."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return len(text[: node.end_mark.index].rstrip())


def _spell_yaml(value: Any) -> str:
    return yaml.safe_dump(value, default_flow_style=True, default_style='"', allow_unicode=True, width=2**31).strip()


def _spell_yaml_key(key: str) -> str:
    is_plain = key.isidentifier() and yaml.safe_load(key) == key
    return f"{key if is_plain else _spell_yaml(key)}:"


JSON = Syntax("JSON", _parse_json, _locate_json, _spell_json, lambda key: f"{_spell_json(key)}:")
TOML = Syntax("TOML", tomllib.loads, _locate_toml, _spell_toml, _spell_toml_key)
YAML = Syntax("YAML", _parse_yaml, _locate_yaml, _spell_yaml, _spell_yaml_key)
