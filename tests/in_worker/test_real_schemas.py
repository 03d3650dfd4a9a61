"""Schemas and arguments as real generators and models write them."""

import re
import warnings

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_runner.in_worker.arguments import patterns
from hermes_runner.in_worker.arguments.full_check import FullCheck
from hermes_runner.schemas.offered_schema import offered
from support import call

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def having(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def closed(*required, **properties):
    return {**having(*required, **properties), "additionalProperties": False}


PETS = {
    "oneOf": [closed("kind", kind={"const": "cat"}, lives=INTEGER), closed("kind", kind={"const": "dog"}, age=INTEGER)]
}


@pytest.mark.parametrize(
    ("schema", "sent", "received"),
    [
        (having(a=INTEGER, b=INTEGER), {"a": None, "b": "1"}, {"b": 1}),
        (having(a={"enum": ["x"]}, b={"type": ["string", "null"]}), {"a": None, "b": None}, {"b": None}),
        (having(a={"anyOf": [INTEGER, STRING]}, then={"allOf": [STRING]}), {"a": None, "then": None}, {}),
        (having(a={"items": having(b=STRING)}), {"a": [{"b": None}]}, {"a": [{}]}),
        (having(a=having(b=STRING)), {"a": '{"b": null}'}, {"a": {}}),
        (having(a={"anyOf": [having(b=STRING), {"type": "null"}]}), {"a": {"b": None}}, {"a": {}}),
        (
            {"allOf": [{"$ref": "#/$defs/o"}], "$defs": {"o": having(a={"$ref": "#/$defs/i"}), "i": INTEGER}},
            {"a": None},
            {},
        ),
        (PETS, {"kind": "dog", "lives": None, "age": None}, {"kind": "dog"}),
        (PETS, {"kind": "cat", "lives": 9, "age": None}, {"kind": "cat", "lives": 9}),
    ],
)
def test_null_for_an_optional_argument_counts_as_left_out(schema, sent, received):
    assert FullCheck(schema).judge(sent, coerce=False)[1]
    assert FullCheck(schema).judge(sent, coerce=True) == (received, "")


@pytest.mark.parametrize(
    ("schema", "sent", "complaint"),
    [
        (having("a", a=INTEGER), {"a": None}, "at $.a, None is not"),
        ({"allOf": [having(a=INTEGER), {"required": ["a"]}]}, {"a": None}, "at $.a, None is not"),
        (having(a={"items": INTEGER}), {"a": [None]}, "at $.a[0], None is not"),
        (having(a={"additionalProperties": INTEGER}), {"a": {"a": None}}, "at $.a.a, None is not"),
        (closed(a=INTEGER), {"b": None}, "'b' was unexpected"),
    ],
)
def test_any_other_null_is_still_refused(schema, sent, complaint):
    assert complaint in FullCheck(schema).judge(sent, coerce=True)[1]


LETTERS = {"patternProperties": {r"^\p{L}+$": INTEGER, r"^\d\Z": INTEGER}}
PAIR = {"type": "array", "items": [INTEGER, {"$ref": "#/properties/x/items/0"}], "additionalItems": False}
VERDICTS = [
    ({"pattern": r"^\p{L}+$"}, "é汉", "a\ud800"),
    ({"pattern": r"^[\p{Lu}\_]+\-$"}, "É_-", "p{Lu}-"),
    ({"pattern": r"^(?<n>.)\k<n>$"}, "😀😀", "ab"),
    ({"pattern": r"^\u{1F600}\cJ[^]$"}, "😀\n\n", "😀\n"),
    ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a b"),
    ({"pattern": r"^\d\Z"}, "٣", "3Z"),  # Python's meaning
    (LETTERS, {"é": 1, "-": ""}, {"é": ""}),
    ({**LETTERS, "additionalProperties": False}, {"é": 1, "٣": 1}, {"-": 1}),
    ({**LETTERS, "additionalProperties": STRING}, {"é": 1, "-": ""}, {"-": 1}),
    ({"allOf": [LETTERS], "unevaluatedProperties": False}, {"é": 1}, {"-": 1}),
    (PAIR, [1, 2], [1, "two"]),
    (PAIR, [1, 2], [1, 2, 3]),
    ({"items": [{"$ref": "#n"}], "definitions": {"n": {"$id": "#n", "const": 1}}}, [1, ""], [2]),
    ({"minimum": 0, "exclusiveMinimum": True, "maximum": 1, "exclusiveMaximum": False}, 1, 0),
    ({"properties": {"a": {"required": True}}}, {"a": 1}, {}),
    ({"properties": {"a": {"items": [{}]}}, "dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
]


def test_ecmascript_patterns_and_older_drafts_load_and_are_enforced(project):
    schemas = {f"t{number}": having(x=schema) for number, (schema, _, _) in enumerate(VERDICTS)}
    register = "registry.register(name, 'test', {'parameters': schema}, lambda args: {})"
    project.write(
        "tools/all.py", f"from tools.registry import registry\nfor name, schema in {schemas!r}.items(): {register}"
    )
    project.list(*schemas)
    runner = project.runner()

    for name, (schema, good, bad) in zip(schemas, VERDICTS, strict=True):
        assert call(runner, name, {"x": good}) == {}, schema
        assert call(runner, name, {"x": bad})["error_type"] == "invalid_arguments", schema


@pytest.mark.parametrize("pattern", ["(", "a)", "[z-a]", "a{2,1}", "a**", r"\p{Nope}", r"\Aa\q", "(?<n>"])
def test_invalid_pattern_is_a_flaw(pattern):
    assert "regex" in FullCheck(having(x={"pattern": pattern})).flaw()


def test_pattern_that_python_reads_imports_no_library(project):
    body = "import sys; return [name for name in ('regress', 'jsonschema') if name in sys.modules]"
    project.tool("plain", body, parameters=having(x={"pattern": "^[a-z]{2,3}(-[0-9]+)?$"}, y={"pattern": "(?i)a"}))

    assert call(project.runner(), "plain", {"x": "ab-1", "y": "A"}) == []


PIECES = [*"[]()^$|*+?{},-\\.az09AdbxN&", "a-z", "(?:", "(?=", "{1,2}", "{2,1}", "[^", r"\d", "[a", "z]"]


@pytest.mark.slow
@settings(max_examples=1500, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_plain_pattern_always_compiles(pattern):
    if patterns.is_plain(pattern):
        with warnings.catch_warnings(action="error"):
            assert re.compile(pattern)


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (PETS, having("kind", kind={"anyOf": [{"const": "cat"}, {"const": "dog"}]}, lives=INTEGER, age=INTEGER)),
        ({"allOf": [having("a", a=INTEGER), having("b", b=STRING)], "not": {}}, having("a", "b", a=INTEGER, b=STRING)),
        (
            {"$ref": "#/$defs/a", "$defs": {"a": closed("b", b=STRING)}},
            {**closed("b", b=STRING), "$defs": {"a": closed("b", b=STRING)}},
        ),
        (
            {"anyOf": [having("a", a=INTEGER), having("a", b={"$ref": "#/anyOf/0/properties/a"})]},
            {**having("a", a=INTEGER, b={"$ref": "#/$defs/shared1"}), "$defs": {"shared1": INTEGER}},
        ),
        (having(x={"type": ["array", "null"]}), having(x={"type": ["array", "null"], "items": {}})),
        (
            having(x={"type": "array", "items": [INTEGER], "additionalItems": False}),
            having(x={"type": "array", "prefixItems": [INTEGER], "items": {}, "maxItems": 1}),
        ),
        ({"$ref": "#", "enum": [{}]}, {"type": "object", "properties": {}}),
    ],
)
def test_offered_form(schema, expected):
    assert offered(schema) == expected
    jsonschema.Draft202012Validator.check_schema(expected)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {**having(x=PETS, y=True), "$schema": "http://json-schema.org/draft-07/schema#", "dependencies": {"x": ["y"]}},
        having(anyOf={"default": {"type": "array"}}, items={"const": {"items": []}}, required=True),
    ],
)
def test_schema_that_apis_accept_is_offered_as_it_is(schema):
    assert repr(offered(schema)) == repr(schema)


def test_branches_that_share_branches_are_visited_once():
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}, {"$ref": f"#/$defs/{n + 1}"}]} for n in range(2000)}

    assert offered({"$ref": "#/$defs/0", "$defs": {**levels, "2000": having(a=STRING)}})["properties"] == {"a": STRING}


def test_runner_offers_the_accepted_form_and_enforces_the_original(project):
    project.tool("pet", parameters=PETS)
    runner = project.runner()

    assert runner.definitions()[0]["function"]["parameters"].keys() == {"type", "properties", "required"}
    assert runner.registry.get_schema("pet")["parameters"] == PETS
    assert call(runner, "pet", {"kind": "cat", "age": 3})["error_type"] == "invalid_arguments"
