"""`[model.options]` is added to each request, and can't break the conversation."""

import re

import pytest

from agent.mock_model import calling, http, reply
from hermes_runner import ConfigError
from hermes_runner.config import reader

NEEDS_EFFORT = http(400, {"error": {"message": "Function tools with reasoning_effort are not supported for mock."}})


@pytest.mark.slow
def test_options_are_in_every_request(project, model, ask):
    project.configure(
        "[model.options]\ntemperature = 0\nstream = false\nparallel_tool_calls = false\nstop = ['終']\n"
        "[model.options.provider]\norder = [{ name = 'a', weight = 0.5 }]"
    )
    model.will(reply(None, calling("echo")), reply("Done."))
    assert ask().stdout == "Done.\n"
    expected = {
        "model": "mock",
        "temperature": 0,
        "stream": False,
        "parallel_tool_calls": False,
        "stop": ["終"],
        "provider": {"order": [{"name": "a", "weight": 0.5}]},
    }
    for request in model.requests:
        assert request.pop("messages") and request.pop("tools")
    assert model.requests == [expected, expected]


@pytest.mark.slow
def test_options_about_tools_are_left_out_when_there_are_none(project, model):
    project.write("toolsets.py", "TOOLSETS = {'empty': {'description': 'Nothing', 'tools': []}}")
    project.configure("[model.options]\ntool_choice = 'auto'\nparallel_tool_calls = false\nseed = 1")
    model.will(reply("Done."))
    assert project.hermes("run", "-t", "empty", *model.flags, "Go.").stdout == "Done.\n"
    assert set(model.requests[0]) == {"model", "messages", "seed"}


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("[model.options]\nmessages = []", "messages can't be set"),
        ("[model.options]\ntools = []", "tools can't be set"),
        ("[model.options]\nstream = true", "stream can't be set"),
        ("[model.options]\ntool_choice = 'required'", "could never answer"),
        ("[model.options]\ntool_choice = { type = 'function', function.name = 'echo' }", "could never answer"),
        ("[model.options]\nmodel = 'x'", "name under [model]"),
        ("[model.options]\nbase_url = 'http://localhost/v1'", "base_url belongs under [model]"),
        ("[model.options]\nmetadata = { days = ['a', 2025-01-01] }", "metadata.days[1] is a date"),
        ("[model.options]\nat = 12:00:00", "at is a date or a time"),
        (
            "[model.options]\ntop_p = nan\nseed = -inf",
            "top_p is nan, which JSON can't carry. Write a finite number. seed",
        ),
        ("[model]\noptions = 'fast'", "expected a section [model.options]"),
        ("[model]\nreasoning_effort = 'none'", "go under [model.options]"),
    ],
)
def test_a_bad_option_is_explained(project, lines, said):
    project.configure(lines)
    with pytest.raises(ConfigError) as raised:
        reader.load(project.path)
    assert said in str(raised.value)


@pytest.mark.slow
def test_following_the_advice_about_reasoning_effort_sets_it(project, model, ask):
    model.will(NEEDS_EFFORT, reply("Done."))
    section, line = re.search(r"under (\S+) in hermes.toml, for example (.*)\.", ask().stderr).groups()
    project.configure(f"{section}\n{line}")
    assert ask().stdout == "Done.\n"
    assert model.requests[1]["reasoning_effort"] == "none"


@pytest.mark.slow
def test_a_refusal_that_names_an_option_points_to_it(project, model, ask):
    project.configure("[model.options]\nreasoning_effort = 'high'\nn = 1")
    model.will(NEEDS_EFFORT)
    assert "Check reasoning_effort under [model.options]" in ask().stderr
