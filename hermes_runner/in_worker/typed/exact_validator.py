"""Rebuilds a pydantic validator, so that it refuses what it would change or drop, and leaves a wrong branch early.

What we add to its core schema are tagged unions. Their discriminator sees a value first, and pydantic then still reads
that value as JSON, which it wouldn't after a validator function. Only in JSON does a strict model take text for a date.
"""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from pydantic_core import PydanticCustomError, SchemaValidator, ValidationError, core_schema

from hermes_runner.in_worker.typed import misreadings
from hermes_runner.registry import RejectedError

Node = dict[str, Any]

_ERRORS_SHOWN = 5
_LONGEST_PATH = 200
# These usually come from a union's wrong branch, so they are shown last.
_OF_WRONG_BRANCHES = ("missing", "literal_error", "extra_forbidden")
_RULE = "exact"
_TAG = "\0"  # opens our tags, which pydantic puts in an error's path
_RECORDS = ("model-fields", "typed-dict", "dataclass-args")
_NOT_SCHEMAS = ("metadata", "serialization", "default", "expected", "members", "config", "custom_error_context")
# These run none of the tool's code, and accept from Python whatever they accept from JSON.
_PLAIN = {"any", "none", "bool", "int", "float", "str", "literal", "enum", "list", "nullable", "union"}
_TRIES = 32  # how often each object may be tried for each class that it might be

_tries_left: ContextVar[Iterator[bool]] = ContextVar("tries_left")


class _AmbiguousError(Exception):
    """Level after level fits several classes, and pydantic would try every combination to find the best."""


class ExactValidator:
    def __init__(self, schema: Any, config: Any = None, first_fit: bool = False, skips_init: bool = False) -> None:
        """With `first_fit`, a union of classes takes the first that fits without converting between JSON's types."""
        self._schema, self._config, self._first_fit = schema, config, first_fit
        self._skips_init, self._has_own_init = skips_init, False
        self._definitions = schema.get("definitions", [])
        self._classes: set[type] = set()
        rebuilt = self._rebuild(schema, config or {})
        with _as_incomplete(self._classes):
            self._validator = SchemaValidator(rebuilt, config)

    def convert(self, arguments: dict[str, Any]) -> Any:
        try:
            return self._validate(arguments)
        except ValidationError as error:
            raise invalid_arguments(error) from None

    def check(self, arguments: dict[str, Any]) -> None:
        """Check the arguments for a framework that converts them itself, and words other mistakes its own way."""
        try:
            self._validate(arguments)
        except ValidationError as error:
            if _is_inexact(error):
                raise invalid_arguments(error) from None

    def _validate(self, arguments: dict[str, Any]) -> Any:
        if self._has_own_init:
            self._check_without_init(arguments)
        text = json.dumps(arguments)
        token = _tries_left.set(itertools.repeat(True, _TRIES * text.count("{") * (len(self._classes) + 1)))
        try:
            return self._validator.validate_json(text, strict=self._first_fit or None)
        except _AmbiguousError:
            if self._first_fit:
                reason = "they fit several kinds of object, level after level. Give the field that tells them apart"
                raise RejectedError("invalid_arguments", reason) from None
            return self._by_first_fit._validate(arguments)
        finally:
            _tries_left.reset(token)

    def _check_without_init(self, arguments: dict[str, Any]) -> None:
        """A model's own `__init__` converts with the class's validator, and not with ours."""
        try:
            self._without_init._validate(arguments)
        except Exception as error:  # The tool's validators may rely on what `__init__` does.
            if isinstance(error, ValidationError) and _is_inexact(error):
                raise

    @functools.cached_property
    def _without_init(self) -> "ExactValidator":
        return ExactValidator(self._schema, self._config, skips_init=True)

    @functools.cached_property
    def _by_first_fit(self) -> "ExactValidator":
        return ExactValidator(self._schema, self._config, first_fit=True, skips_init=self._skips_init)

    def _rebuild(self, part: Any, config: Any) -> Any:
        if type(part) in (list, tuple):
            return type(part)(self._rebuild(member, config) for member in part)
        if not isinstance(part, dict):
            return part
        if not isinstance(kind := part.get("type"), str):  # fields by name, or choices by tag
            return {key: self._rebuild(member, config) for key, member in part.items()}
        config = part.get("config", config)
        node = {key: member if key in _NOT_SCHEMAS else self._rebuild(member, config) for key, member in part.items()}
        if isinstance(node.get("cls"), type):
            self._classes.add(node["cls"])
        if node.get("custom_init"):
            node["custom_init"] = self._has_own_init = not self._skips_init
        if kind in misreadings.BY_TYPE:
            return _behind(functools.partial(_refuse, misreadings.BY_TYPE[kind]), node)
        if kind == "union" and self._first_fit and "definition-ref" in _kinds(part):
            node["mode"] = "left_to_right"
        if _kinds(part.get("keys_schema")) - {"any", "str"}:
            keys = core_schema.definitions_schema(core_schema.dict_schema(part["keys_schema"]), self._definitions)
            merged = functools.partial(_merged_keys, SchemaValidator(keys, config))
            return _behind(functools.partial(_refuse, merged), node)
        if kind in _RECORDS:
            if node.get("extra_behavior") in (None, "ignore"):
                node["extra_behavior"] = config.get("extra_fields_behavior") or "forbid"
            if "definition-ref" in _kinds(part):
                outline = SchemaValidator(_outline(part, node["extra_behavior"]), config)
                return _behind(functools.partial(_check_outline, outline), node)
        return node


