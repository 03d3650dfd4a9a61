import pytest

from hermes_runner import ConfigError
from support import call


def test_per_session_is_refused_by_name(project, cluster):
    project.tool("notes")
    project.configure("[sandbox.notes]\nper_session = true\n")
    with pytest.raises(ConfigError, match=r"per_session in \[sandbox.notes\] can't be used with --ray"):
        project.runner(ray=cluster.address)


def test_the_arguments_that_a_node_repaired_are_shown_and_recorded_calls_have_their_session(project, cluster):
    project.tool("erase", parameters={"type": "object", "properties": {"n": {"type": "integer"}}})
    project.configure("[tool.erase]\napprove = true\n")
    heard = []
    runner = project.runner(ray=cluster.address, approve=lambda _, shown, __: shown == {"n": 1}, on_event=heard.append)
    with runner.session("alice") as alice:
        assert call(alice, "erase", {"n": "1"}) == {"n": 1}
        assert call(alice, "erase", {"n": 2})["error_type"] == "not_approved"
    runner.close()
    calls = [(record["session"], record["approval"]) for record in heard if record["event"] == "call"]
    assert calls == [("alice", "approved"), ("alice", "declined")]
