"""Given the same project, the current code gives every error type and documented JSON key that a release gives."""

import json
import re

import pytest
import yaml

REQUESTS = '{"id": 1, "name": "act", "arguments": {"action": "value"}}\n{"id": "b", "name": "absent"}\nnot JSON\n'
TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def shape(value, path=""):
    """The path of every key, and of every value's type. A null promises only its key."""
    found = {path}
    if value is not None:
        found.add(f"{path}: {TYPES[type(value)]}")
    if isinstance(value, dict):
        for key, item in value.items():
            found |= shape(item, f"{path}.{key}")
    if isinstance(value, list):
        for item in value:
            found |= shape(item, f"{path}[]")
    return found


@pytest.fixture
def assert_keys_remain(documented):
    def check(old, new):
        last_keys = {path: re.findall(r"\.(\w+)", path)[-1:] for path in shape(old)}
        promised = {path for path, last in last_keys.items() if documented.issuperset(last)}
        assert any(last_keys[path] for path in promised)
        assert sorted(promised - shape(new)) == []

    return check


@pytest.fixture
def printed(release, current, release_run, current_run):
    """What a command prints in the release, and in the current code."""

    def run(*arguments, **options):
        sides = (release, release_run[0]), (current, current_run[0])
        return [side.hermes(*arguments, cwd=project, **options).stdout for side, project in sides]

    return run


def test_each_error_type_comes_from_the_same_cause(surface, release_run, current_run):
    old, new = (
        {cause: result.get("error_type") for cause, result in given["results"].items()}
        for _, given in (release_run, current_run)
    )

    assert set(old.values()) == {None, *surface["error_types"]}
    assert new == old


@pytest.mark.parametrize("part", ["results", "status", "definitions", "toolset_info"])
def test_keys_from_a_live_runner_remain(release_run, current_run, assert_keys_remain, part):
    assert_keys_remain(release_run[1][part], current_run[1][part])


def test_log_events_and_their_keys_remain(printed, assert_keys_remain, release_docs):
    def by_event(text):
        events = {}
        for record in map(json.loads, text.splitlines()):
            events.setdefault(record["event"], []).append(record)
        return events

    old, new = map(by_event, printed("runner", "logs", "--json", "--lines", "1000"))

    table = release_docs["operating.md"].partition("| `event` | Also has |")[2].partition("\n\n")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert old.keys() == set(re.findall(r"`(\w+)`", first_cells))
    assert_keys_remain(old, new)


@pytest.mark.parametrize(
    ("command", "status"),
    [("runner doctor", 0), ("runner status", 0), ("tools list", 0), ("toolsets validate", 1)],
)
def test_keys_of_a_command_remain(printed, assert_keys_remain, command, status):
    assert_keys_remain(*map(json.loads, printed(*command.split(), "--json", status=status)))


def test_keys_of_jsonl_remain(printed, assert_keys_remain):
    outputs = printed("run", "--toolset", "sample", "--jsonl", input=REQUESTS)

    assert_keys_remain(*(dict(enumerate(map(json.loads, text.splitlines()))) for text in outputs))


@pytest.mark.parametrize("transport", [[], ["--http", "8765"]], ids=["stdio", "http"])
def test_keys_of_print_config_remain(surface, printed, assert_keys_remain, transport):
    [serve] = [command for command in surface["commands"] if command["words"] == ["serve"]]
    clients = serve["options"]["--print-config"]["choices"]

    assert clients
    for client in clients:
        outputs = printed("serve", "--toolset", "text_processing", *transport, "--print-config", client)
        assert_keys_remain(*map(yaml.safe_load if client == "hermes-agent" else json.loads, outputs))
