"""Seeded property tests, and schemas and frames that mean harm."""

import contextlib
import json
import select
import socket
import tracemalloc
from collections import Counter
from pathlib import Path

import jsonschema
import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hermes_runner import ConfigError, strict_json
from hermes_runner.catalog import manifest
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.config import reader
from hermes_runner.in_worker.arguments import quick_check
from hermes_runner.schemas.offered_schema import object_schema
from hermes_sandbox.faults import Action, Cause, Denial, Fault, FaultError
from hermes_sandbox.protocol import frames, replies
from reliability import hostile
from support import call

seeded = settings(
    derandomize=True, deadline=None, max_examples=300, database=None, suppress_health_check=list(HealthCheck)
)

# With lone surrogates. Two that make a pair are one character in JSON, so a high one is never followed by a low one.
texts = st.lists(st.text() | st.sampled_from(["\ud800 ", " \udfff", "\0", "\u2028"]), max_size=3).map("".join)
scalars = (
    st.none() | st.booleans() | texts | st.integers(-(2**80), 2**80) | st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4), max_leaves=12
)


@pytest.mark.slow
def test_any_json_crosses_the_wire_unchanged(project):
    project.tool("echo", "return [args]")
    runner = project.runner()

    @seeded
    @given(st.dictionaries(texts, values, max_size=4), st.booleans())
    def check(arguments, as_text):
        result = runner.call("echo", json.dumps(arguments) if as_text else arguments)
        assert repr(json.loads(result.encode())) == repr([arguments])  # repr tells 1 from 1.0 and True

    check()
    for edge in (2**63 - 1, 2**63, 2**64, -(2**63), -(2**63) - 1, "x" * 900_000):
        assert call(runner, "echo", {"v": edge}) == [{"v": edge}]


@pytest.mark.slow
@pytest.mark.core
@seeded
@given(st.binary(max_size=200), st.text(max_size=200), st.integers(1, 50))
def test_replies_decode_the_same_in_any_pieces(body, message, step):
    progress = (hostile.CALL_ID, replies.PROGRESS, b"", replies.encode_progress(message, 1, 2.5))
    data = frames.frame(progress) + frames.frame((hostile.CALL_ID, replies.RESULT, body, b""))

    pieces = (data[start : start + step] for start in range(0, len(data), step))

    assert hostile.decode_in_pieces(pieces) == [(hostile.CALL_ID, message, 1, 2.5), (hostile.CALL_ID, body, None)]


@pytest.mark.slow
@seeded
@given(st.lists(st.binary(max_size=20) | st.sampled_from([b"\0\0\0\x07", b"\x94\x07", b"\0", b"\xc4\0"]), max_size=8))
def test_any_bytes_give_a_reply_or_one_protocol_error(pieces):
    assert isinstance(hostile.decode_in_pieces(pieces), list | frames.ProtocolError)


@pytest.mark.core
@pytest.mark.parametrize("bomb", [[{}] * 200_000, [[[[]] * 4] * 4] * 4, "x" * 200_000, msgpack.ExtType(1, b"x")])
def test_frame_that_would_decode_to_much_more_is_refused_in_bounded_memory(bomb):
    data = frames.frame((hostile.CALL_ID, replies.RESULT, bomb, b""))
    tracemalloc.start()
    try:
        assert isinstance(hostile.decode_in_pieces([data]), frames.ProtocolError)
        assert tracemalloc.get_traced_memory()[1] < 2 * len(data) + 10_000
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@seeded
@given(st.binary() | values.map(lambda value: json.dumps(value).encode()))
def test_any_bytes_as_body_report_or_notes_are_taken_or_refused(data):
    hostile.check_body(data)
    hostile.check_report(data)
    hostile.check_notes(data)


SOUND_TOOL = {
    "name": "subject",
    "toolset": "test",
    "schema": {"name": "subject"},
    "requires_env": [],
    "description": "",
    "emoji": "",
    "max_result_size_chars": 0,
    "is_async": False,
    "override": False,
    "line": 1,
    "declared": False,
    "conditional": False,
    "registered_twice": False,
    "needs_jsonschema": False,
    "flaw": "",
    "unavailable": "",
    "definition": None,
}


@st.composite
def reported_tools(draw):
    """A sound report of a tool with a little spoiled, as random JSON never has the shape of one."""
    odd = small | st.sampled_from([float("nan"), float("inf")])
    name, schema, spoiled = draw(st.sampled_from(["subject", "a-1", "x" * 64])), {}, {}
    match draw(st.sampled_from(["nothing", "name", "schema", "field"])):
        case "name":
            name = draw(st.sampled_from(["x" * 65, "a b", "a\n", "", "é", "a.b", " ", "a/b"]))
        case "schema":
            schema = {draw(st.sampled_from(["name", "description", "parameters"])): draw(odd)}
        case "field":
            spoiled = {draw(st.sampled_from(list(SOUND_TOOL))): draw(odd)}
        case _:
            schema = {"description": draw(st.text(max_size=5)), "other": draw(st.integers())}
    return {**SOUND_TOOL, "name": name, "schema": {"name": name, **schema}, **spoiled}


