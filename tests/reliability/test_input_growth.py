"""Ten times the input takes about ten times the steps, and what is over a limit is refused unread."""

import json
import sys
import tracemalloc

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_runner.calls import arguments
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.catalog.toolset_tree import print_tree
from hermes_runner.in_worker.arguments.full_check import FullCheck
from hermes_sandbox.faults import FaultError
from support import call

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def steps(work, most=10**7):
    """How many calls `work` makes."""
    count = 0

    def note(*_):
        nonlocal count
        count += 1
        assert count < most

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


class Name(str):
    """Comparing it is a step, even within a list's own search."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return str.__eq__(self, other)


def expression(depth):
    return {"left": expression(depth - 1), "op": "*"} if depth else {"op": "*"}


def operation(sign):
    return {"properties": {"left": {"$ref": "#/properties/x"}, "op": {"const": sign}}}


GROWING = {
    "unique_objects": lambda n: ({"uniqueItems": True}, [{"id": i} for i in range(n)]),
    "unique_and_repaired": lambda n: (
        {"uniqueItems": True, "items": {"properties": {"id": {"type": "integer"}}}},
        [{"id": str(i)} for i in range(n)],
    ),
    "long_enum": lambda n: ({"items": {"enum": list(range(n))}}, list(range(n))),
    "long_enum_repaired": lambda n: ({"items": {"enum": list(range(n))}}, list(map(str, range(n)))),
    "whole_floats": lambda n: ({"items": {"enum": list(range(n))}}, list(map(float, range(n)))),
    "unevaluated": lambda n: (
        {"patternProperties": {"": {}}, "unevaluatedProperties": False},
        {Name(i): i for i in range(n)},
    ),
    "recursive_union": lambda n: ({"oneOf": [operation("+"), operation("*")]}, expression(n // 10)),
}


@pytest.mark.parametrize("make", GROWING.values(), ids=GROWING)
def test_validation_grows_in_step_with_the_arguments(make):
    def cost(size):
        schema, value = make(size)
        check, complaints = FullCheck({"properties": {"x": schema}}), []
        check.judge({"warm": 1.0}, coerce=True)
        count = steps(lambda: complaints.append(check.judge({"x": value}, coerce=True)[1]))
        assert complaints == [""]
        return count

    assert cost(400) < 13 * cost(40)


def filters(keyword, reference, closed):
    def group(name):
        properties = {"args": {"type": "array", "items": reference}, "op": {"const": name}}
        return {"properties": properties, "required": ["op"], **closed}

    leaf = {"properties": {"n": {"type": "integer"}}, "required": ["n"], **closed}
    both = {"allOf": [group("not"), {"properties": {"args": {"items": reference}}}]}
    union = {"$dynamicAnchor": "filter", "description": "See json-schema.org", keyword: [group("and"), both, leaf]}
    return {"properties": {"x": reference}, "$defs": {"filter": union}}


@pytest.mark.parametrize("n", [1, 1.0, "1", "one"], ids=repr)
@pytest.mark.parametrize(
    "schema",
    [
        filters("anyOf", {"$ref": "#/$defs/filter"}, {}),
        filters("oneOf", {"$ref": "#/$defs/filter"}, {"additionalProperties": False}),
        filters("oneOf", {"$dynamicRef": "#filter"}, {"unevaluatedProperties": False}),
    ],
)
def test_recursive_union_is_polynomial_whether_the_value_passes_is_repaired_or_fails(schema, n):
    def nested(depth, n):
        return {"args": [nested(depth - 1, n)], "op": ("and", "not")[depth % 2]} if depth else {"n": n}

    def cost(depth):
        check, verdicts = FullCheck(schema), []
        check.judge({"warm": 1.0}, coerce=True)
        count = steps(lambda: verdicts.append(check.judge({"x": nested(depth, n)}, coerce=True)))
        if n == "one":
            assert f"at $.x{'.args[0]' * depth}" in verdicts[0][1]
        else:
            assert repr(verdicts) == repr([({"x": nested(depth, 1)}, "")])
        return count

    assert cost(16) < 4**2 * cost(4)


values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 0.0, 1.0, 1.5, "1", "True", "", 2**53 + 1, float(2**53)]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@pytest.mark.slow
@seeded
@given(values, values)
def test_values_are_equal_exactly_where_jsonschema_says_so(one, other):
    equal = jsonschema.Draft202012Validator({"const": one}).is_valid(other)

    def passes(schema, value):
        return not FullCheck({"properties": {"x": schema}}).judge({"x": json.loads(json.dumps(value))}, False)[1]

    assert passes({"uniqueItems": True}, [one, other]) != equal
    assert passes({"enum": [one]}, other) == equal


def chain(length):
    return {f"set_{n}": {"includes": [f"set_{n + 1}"]} for n in range(length)} | {f"set_{length}": {"tools": ["end"]}}


def test_listing_grows_in_step_with_a_chain_of_toolsets():
    assert steps(ToolsetGraph(chain(3000)).tools_of_each) < 11 * steps(ToolsetGraph(chain(300)).tools_of_each)


names = st.lists(st.sampled_from("abcdef"), max_size=3)


@pytest.mark.slow
@seeded
@given(st.dictionaries(st.sampled_from("abcde"), st.fixed_dictionaries({"tools": names, "includes": names})))
def test_listing_agrees_with_resolving_each_toolset(entries):
    graph = ToolsetGraph(entries)

    assert graph.tools_of_each() == {name: sorted(graph.resolve([name]).tools) for name in entries}


@pytest.mark.parametrize("name", [None, "set_0"])
def test_tree_grows_in_step_with_a_chain_of_toolsets(name, capsys):
    def size(length):
        print_tree(ToolsetGraph(chain(length)), name)
        drawn = capsys.readouterr().out
        assert {*chain(length), "end"} <= set(drawn.split())
        return len(drawn)

    assert size(400) < 13 * size(40)


LIMIT, HUGE = 4096, 20_000_000
OVERSIZED = {
    "text": lambda: "é" * HUGE,
    "bytes": lambda: b"x" * HUGE,
    "flat": lambda: {"a": "x" * HUGE},
    "flat_not_ascii": lambda: {"a": "é" * HUGE},
    "key": lambda: {"x" * HUGE: 1},
    "nested": lambda: {"a": [1.5, {"b": ("x" * HUGE,)}]},
    "many_items": lambda: {"a": ["x" * 100] * (HUGE // 100)},
    "many_keys": lambda: dict.fromkeys(map(str, range(100_000))),
    "shared": lambda: {"a": [[["x" * 100] * 100] * 100] * 20},
}


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", OVERSIZED.values(), ids=OVERSIZED)
def test_oversized_arguments_are_refused_and_logged_without_a_copy(make):
    value = make()

    def refuse():
        with pytest.raises(FaultError, match="4KB input limit"):
            arguments.pack(value, LIMIT)

    assert steps(refuse) < 2 * LIMIT
    assert peak_memory(refuse) < 100_000
    whole = value.decode() if isinstance(value, bytes) else value
    if not isinstance(whole, str):
        whole = json.dumps(whole, ensure_ascii=False, separators=(",", ":"))
    logged = arguments.for_log(value)
    assert len(logged) < 3_000_000
    assert logged[:4000] == whole[:4000]


@seeded
@given(values)
def test_arguments_that_just_fit_are_sent(value):
    text = json.dumps({"a": [value]}, separators=(",", ":")).encode()

    assert arguments.pack({"a": [value]}, len(text)) == text
    with pytest.raises(FaultError):
        arguments.pack({"a": [value]}, len(text) - 1)


def test_oversized_call_is_refused_in_little_memory_when_arguments_are_logged(project):
    project.tool("echo")
    project.configure("[runner]\nlog_arguments = true")
    runner, value, results = project.runner(), OVERSIZED["nested"](), []

    assert peak_memory(lambda: results.append(call(runner, "echo", value))) < HUGE / 3
    assert results[0]["error_type"] == "invalid_arguments"
