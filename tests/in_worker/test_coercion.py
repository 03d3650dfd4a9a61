"""Arguments are repaired only where the schema refuses them, nothing is lost, and the result passes."""

import copy
import json
from decimal import Decimal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_runner.in_worker.arguments.full_check import FullCheck
from support import call

INTEGER, NUMBER, BOOLEAN, STRING, NULL, ARRAY, OBJECT = (
    {"type": name} for name in ("integer", "number", "boolean", "string", "null", "array", "object")
)


def list_of(item):
    return {"type": "array", "items": item}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def either(*branches):
    return {"anyOf": list(branches)}


def judge(schema, value):
    arguments, complaint = FullCheck(record(x=schema)).judge({"x": copy.deepcopy(value)}, coerce=True)
    return arguments["x"], complaint


def exactly(value):
    """In Python 1 == 1.0 == True."""
    return json.dumps(value, sort_keys=True)


SHAPES = either(record(kind={"const": "a"}, id=INTEGER), record(kind={"const": "b"}, id=STRING, size=INTEGER))

REPAIRS = [
    (INTEGER, "5", 5),
    (INTEGER, " -5 ", -5),
    (INTEGER, "5.0", 5),
    (INTEGER, "1e3", 1000),
    (INTEGER, "1234567890123456789", 1234567890123456789),
    (NUMBER, "9007199254740993", 9007199254740993),
    (NUMBER, "5.5", 5.5),
    (BOOLEAN, "TRUE", True),
    (BOOLEAN, "false", False),
    (ARRAY, "[1,2]", [1, 2]),
    (ARRAY, 7, [7]),
    (OBJECT, '{"a": [12345678901234567890123]}', {"a": [12345678901234567890123]}),
    (list_of(STRING), "007", ["007"]),
    (list_of(INTEGER), "7", [7]),
    (list_of(INTEGER), '["1", 2]', [1, 2]),
    (list_of(record(n=INTEGER)), {"n": "1"}, [{"n": 1}]),
    (record(a=list_of(record(b=INTEGER, c=STRING))), {"a": [{"b": "5", "c": "5"}]}, {"a": [{"b": 5, "c": "5"}]}),
    (record(propertyNames=INTEGER), {"propertyNames": "1"}, {"propertyNames": 1}),
    ({"additionalProperties": INTEGER}, {"any": "1"}, {"any": 1}),
    ({"prefixItems": [INTEGER, STRING, BOOLEAN]}, ["1", "1", "true"], [1, "1", True]),
    ({"enum": [1, 2, "three"]}, "2", 2),
    ({"const": True}, "true", True),
    ({"allOf": [INTEGER, {"minimum": 1}]}, "5", 5),
    ({"type": ["integer", "null"]}, "null", None),
    ({"type": ["array", "integer"]}, "5", 5),
    ({"type": ["array", "integer"], "minimum": 10}, "5", ["5"]),
    (either(list_of(STRING), NULL), "null", None),
    (either(list_of(INTEGER), INTEGER), "5", 5),
    (either(False, INTEGER), "5", 5),
    (either({**INTEGER, "minimum": 10}, list_of(INTEGER)), "5", [5]),
    (either(list_of(either(INTEGER, NULL)), NULL), '["1", "null"]', [1, None]),
    ({"oneOf": [INTEGER, BOOLEAN]}, "true", True),
    (SHAPES, {"kind": "b", "id": "7", "size": "3"}, {"kind": "b", "id": "7", "size": 3}),
    (SHAPES, '{"kind": "a", "id": "7"}', {"kind": "a", "id": 7}),
    (
        either(record(a=INTEGER, b=INTEGER), record(a=STRING, b=INTEGER)),
        {"a": "1", "b": "2"},
        {"a": "1", "b": 2},
    ),
]
LEFT_ALONE = [
    ({"type": ["integer", "string"]}, "007"),
    (either(INTEGER, STRING), "5"),
    ({"type": ["string", "null"]}, "null"),
    (either(ARRAY, STRING), "[1]"),
    ({}, "true"),
    (NUMBER, 5.0),
]
ERRORS = [
    *((INTEGER, text) for text in ("5.5", "007", "", "five", "1_000", "0x10", "５", "1,000", "true", "9" * 5000)),
    *((NUMBER, text) for text in ("NaN", "Infinity", "1e-400", "0.1234567890123456789012")),
    *((BOOLEAN, value) for value in ("yes", "1", 1)),
    *((ARRAY, value) for value in ("[1,", '{"a": 1}', "[NaN]", "[1e400]", "[1e99999999999999999999]", "", None)),
    (ARRAY, "[" * 300 + "]" * 300),
    (OBJECT, '{"a": 1, "a": 2}'),
    (INTEGER, 5.5),
    (INTEGER, "null"),
    (INTEGER, ["5"]),
    (STRING, 7),
    ({**INTEGER, "maximum": 3}, "5"),
    ({"enum": [1, 2]}, "3"),
    (list_of(ARRAY), 7),
    (list_of(ARRAY), [1, 2]),
    ({**list_of(INTEGER), "uniqueItems": True}, ["1", 1]),
    ({"propertyNames": INTEGER}, {"1": "1"}),
    ({"oneOf": [INTEGER, NUMBER]}, "5"),
]