def test_any_tool_in_a_report_is_fit_to_offer_or_refused():
    outcomes = Counter()

    @settings(seeded, max_examples=150)
    @given(reported_tools())
    def check(tool):
        data = json.dumps({"tools": [tool]}).encode()
        hostile.check_report(data)
        try:
            [registration] = manifest.read(data).tools
        except FaultError:
            outcomes["malformed"] += 1
        else:
            outcomes["unfit" if registration.problem("tools/subject.py") else "offered"] += 1

    check()
    assert min(outcomes[outcome] for outcome in ("malformed", "unfit", "offered")) >= 10


@pytest.mark.slow
@seeded
@given(
    st.builds(Fault, st.sampled_from(Cause), texts, rejection=texts | st.just("bad_result"), trace=texts),
    st.lists(st.builds(Denial, st.sampled_from(Action), texts | texts.map("/".__add__)), max_size=3),
)
def test_any_failure_from_a_worker_becomes_a_small_json_error(fault, denials):
    hostile.check_notes(replies.encode_notes(replies.Notes(denials), fault))


names = st.sampled_from("abcdef")


@pytest.mark.slow
@seeded
@given(
    st.dictionaries(names, st.fixed_dictionaries({"tools": st.lists(names), "includes": st.lists(names, max_size=2)}))
)
def test_any_toolset_graph_resolves_or_is_refused(entries):
    def expand(name, path=()):  # the plain recursive definition
        if name in path:
            raise LookupError
        included = (expand(other, (*path, name)) for other in entries[name]["includes"])
        return set(entries[name]["tools"]).union(*included)

    try:
        expected = sorted(expand("a"))
    except LookupError:
        with pytest.raises(ConfigError):
            ToolsetGraph(entries).tools_of(["a"])
    else:
        assert ToolsetGraph(entries).tools_of(["a"]) == expected


@pytest.mark.slow
@seeded
@given(st.dictionaries(names, values | st.dictionaries(st.sampled_from(["tools", "includes", "description"]), values)))
def test_any_toolsets_value_resolves_or_is_refused(entries):
    with contextlib.suppress(ConfigError):
        assert all(isinstance(tool, str) for tool in ToolsetGraph(entries).tools_of(["all"]))


def test_a_workers_account_of_a_failure_is_cut_on_arrival():
    fields = ["detail", "trace", "missing_module", "rejection"]
    texts = ["cause", "raised", *(text for field in fields for text in (field, "x" * 60_000))]

    _, fault = replies.decode_notes("\n".join(map(json.dumps, texts)).encode())

    assert sum(len(getattr(fault, field)) for field in fields) < 11_000


def test_schema_is_shown_to_clients_without_what_they_would_refuse():
    assert object_schema({"required": [1], "$schema": 2}) == {"type": "object", "properties": {}}


def test_a_chain_of_includes_can_be_longer_than_pythons_stack():
    entries = {str(n): {"includes": [str(n + 1)] * 2} for n in range(5000)} | {"5000": {"tools": ["end"]}}

    assert ToolsetGraph(entries).tools_of(["0"]) == ["end"]


@pytest.mark.slow
@settings(seeded, max_examples=1500)
@given(
    st.sampled_from([(kind, key) for kind, keys in reader.SECTIONS.items() for key in keys]),
    values | st.floats() | st.from_regex(r"-?[0-9.e]{1,30} ?(ms|s|m|MB|GiB)?", fullmatch=True) | st.dates(),
)
def test_any_configuration_value_parses_or_is_refused_by_name(place, value):
    kind, key = place
    companions = {"prefix": {"command": ["server"]}, "toolsets": {"token_env": "TOKEN"}}
    section = {**companions.get(key, {}), key: value}
    document = {kind: {"x": section} if kind in ("sandbox", "tool", "client") else section}
    try:
        parsed = reader.from_document(document, Path("/nowhere"), Path("hermes.toml"), {})
    except ConfigError as error:
        assert f"hermes.toml: {key}" in str(error)
    else:
        assert all(0 < limit < 2**60 for limit in vars(parsed.limits_for("x", "x")).values())


