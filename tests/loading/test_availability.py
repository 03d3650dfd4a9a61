"""The offer of tools follows their `check_fn`."""

import pytest

from support import call, eventually


@pytest.fixture
def switch(project):
    project.tool("subject", top="import os", more="check_fn=lambda: os.path.exists('on')")
    return project.path / "on"


def offered(runner):
    return [item["function"]["name"] for item in runner.definitions()]


@pytest.mark.parametrize("isolate", [True, False])
def test_hidden_tool_is_offered_once_a_call_to_it_succeeds(project, switch, isolate):
    runner = project.runner(isolate=isolate)
    assert offered(runner) == []

    switch.touch()

    assert call(runner, "subject") == {}
    assert offered(runner) == ["subject"]


@pytest.mark.slow
def test_hidden_tool_comes_back_with_no_call(project, switch):
    runner = project.runner()
    assert offered(runner) == []

    switch.touch()

    eventually(lambda: offered(runner) == ["subject"])
    runner.close()
    assert [record for record in project.log() if record["event"] == "call"] == []


@pytest.mark.slow
def test_offered_tool_is_hidden_once_a_call_finds_it_unavailable(project, switch):
    project.tool("subject", "os._exit(0)", top="import os", more="check_fn=lambda: os.path.exists('on')")
    switch.touch()
    runner = project.runner()
    call(runner, "subject")  # a worker believes a true check_fn for half a minute
    assert offered(runner) == ["subject"]

    switch.unlink()

    assert call(runner, "subject")["error_type"] == "unavailable"
    assert offered(runner) == []
    switch.touch()
    eventually(lambda: offered(runner) == ["subject"])
