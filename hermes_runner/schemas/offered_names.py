"""Stand-ins for the names of tools and properties that a model's API would refuse, and the way back from them.

This runs in the runner, on whatever schema a worker sent, so it trusts no shape and runs none of its patterns.
"""

import copy
import json
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hermes_runner.schemas import drafts
from hermes_runner.schemas.drafts import Schema
from hermes_runner.schemas.references import References, unescape
from hermes_runner.strict_json import MAX_VALUE_DEPTH
from hermes_sandbox.faults import rejected

_LONGEST = 64
_REFUSED_IN_PROPERTY = re.compile(r"[^a-zA-Z0-9_.-]")  # Anthropic's API refuses these.
_BY_PROPERTY = ("properties", "dependentSchemas", "dependentRequired", "dependencies")
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_TOKEN = re.compile(r'(?P<string>"[^"\\]*(?:\\.[^"\\]*)*"?)(?P<colon>\s*:)?|[{}\[\],]', re.DOTALL)
_HOLDS_JSON = re.compile(r"\s*[\[{]")


def for_tools(names: Collection[str]) -> dict[str, str]:
    """The stand-in for each name that needs one. Gemini wants a letter or an underscore first."""
    return _distinct({name: f"_{name}" for name in names if not re.match("[a-zA-Z_]", name)}, names)


def _distinct(wishes: dict[str, str], names: Iterable[str]) -> dict[str, str]:
    """No stand-in is anything's real name, so real names go on working."""
    taken, stand_ins = set(names), {}
    for name, wish in sorted(wishes.items()):
        stand_in, checksum = wish, zlib.crc32(ascii(name).encode())
        while stand_in in taken or len(stand_in) > _LONGEST:
            stand_in, checksum = f"{wish[: _LONGEST - 9]}_{checksum % 2**32:08x}", checksum + 1
        taken.add(stand_in)
        stand_ins[name] = stand_in
    return stand_ins


def with_stand_ins(parameters: object) -> object:
    """A copy with its properties renamed, or the schema itself if none needs that."""
    if not PropertyNames(parameters).stand_ins:
        return parameters
    return PropertyNames(copy.deepcopy(parameters)).rename()


class PropertyNames:
    """The names of the properties in one tool's `parameters`, at any depth."""

    def __init__(self, parameters: object) -> None:
        self._root = parameters if isinstance(parameters, dict) else {}
        self._schemas = list(drafts.subschemas(self._root))
        self._references = References(self._root, self._schemas)
        seen = set(map(id, self._schemas))
        for schema in self._schemas:  # It grows, since a reference may lead under any keyword.
            if id(target := self._references.target(schema)) not in seen:
                self._schemas += [inner for inner in drafts.subschemas(target) if id(inner) not in seen]
                seen.update(map(id, drafts.subschemas(target)))
        declared = {name for schema in self._schemas for name in _named(schema, "properties")}
        wishes = {name: _spelling(name) for name in declared if not _is_accepted(name)}
        self.stand_ins = _distinct(wishes, (name for schema in self._schemas for name in _mentioned(schema)))

    def rename(self) -> Schema:
        """Changes the schema."""
        for schema in self._schemas:
            for name, inner in _named(schema, "properties").items():
                if isinstance(inner, dict) and _has_lost_words(name):
                    inner["description"] = f"{name}: {inner.get('description', '')}".removesuffix(": ")
            for keyword in _BY_PROPERTY:
                if named := _named(schema, keyword):
                    schema[keyword] = {self.stand_ins.get(name, name): inner for name, inner in named.items()}
            for names in _lists_of_names(schema):
                names[:] = [self.stand_ins.get(name, name) if isinstance(name, str) else name for name in names]
            if isinstance(schema.get("$ref"), str):
                schema["$ref"] = re.sub(r"(?<=/properties/)[^/]*", self._renamed_step, schema["$ref"])
        return self._root

    def _renamed_step(self, step: re.Match[str]) -> str:
        return self.stand_ins.get(unescape(step[0]), step[0])

    def restore(self, packed: bytes) -> bytes:
        """A call's arguments with the real names. Raises FaultError where one is given under both of its names."""
        try:
            text = packed.decode(errors="surrogatepass")
            return self._restored(text, _Place(self, self.applying([self._root]), {})).encode(errors="surrogatepass")
        except (ValueError, RecursionError) as error:
            raise rejected("invalid_arguments", f"they are not JSON ({error})") from None

    def _restored(self, text: str, place: "_Place") -> str:
        """Only keys are rewritten, so that every value reaches the worker as it was spelt."""
        inside: list[_Container] = []

        def rewrite(token: re.Match[str]) -> str:
            nonlocal place
            if len(inside) > MAX_VALUE_DEPTH:
                raise rejected("invalid_arguments", "they nest too deeply")
            if token["colon"] and inside:
                key, holder = json.loads(token["string"]), inside[-1]
                name = holder.place.real_names.get(key, key)
                if holder.keys.setdefault(name, key) != key:
                    raise rejected("invalid_arguments", f"{name!r} is given twice, once as {self.stand_ins[name]!r}")
                place = holder.place.member(name)
                return token[0] if name == key else json.dumps(name) + token["colon"]
            if token["string"]:
                # Models often send an object as text, which the worker then reads for them.
                if place.is_container and _HOLDS_JSON.match(value := json.loads(token["string"])):
                    return json.dumps(self._restored(value, place), ensure_ascii=False)
            elif token[0] == "{":  # The worker also puts a lone item in a list.
                inside.append(_Container(place.item(0) if place.types & {"array", "object"} == {"array"} else place))
            elif token[0] == "[":
                inside.append(_Container(place, 0))
                place = place.item(0)
            elif inside and token[0] != ",":
                inside.pop()
            elif inside and inside[-1].index is not None:
                inside[-1].index += 1
                place = inside[-1].place.item(inside[-1].index)
            return token[0]

        return _TOKEN.sub(rewrite, text)

    def applying(self, schemas: Iterable[object]) -> list[Schema]:
        """These, with all that may apply to the same value by way of them."""
        found: dict[int, Schema] = {}
        pending = list(schemas)
        while pending:
            schema = pending.pop()
            if not isinstance(schema, dict) or id(schema) in found:
                continue
            found[id(schema)] = schema
            target = self._references.target(schema)
            if target is None and schema.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
                return self._schemas  # It could lead to any of them.
            pending += [target, *(inner for keyword in _IN_PLACE for inner in _one_or_more(schema, keyword))]
            pending += [*_named(schema, "dependentSchemas").values(), *_named(schema, "dependencies").values()]
        return list(found.values())


