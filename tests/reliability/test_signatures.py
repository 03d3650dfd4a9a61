"""Any schema, even a stranger's nonsense, gives a signature that is Python, and can be searched for."""

import ast

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tools._builtin.notebook import search
from tools._builtin.notebook.signatures import Described, python_names

seeded = settings(
    derandomize=True, deadline=None, max_examples=100, database=None, suppress_health_check=list(HealthCheck)
)

AWKWARD = ["", "_", "__", "a", "a-b", "a_b", "class", "None", "__debug__", "1", "ﬁ", "fi", "城市", "\ud800", "\0", "²"]
QUERY_SYNTAX = ['"', "a AND", "NEAR(a b)", "name:a", "a*", "^a", "-a", "typing.Any"]
texts = st.sampled_from(AWKWARD + QUERY_SYNTAX) | st.text(max_size=6)
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=3,
)
kinds = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
references = st.sampled_from(["#", "#/properties/a", "#/anyOf/0", "#/anyOf/²", "#a", "https://a.test/b#/c"])


def around(inner):
    keywords = {
        "type": kinds | st.lists(kinds | junk, max_size=3),
        "$ref": references,
        "items": inner,
        "properties": st.dictionaries(texts, inner, max_size=4),
        **dict.fromkeys(["anyOf", "oneOf", "allOf"], st.lists(inner, max_size=3)),
        **dict.fromkeys(["required", "enum"], st.lists(texts | junk, max_size=3)),
        **dict.fromkeys(["const", "default", "description"], junk),
    }
    pairs = st.one_of(*(st.tuples(st.just(key), value | value | junk) for key, value in keywords.items()))
    return st.lists(pairs, max_size=4).map(dict)


schemas = st.recursive(around(junk), around, max_leaves=6)
parameters = st.builds(
    lambda more, own: {**more, "properties": own}, schemas, st.dictionaries(texts, schemas, max_size=4)
)
tools = st.fixed_dictionaries(
    {"name": st.just("a-tool"), "toolset": texts, "parameters": parameters | junk},
    optional={"description": junk, "title": junk, "outputSchema": schemas},
)


def line(**schema):
    return Described("f", {"parameters": schema}).line


@pytest.mark.slow
@seeded
@given(tools, texts)
def test_any_schema_gives_a_signature_that_is_python_and_is_found_by_name(tool, query):
    described = Described("a_tool", tool)

    source = f"def {described.line}: pass"
    compile(source, "", "exec")
    assert [each.arg for each in ast.parse(source).body[0].args.args] == list(described.properties)
    assert described.for_tool(dict.fromkeys(described.properties, 1)).keys() == set(described.properties.values())
    assert search.ranked({"a_tool": tool}, query) in ([], ["a_tool"])
    assert search.ranked({"a_tool": tool}, "a-tool") == ["a_tool"]


@seeded
@given(st.lists(texts, unique=True))
def test_each_name_gets_one_of_its_own_that_python_reads_unchanged(names):
    found = python_names(names, taken=["a_b"])

    assert list(found.values()) == names and "a_b" not in found
    assert [compile(f"{name} = 1", "", "exec").co_names[0] for name in found] == list(found)


def test_signature_says_what_the_schema_says():
    event = {"enum": ["user.typing.start", "typing.stop"], "default": "typing.stop"}
    assert line(properties={"event": event}) == (
        "f(event: Literal['user.typing.start', 'typing.stop'] = 'typing.stop') -> Any"
    )
    assert line(properties={"城市": {"type": ["string", "null"]}}) == "f(城市: str | None = None) -> Any"
    assert line(required=["id"]) == "f(id: Any) -> Any"
    pair = {"properties": {"a": {"type": "string"}, "b": {"$ref": "#/allOf/0/properties/a"}}, "required": ["b"]}
    assert line(allOf=[pair]) == line(**{"$ref": "#/allOf/0"}, allOf=[pair]) == "f(b: str, a: str = None) -> Any"
    assert line(properties={"a": {"$ref": "other.json#/properties/b"}, "b": {"const": 1}}).startswith("f(a: Any")


def test_tool_is_sent_what_its_signature_promises():
    properties = {"page": {"default": 1}, "owner": {"enum": ["me", None]}, "text": {"type": "string"}}
    described = Described("f", {"parameters": {"properties": properties, "required": ["page"]}})

    assert described.for_tool({"owner": None, "text": None}) == {"page": 1, "owner": None}


def test_schema_that_refers_to_itself_gives_a_short_signature():
    assert len(line(properties={f"p{number}": {"$ref": "#"} for number in range(60)})) < 2500
