"""Every API accepts what is offered, and a call that follows the offer arrives under the real names."""

import json
import random
import re

import pytest
from jsonschema import Draft202012Validator

from hermes_runner.schemas import drafts, offered_names
from hermes_runner.schemas.formats import for_models
from hermes_sandbox.faults import FaultError

NAMES = ["$filter", "@filter", "filter", "ids[]", "ids", "", "field", "名前", "größe", "a/b~c", 'a"b', "properties"]
NAMES += ["x" * 64, "x" * 65, "x" * 66, "line\n", "$ref"]


def generate(rng, depth=0):
    """A schema, less its `$defs`, which `hoist` makes."""
    kind = rng.choice(["object", "object", "array", "tuple", "map", "anyOf", "free", "text"]) if depth else "object"
    if kind == "free" or depth > 3:
        return {"type": "object"}
    inner = lambda: generate(rng, depth + 1)  # noqa: E731
    match kind:
        case "object":
            properties = {name: inner() for name in rng.sample(NAMES, rng.randint(0, 4))}
            return {
                "type": "object",
                "properties": properties,
                "required": [*properties],
                "additionalProperties": False,
            }
        case "array":
            return {"type": "array", "items": inner()}
        case "tuple":
            return {"type": "array", "prefixItems": [inner(), inner()], "items": inner()}
        case "map":
            return {"type": "object", "additionalProperties": inner()}
        case "anyOf":
            return {"anyOf": [inner(), {"type": "null"}]}
    return {"type": "string"}


def hoist(root, rng):
    definitions = {}
    for schema in list(drafts.subschemas(root))[1:]:
        if rng.random() < 0.2:
            name = f"d{len(definitions)}"
            definitions[name] = dict(schema)
            schema.clear()
            schema["$ref"] = f"#/$defs/{name}"
    return {**root, "$defs": definitions}


def example(schema, root):
    """Arguments with everything filled in. What is free-form looks like stand-ins, and must be left alone."""
    match schema:
        case {"$ref": reference}:
            return example(root["$defs"][reference.rpartition("/")[2]], root)
        case {"anyOf": [first, _]}:
            return example(first, root)
        case {"properties": properties}:
            return {name: example(inner, root) for name, inner in properties.items()}
        case {"items": items}:
            return [example(inner, root) for inner in (*schema.get("prefixItems", ()), items, items)]
        case {"additionalProperties": values}:
            return {name: example(values, root) for name in ("filter", "ids", "$filter")}
        case {"type": "object"}:
            return {"filter": [{"ids": 1}], "field": None}
    return '{"filter": "ids", \\'


def offer(parameters):
    [definition] = for_models([{"function": {"name": "a", "parameters": parameters}}], "anthropic", {})
    return definition["input_schema"]


@pytest.mark.slow
def test_arguments_that_follow_the_offer_come_back_as_the_real_ones():
    for seed in range(300):
        rng = random.Random(seed)
        real = hoist(generate(rng), rng)
        before = json.dumps(real)
        offered = offer(real)
        names = [name for schema in drafts.subschemas(offered) for name in schema.get("properties", ())]
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in names), seed
        sent, meant = example(offered, offered), example(real, real)
        assert Draft202012Validator(offered).is_valid(sent), seed
        for arguments in (sent, meant):
            text = json.dumps(arguments, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
            assert json.loads(offered_names.PropertyNames(real).restore(text.encode())) == meant, seed
        assert json.dumps(real) == before


QUERY = {"type": "object", "properties": {"$top": {"type": "number"}}}
SEARCH = {"properties": {"a b": QUERY, "all": {"type": "array", "items": {"$ref": "#/properties/a%20b"}}}}


@pytest.mark.parametrize(
    ("sent", "restored"),
    [
        ('{"a_b": {"top" : 12345678901234567.890}}', '{"a b": {"$top" : 12345678901234567.890}}'),
        ('{"a_b": "{\\"top\\": 1}"}', '{"a b": "{\\"$top\\": 1}"}'),
        ('{"all": {"top": 1}, "top": 2}', '{"all": {"$top": 1}, "top": 2}'),
        (']}{"a_b": [', ']}{"a b": ['),
    ],
)
def test_only_names_change_even_in_what_the_worker_must_repair(sent, restored):
    assert offered_names.PropertyNames(SEARCH).restore(sent.encode()) == restored.encode()


@pytest.mark.parametrize("sent", [b'{"a_b": 1, "a b": 2}', b'{"\\x": 1}', b'{"a_b": "cut', b"\xff"])
def test_what_cannot_be_restored_is_refused(sent):
    with pytest.raises(FaultError, match="invalid_arguments"):
        offered_names.PropertyNames(SEARCH).restore(sent)


def test_a_reference_follows_a_renamed_property():
    assert offer(SEARCH)["properties"]["all"]["items"] == {"$ref": "#/properties/a_b"}


@pytest.mark.parametrize(
    "parameters", [{"type": "object"}, {"type": "object", "additionalProperties": False}, {}, True]
)
def test_a_tool_with_no_arguments_has_properties(parameters):
    assert offer(parameters)["properties"] == {}


def test_stand_ins_for_tools_are_accepted_and_distinct():
    names = ["2fa", "_2fa", "-x", "9" * 64, "9" * 63, "9" * 63 + "a", "plain"]
    stand_ins = offered_names.for_tools(names)
    offered = {stand_ins.get(name, name) for name in names}
    assert len(offered) == len(names) and not set(stand_ins.values()) & set(names)
    assert all(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name) for name in offered)


def test_model_is_told_a_name_whose_words_a_stand_in_loses():
    properties = {"送金元": {"type": "string"}, "кому": {"description": "An account"}, "$top": {}}

    offered = offered_names.with_stand_ins({"type": "object", "properties": properties})["properties"]

    assert [each.get("description") for each in offered.values()] == ["送金元", "кому: An account", None]