def brief(value):
    return json.dumps(value)[:50]


@pytest.mark.parametrize(("schema", "sent", "received"), REPAIRS, ids=brief)
def test_repair(schema, sent, received):
    value, complaint = judge(schema, sent)

    assert (exactly(value), complaint) == (exactly(received), "")


@pytest.mark.parametrize(("schema", "sent"), LEFT_ALONE, ids=brief)
def test_what_the_schema_allows_is_kept_while_its_neighbour_is_repaired(schema, sent):
    value, complaint = judge(record(kept=schema, mended=INTEGER), {"kept": sent, "mended": "1"})

    assert (exactly(value), complaint) == (exactly({"kept": sent, "mended": 1}), "")


@pytest.mark.parametrize(("schema", "sent"), ERRORS, ids=brief)
def test_repair_that_would_lose_or_guess_is_an_error(schema, sent):
    assert "at $.x" in judge(schema, sent)[1]


def test_union_at_the_top_is_repaired_for_the_branch_that_was_meant():
    repaired = FullCheck(SHAPES).judge({"kind": "b", "id": "7", "size": "3"}, coerce=True)

    assert repaired == ({"kind": "b", "id": "7", "size": 3}, "")


def test_every_item_of_a_long_list_of_unions_is_repaired():
    sent = [{"kind": "b", "id": "7", "size": "3"} for _ in range(500)]

    assert judge(list_of(SHAPES), sent) == ([{"kind": "b", "id": "7", "size": 3}] * 500, "")


def test_complaint_is_only_of_what_cannot_be_repaired():
    _, complaint = judge(record(good=INTEGER, bad=INTEGER), {"good": "1", "bad": "one"})

    assert "$.x.bad" in complaint
    assert "$.x.good" not in complaint


KEYS = st.sampled_from("ab")
SCHEMAS = st.recursive(
    st.sampled_from([INTEGER, NUMBER, BOOLEAN, STRING, NULL, ARRAY, OBJECT, {"enum": [1, "1", None]}, True, False]),
    lambda inner: st.one_of(
        inner.map(list_of),
        st.dictionaries(KEYS, inner).map(lambda properties: record(**properties)),
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1), max_size=1),
    ),
    max_leaves=6,
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("01.e-[", max_size=25),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner) | inner.map(json.dumps),
    max_leaves=6,
)


def says_the_same(sent, received):
    if type(received) is list and type(sent) is not list and len(received) == 1 and says_the_same(sent, received[0]):
        return True
    if type(sent) is str and type(received) is not str:
        try:
            return says_the_same(json.loads(sent, parse_float=Decimal), received)
        except ValueError:
            return False
    if type(sent) is list:
        return type(received) is list and len(sent) == len(received) and all(map(says_the_same, sent, received))
    if type(sent) is dict:
        return sent.keys() == received.keys() and all(says_the_same(sent[key], received[key]) for key in sent)
    if type(sent) is float and type(received) is int:  # as test_integers.py has it
        return Decimal(repr(sent)) == received
    return sent == Decimal(repr(received)) if type(sent) is Decimal else exactly(sent) == exactly(received)


def as_numbers(value):
    """3.0 may become 3, where the schema wants an integer."""
    return json.loads(
        exactly(value), parse_int=lambda text: (Decimal(text),), parse_float=lambda text: (Decimal(text),)
    )


@pytest.mark.slow
@settings(max_examples=500, deadline=None, database=None, derandomize=True)
@given(SCHEMAS, VALUES)
def test_whatever_is_accepted_passes_and_says_what_was_sent(schema, sent):
    passes = jsonschema.Draft202012Validator(schema).is_valid

    received, complaint = judge(schema, sent)

    assert passes(received) == (not complaint)
    assert says_the_same(sent, received)
    if passes(sent):
        assert as_numbers(received) == as_numbers(sent)


PARAMETERS = {**record(id={"$ref": "#/$defs/id"}), "$defs": {"id": INTEGER}}


@pytest.mark.core
def test_handler_in_a_worker_gets_every_digit(project):
    project.tool("echo", parameters=PARAMETERS)
    runner = project.runner()

    assert runner.call("echo", {"id": "12345678901234567890123"}) == '{"id": 12345678901234567890123}'
    assert call(runner, "echo", {"id": "5.5"})["error_type"] == "invalid_arguments"


def test_coerce_false_turns_it_off(project):
    project.tool("echo", parameters=PARAMETERS)
    project.configure("[runner]\ncoerce = false")
    runner = project.runner()

    assert call(runner, "echo", {"id": "5"})["error_type"] == "invalid_arguments"
    assert call(runner, "echo", {"id": 5}) == {"id": 5}
