"""Plugins from PyPI, and Hermes Agent's own, confined and unmodified. `.ci/checks/published-plugins` installs them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support import call

ENVIRONMENT = os.environ.get("PUBLISHED_PLUGINS_VENV")
pytestmark = pytest.mark.skipif(
    not ENVIRONMENT, reason="PUBLISHED_PLUGINS_VENV is not set; .ci/checks/published-plugins installs them and sets it"
)
PLIVO = "[runner]\nplugins = ['plivo-tools']\n[sandbox.plivo-tools]\nenv = ['PLIVO_AUTH_ID', 'PLIVO_AUTH_TOKEN']"


@pytest.fixture(autouse=True)
def installed(project, monkeypatch):
    (project.path / ".venv").symlink_to(ENVIRONMENT)
    for name in ("PLIVO_AUTH_ID", "PLIVO_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)


def test_loop_plugin_keeps_its_state_in_its_own_home_from_run_to_run(project, state_folder):
    project.configure("[runner]\nplugins = ['hermes-loop']")

    started = project.hermes("run", "-t", "hermes-loop", "--call", "init_loop", "--args", '{"total_tasks": "2"}')
    completed = project.hermes("run", "-t", "hermes-loop", "--call", "complete_task")

    assert (started.returncode, completed.returncode) == (0, 0)
    [file] = state_folder.rglob(".hermes-loop-state.json")
    state = json.loads(file.read_text())
    assert (state["total_tasks"], state["completed_tasks"]) == (2, 1)
    assert sorted(os.listdir(project.path)) == [".venv", "hermes.toml"]
    for hook in ("post_tool_call", "on_session_start", "pre_llm_call", "on_session_end"):
        assert f"hook {hook}" in started.stderr


def test_loop_plugin_cannot_write_where_it_was_not_granted(project):
    (project.path / "kept").mkdir()
    project.configure("[runner]\nplugins = ['hermes-loop']\n[sandbox.hermes-loop]\ncwd = 'kept'")
    runner = project.runner("hermes-loop")

    call(runner, "init_loop", {"total_tasks": 2})

    runner.close()
    assert os.listdir(project.path / "kept") == []
    assert any(record["event"] == "denied" and "kept" in record["text"] for record in project.log())


def test_plivo_tools_are_hidden_without_their_variables(project):
    project.configure(PLIVO)

    rows = json.loads(project.hermes("tools", "list", "--json").stdout)["tools"]

    reasons = {row["name"]: row["reason"] for row in rows if row["sandbox"] == "plivo-tools"}
    assert reasons.keys() == {"send_sms", "make_call", "lookup_number"}
    assert all("PLIVO_AUTH_ID, PLIVO_AUTH_TOKEN" in reason for reason in reasons.values())
    assert call(project.runner("plivo_send_sms"), "send_sms")["error_type"] == "unavailable"


def test_plivo_tools_run_with_their_variables(project):
    """Every call here is one that the plugin turns down itself, before it would connect."""
    project.configure(PLIVO)
    project.write(".env", "PLIVO_AUTH_ID=dummy-id\nPLIVO_AUTH_TOKEN=dummy-token\n")
    runner = project.runner("plivo_send_sms")

    assert [item["function"]["name"] for item in runner.definitions()] == ["send_sms"]
    assert "'to' is a required property" in call(runner, "send_sms")["error"]
    assert call(runner, "send_sms", {"to": " ", "text": "Hello"}) == {"error": "'to' is required"}


def test_apify_tool_runs_past_its_check_for_an_interrupt(project):
    """The plugin turns this call down itself, before it would connect."""
    grants = "[sandbox.apify]\nset_env = { APIFY_API_TOKEN = 'dummy' }\nload_timeout = '90s'"
    project.configure(f"[runner]\nplugins = ['apify']\n{grants}")

    assert "Provide exactly one of 'query'" in call(project.runner("apify"), "apify_discover")["error"]


def test_bundled_plugin_imports_its_own_modules_and_the_real_constants(project):
    [bundled] = Path(ENVIRONMENT).glob("lib/*/site-packages/plugins/spotify")
    shutil.copytree(bundled, project.path / "plugins/spotify")
    project.configure("[sandbox.spotify]\nload_timeout = '90s'")

    result = call(project.runner("spotify"), "spotify_search", {"query": "a"})

    assert (result["error_type"], "check_fn returned false" in result["error"]) == ("unavailable", True)  # no login


def test_tool_file_of_hermes_agent_runs(project):
    [file] = Path(ENVIRONMENT).glob("lib/*/site-packages/tools/project_tools.py")
    project.write("tools/project_tools.py", file.read_bytes())
    project.list("project_create", "project_list", "project_switch")
    runner = project.runner()

    call(runner, "project_create", {"name": "Garden"})

    assert [each["name"] for each in call(runner, "project_list")["projects"]] == ["Garden"]