small = st.recursive(
    st.none() | st.booleans() | names | st.integers(-1, 3) | st.sampled_from([0.0, 1.0, 1.5, ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=5,
)
types = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
schemas = st.recursive(
    st.booleans() | st.just({}),
    lambda inner: st.lists(
        st.one_of(
            st.tuples(st.just("type"), types | st.lists(types, max_size=3)),
            st.tuples(st.sampled_from(["items", "additionalProperties"]), inner),
            st.tuples(st.just("properties"), st.dictionaries(names, inner, max_size=3)),
            st.tuples(st.just("anyOf"), st.lists(inner, max_size=2)),
            st.tuples(
                st.sampled_from(["enum", "required", "minimum", "maximum", "minLength", "maxItems", "title"]), small
            ),
        ),
        max_size=3,
    ).map(dict),
    max_leaves=6,
)


@pytest.mark.slow
@settings(seeded, max_examples=1500)
@given(schemas, st.lists(small, min_size=5, max_size=10))
def test_quick_check_accepts_only_what_jsonschema_accepts(schema, instances):
    if check := quick_check.compile_check(schema):
        jsonschema.Draft202012Validator.check_schema(schema)
        assert all(map(jsonschema.Draft202012Validator(schema).is_valid, filter(check, instances)))


JSON_PIECES = [*'{}[],: \n\f\x00"\\01-+.eé\ud800', '"a"', '"error"', '"\\u0065rror"', "\\u12", "\\ud800"]
JSON_PIECES += ["null", "true", "NaN", "Infinity"]
JSON_FRAMES = ['{"a":%s}', "[%s]", "{%s:1}", '["%s"]', "[]%s"]


@pytest.mark.slow
@settings(seeded, max_examples=1500)
@given(st.sampled_from(JSON_FRAMES), st.lists(st.sampled_from(JSON_PIECES), max_size=4))
def test_check_of_large_results_agrees_with_that_of_small_ones(frame, pieces):
    def verdict(text):
        try:
            return strict_json.error_member(text)
        except ValueError:
            return "not JSON"

    text = frame % "".join(pieces)
    assert verdict(text + " " * strict_json.LARGE) == verdict(text)


def test_large_result_is_accepted_without_the_standard_parser():
    assert strict_json.is_plainly_without_error('{"rows": [1, {"error": "inner"}]}')
    assert not strict_json.is_plainly_without_error('{"error": "outer"}')


@pytest.mark.parametrize(
    ("making", "said"),
    [
        ("parameters = {'enum': list(range(200_000))}", "over 512KB"),
        ("parameters = {}\nfor _ in range(5000): parameters = {'not': parameters}", "deep"),
        ("parameters = {}\nparameters['not'] = parameters", "not JSON"),
        ("parameters = {'$ref': '#/$defs/missing'}", "leads nowhere"),
        ("parameters = {'$ref': 'URL'}", "nothing is ever fetched"),
        ("parameters = {'properties': {'a': {'pattern': '('}}}", "regex"),
    ],
)
def test_unusable_schema_is_refused_and_fetches_nothing(project, making, said):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        making = making.replace("URL", f"http://127.0.0.1:{listener.getsockname()[1]}/schema")
        registering = "registry.register('subject', 'test', {'name': 'subject', 'parameters': parameters}, dict)"
        project.write("tools/subject.py", f"from tools.registry import registry\n{making}\n{registering}")
        project.list("subject")
        project.configure(f"[sandbox.subject]\nnetwork = '127.0.0.1:{listener.getsockname()[1]}'")

        result = call(project.runner(), "subject")

        assert result["error_type"] == "load_failed"
        assert said in result["error"]
        assert select.select([listener], [], [], 0)[0] == []


@pytest.mark.slow
def test_explosive_pattern_and_endless_reference_stall_nothing(project):
    project.tool("explosive", parameters={"properties": {"text": {"pattern": "^(a+)+$"}}})
    project.tool("endless", parameters={"$ref": "#"})
    project.tool("tree", parameters={"type": "object", "properties": {"child": {"$ref": "#"}}})
    project.configure("[tool.explosive]\ntimeout = 1")
    runner = project.runner()

    assert call(runner, "explosive", {"text": "a" * 30 + "!"})["error_type"] == "timeout"
    assert call(runner, "endless")["error_type"] == "invalid_arguments"
    assert call(runner, "tree", {"child": {"child": {}}}) == {"child": {"child": {}}}
    assert call(runner, "tree", '{"child": ' * 100_000 + "{}" + "}" * 100_000)["error_type"] == "invalid_arguments"


@pytest.mark.core
def test_schema_that_names_draft_7_is_judged_by_it(project):
    rules = {"dependencies": {"a": ["b"]}}  # a keyword that later drafts dropped
    project.tool("old", parameters={"$schema": "http://json-schema.org/draft-07/schema#", **rules})
    project.tool("new", parameters=rules)
    runner = project.runner()

    assert call(runner, "old", {"a": 1})["error_type"] == "invalid_arguments"
    assert call(runner, "new", {"a": 1}) == {"a": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("includes", "first"),
    [("[f'typo_{n}']", "includes 'typo_19999', which is no toolset"), ("['set_0']", "set_9 -> … -> set_19991")],
)
def test_flood_of_faults_in_the_toolsets_is_counted(project, includes, first):
    entry = f"{{'includes': [f'set_{{n + 1}}'] * (n < 19_999) + {includes}}}"
    project.write("toolsets.py", f"TOOLSETS = {{f'set_{{n}}': {entry} for n in range(20_000)}}")

    done = project.hermes("run", "--toolset", "set_0", "--call", "word_count")

    said = done.stderr.splitlines()
    assert (done.returncode, len(said)) == (2, 51)
    assert first in said[0]
    assert "19950 more cycles or unknown toolsets" in said[-1]


def test_flood_of_missing_tools_costs_only_those(project):
    project.tool("subject")
    project.list(*(f"subject_{n}" for n in range(60)))

    assert call(project.runner(), "subject") == {}
    assert ["Did you mean 'subject'?" in warning for warning in project.warnings] == [True] * 50 + [False] * 10
