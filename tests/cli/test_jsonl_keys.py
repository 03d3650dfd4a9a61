"""A `--jsonl` line runs as it was written, or not at all."""

import json

import pytest


def results(project, *lines):
    done = project.hermes("run", "-t", "test", "--jsonl", input="\n".join(lines))
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_unknown_or_repeated_key_is_refused_by_name(project):
    project.tool("echo")
    said = {
        '"Arguments": {"a": 1}': "'Arguments'. Did you mean 'arguments'?",
        '"input": {"a": 1}': "unknown key 'input'",
        '"arguments": {}, "dry_run": true': "unknown key 'dry_run'",
        '"arguments": {"a": 1}, "arguments": {}': "'arguments' is repeated",
        '"arguments": {"a": 1, "a": 2}': "'a' is repeated",
    }

    answers = results(project, *(f'{{"id": 7, "name": "echo", {rest}}}' for rest in said))

    assert answers[0]["id"] == 7
    for answer, complaint in zip(answers, said.values(), strict=True):
        assert answer["result"]["error_type"] == "invalid_arguments"
        assert complaint in answer["result"]["error"]


@pytest.mark.slow
def test_numbers_reach_the_worker_as_they_do_from_args(project):
    project.tool("echo")
    project.configure("[runner]\nlog_arguments = true")
    arguments = '{"price": 12345678901234567.89, "note": "\\": }"}'

    [answer] = results(project, f'{{"id": {{"arguments": 1}}, "arguments" :\t{arguments} , "name": "echo"}}')

    assert "12345678901234567.89" in json.dumps(project.log())
    assert answer["result"] == json.loads(
        project.hermes("run", "-t", "test", "--call", "echo", "--args", arguments).stdout
    )