class _Place:
    """Somewhere in the arguments. A key is a stand-in only where a schema has its name, and not in a free-form map."""

    def __init__(self, names: PropertyNames, schemas: list[Schema], known: dict[frozenset[int], "_Place"]) -> None:
        self._names = names
        self._schemas = schemas
        self._known = known
        self._inner: dict[str | int | None, _Place] = {}
        self._mentioned = {name for schema in self._schemas for name in _mentioned(schema)}
        self.real_names = {names.stand_ins[name]: name for name in self._mentioned if name in names.stand_ins}
        self.types = {str(kind) for schema in self._schemas for kind in _one_or_more(schema, "type")}
        self.is_container = "string" not in self.types and not self.types.isdisjoint(("object", "array"))

    def member(self, name: str) -> "_Place":
        key = name if name in self._mentioned else None
        if key not in self._inner:
            self._inner[key] = self._under(each for schema in self._schemas for each in _member(schema, key))
        return self._inner[key]

    def item(self, index: int) -> "_Place":
        index = min(index, self._positions)
        if index not in self._inner:
            self._inner[index] = self._under(each for schema in self._schemas for each in _item(schema, index))
        return self._inner[index]

    def _under(self, schemas: Iterable[object]) -> "_Place":
        """Places with the same schemas are one, so a recursive schema costs no more for deep arguments."""
        applying = self._names.applying(schemas)
        identity = frozenset(map(id, applying))
        if identity not in self._known:
            self._known[identity] = _Place(self._names, applying, self._known)
        return self._known[identity]

    @cached_property
    def _positions(self) -> int:
        return max((len(_prefix(schema)) for schema in self._schemas), default=0)


@dataclass
class _Container:
    """An object or an array that is being read."""

    place: _Place
    index: int | None = None  # its position, if it is in an array
    keys: dict[str, str] = field(default_factory=dict)  # each real name so far, with how it was written


def _is_accepted(name: str) -> bool:
    return 0 < len(name) <= _LONGEST and not _REFUSED_IN_PROPERTY.search(name)


def _has_lost_words(name: str) -> bool:
    """Whether a stand-in would no longer tell the model what the property is for."""
    return len(name) > _LONGEST or any(each.isalnum() and not each.isascii() for each in name)


def _spelling(name: str) -> str:
    letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return _REFUSED_IN_PROPERTY.sub("_", letters).strip("_.-") or "field"


def _named(schema: Schema, keyword: str) -> Schema:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}


def _one_or_more(schema: Schema, keyword: str) -> list[Any]:
    value = schema.get(keyword, [])
    return value if isinstance(value, list) else [value]


def _lists_of_names(schema: Schema) -> list[list[Any]]:
    needs = (*_named(schema, "dependentRequired").values(), *_named(schema, "dependencies").values())
    return [names for names in (schema.get("required"), *needs) if isinstance(names, list)]


def _mentioned(schema: Schema) -> Iterator[str]:
    for names in (*(_named(schema, keyword) for keyword in _BY_PROPERTY), *_lists_of_names(schema)):
        yield from (name for name in names if isinstance(name, str))


def _member(schema: Schema, name: str | None) -> list[Any]:
    if name is not None and name in _named(schema, "properties"):
        return [schema["properties"][name]]
    patterned = _named(schema, "patternProperties").values()
    return [*patterned, schema.get("additionalProperties"), schema.get("unevaluatedProperties")]


def _prefix(schema: Schema) -> list[Any]:
    return next((value for value in (schema.get("prefixItems"), schema.get("items")) if isinstance(value, list)), [])


def _item(schema: Schema, index: int) -> list[Any]:
    rest = [schema.get(keyword) for keyword in ("items", "additionalItems", "unevaluatedItems")]
    return [*(_prefix(schema)[index : index + 1] or rest), schema.get("contains")]