def checker_of(model: Any) -> Callable[[dict[str, Any]], None]:
    """A framework's tool may have a JSON Schema or nothing in the place of a model, and then nothing is converted."""
    schema = getattr(model, "__pydantic_core_schema__", None)
    return ExactValidator(dict(schema)).check if schema else lambda _: None


def invalid_arguments(error: ValidationError) -> RejectedError:
    """Word pydantic's errors like the schema's own."""
    complaints = []
    ranked = sorted(error.errors(), key=lambda each: (each["type"] in _OF_WRONG_BRANCHES, -len(_steps(each["loc"]))))
    for each in ranked[:_ERRORS_SHOWN]:
        steps = _steps(each["loc"])
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
        if len(path) > _LONGEST_PATH:
            path = "…" + path[-_LONGEST_PATH:]
        complaints.append(f"at ${path}, {each['msg'][:400]} (rule: {each['type']})")
    return RejectedError("invalid_arguments", "; ".join(complaints))


def _is_inexact(error: ValidationError) -> bool:
    return any(each["type"] in (_RULE, "extra_forbidden") for each in error.errors())


def _steps(location: tuple[str | int, ...]) -> list[str | int]:
    return [step for step in location if not str(step).startswith(_TAG) and "tagged-union[" not in str(step)]


def _behind(check: Callable[[Any], None], node: Node) -> Any:
    """A discriminator can't word an error, so after a failure it picks a choice that runs the check again."""

    def tag_of(value: Any) -> str:
        try:
            check(value)
        except ValueError:
            return _TAG + "refused"
        return _TAG

    inner = {key: member for key, member in node.items() if key != "ref"}
    choices: Any = {_TAG: inner, _TAG + "refused": core_schema.no_info_plain_validator_function(check)}
    return core_schema.tagged_union_schema(choices, tag_of, ref=node.get("ref"))


def _refuse(misreading: Callable[[Any], str], value: Any) -> None:
    if reason := misreading(value):
        raise PydanticCustomError(_RULE, "{reason}", {"reason": reason})


def _merged_keys(keys: SchemaValidator, value: Any) -> str:
    with contextlib.suppress(ValidationError, TypeError):  # the dict's own validator says what is wrong
        if isinstance(value, dict) and len(keys.validate_json(json.dumps(dict.fromkeys(value)))) < len(value):
            return "two of its keys mean the same, so a value would be lost"
    return ""


def _kinds(part: Any) -> set[str]:
    """The types of all the nodes in part of a schema."""
    if isinstance(part, list | tuple):
        return set().union(*map(_kinds, part))
    if not isinstance(part, dict):
        return set()
    if not isinstance(part.get("type"), str):
        return _kinds(list(part.values()))
    return {part["type"]} | _kinds([member for key, member in part.items() if key not in _NOT_SCHEMAS])


def _outline(record: Node, extra_behavior: str) -> Any:
    """The record with its names and its plain fields. It takes anything for the rest, and so doesn't recurse."""

    def shallow(schema: Any) -> Any:
        if schema["type"] == "default":
            inner = shallow(schema["schema"])
            return core_schema.with_default_schema(
                inner, default=None, validate_default=False, on_error=schema.get("on_error")
            )
        return schema if _kinds(schema) <= _PLAIN else core_schema.any_schema()

    fields = record["fields"]
    if isinstance(fields, dict):
        fields = {name: {**field, "schema": shallow(field["schema"])} for name, field in fields.items()}
    else:
        fields = [{**field, "schema": shallow(field["schema"])} for field in fields]
    kept = {key: member for key, member in record.items() if not key.startswith("extras_")}
    return {**kept, "fields": fields, "extra_behavior": extra_behavior}


def _check_outline(outline: SchemaValidator, value: Any) -> None:
    """pydantic reads all of each branch of a union, even after its tag has failed. That multiplies at every level."""
    if not next(_tries_left.get(itertools.repeat(True)), False):
        raise _AmbiguousError
    if isinstance(value, dict):
        outline.validate_python(value, strict=False)


@contextlib.contextmanager
def _as_incomplete(classes: set[Any]) -> Iterator[None]:
    """Mark classes incomplete for a while, since pydantic ignores the schema and reuses a complete one's validator."""
    complete = [kind for kind in classes if vars(kind).get("__pydantic_complete__")]
    for kind in complete:
        kind.__pydantic_complete__ = False
    try:
        yield
    finally:
        for kind in complete:
            kind.__pydantic_complete__ = True
