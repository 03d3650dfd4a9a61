"""A handler gets an int wherever its schema wants an integer, however the number was written."""

import json

import pytest

from hermes_runner.in_worker.arguments.full_check import FullCheck
from support import call

INTEGER, NUMBER = {"type": "integer"}, {"type": "number"}


def kind(name, n):
    return {"properties": {"kind": {"const": name}, "n": n}}


BY_SIZE = {
    "if": {"properties": {"size": {"const": 1}}},
    "then": {"properties": {"a": INTEGER}},
    "else": {"properties": {"b": INTEGER}},
}
CASES = [
    (INTEGER, "3.0", "3"),
    (INTEGER, "-0.0", "0"),
    (INTEGER, "1e23", str(10**23)),
    ({"type": ["integer", "null"]}, "3.0", "3"),
    ({"items": INTEGER}, "[1.0, 2]", "[1, 2]"),
    ({"prefixItems": [NUMBER], "unevaluatedItems": INTEGER}, "[1.0, 2.0]", "[1.0, 2]"),
    ({"$ref": "#/$defs/count"}, "3.0", "3"),
    ({"$ref": "#"}, '{"x": {"n": 3.0}}', '{"x": {"n": 3}}'),
    ({"allOf": [NUMBER, INTEGER, INTEGER]}, "3.0", "3"),
    ({"anyOf": [False, {"type": "null"}, {"items": INTEGER}]}, "[3.0]", "[3]"),
    ({"oneOf": [kind("a", NUMBER), kind("b", INTEGER)]}, '{"kind": "b", "n": 3.0}', '{"kind": "b", "n": 3}'),
    ({"oneOf": [kind("a", NUMBER), kind("b", INTEGER)]}, '{"kind": "a", "n": 3.0}', '{"kind": "a", "n": 3.0}'),
    ({"properties": {"a": NUMBER}, "additionalProperties": INTEGER}, '{"a": 1.0, "b": 2.0}', '{"a": 1.0, "b": 2}'),
    ({"unevaluatedProperties": INTEGER}, '{"a": 1.0}', '{"a": 1}'),
    (BY_SIZE, '{"size": 1.0, "a": 1.0, "b": 1.0}', '{"size": 1.0, "a": 1, "b": 1.0}'),
    ({"enum": [1, 2]}, "2.0", "2"),
    ({"enum": [1.5, 2.0]}, "2.0", "2.0"),
    ({**NUMBER, "enum": [1, 2]}, "2.0", "2.0"),
    (NUMBER, "3.0", "3.0"),
    ({"type": ["integer", "number"]}, "3.0", "3.0"),
    ({"anyOf": [INTEGER, NUMBER]}, "3.0", "3.0"),
    ({}, "3.0", "3.0"),
]


@pytest.mark.parametrize("coerce", [True, False])
@pytest.mark.parametrize(("schema", "sent", "received"), CASES, ids=json.dumps)
def test_whole_number_is_an_int_only_where_an_integer_is_wanted(schema, sent, received, coerce):
    parameters = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "properties": {"x": schema, "n": INTEGER},
        "$defs": {"count": INTEGER},
    }

    arguments, complaint = FullCheck(parameters).judge({"x": json.loads(sent)}, coerce)

    assert (json.dumps(arguments["x"]), complaint) == (received, "")


@pytest.mark.parametrize("draft", ["draft-04", "draft-07"])
def test_it_holds_in_older_drafts_and_inside_a_repair(draft):
    ids = {"type": "array", "items": INTEGER}
    parameters = {"$schema": f"http://json-schema.org/{draft}/schema#", "properties": {"ids": ids}}

    assert repr(FullCheck(parameters).judge({"ids": "[1.0]"}, coerce=True)) == repr(({"ids": [1]}, ""))


def test_handler_in_a_worker_can_count_with_it(project):
    project.tool("count", "return list(range(args['n']))", parameters={"properties": {"n": INTEGER}})

    assert project.runner().call("count", '{"n": 3.0}') == "[0, 1, 2]"


def test_decimal_is_a_multiple_as_it_was_written(project):
    project.tool("pay", parameters={"type": "object", "properties": {"price": {"type": "number", "multipleOf": 0.01}}})
    runner = project.runner()

    assert call(runner, "pay", {"price": 19.99}) == {"price": 19.99}
    assert call(runner, "pay", {"price": 19.999})["error_type"] == "invalid_arguments"
