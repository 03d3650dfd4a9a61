"""What people copy from an MCP client's configuration or a server's README, and what they are then told."""

import pytest

from hermes_runner import ConfigError
from support import call


@pytest.mark.parametrize(
    ("line", "advice"),
    [("args = ['server.py']", "Put the arguments in command"), ("env = { LEVEL = 'info' }", "Values go in set_env")],
)
def test_key_of_a_clients_configuration_is_pointed_to_ours(project, add_server, line, advice):
    add_server(project, more=line)

    with pytest.raises(ConfigError, match=advice):
        project.runner(["small"])


def test_uv_run_is_explained(project, add_server):
    add_server(project, command=("uv", "run", "server.py"))

    assert "Run `uv sync` yourself" in call(project.runner(["small"]), "echo")["error"]


@pytest.mark.slow
def test_module_in_the_project_gets_the_grant_that_makes_it_load(project, add_server):
    add_server(project, command=("python", "-m", "server"))

    result = call(project.runner(["small"]), "echo")

    assert "No module named server" in result["error"]
    add_server(project, command=("python", "-m", "server"), more=result["hint"].splitlines()[-1])
    assert project.runner(["small"]).definitions()


def test_refused_folder_is_not_blamed_for_an_error_that_names_a_file_in_it(project, add_server):
    code = "import os, sys\ntry: os.listdir(sys.argv[1])\nfinally: sys.exit(f'{sys.argv[1]}/settings is out of date')"
    project.write("data/settings", "")
    add_server(project, str(project.path / "data"), command=("python", "-c", code))

    error = call(project.runner(["small"]), "echo")["error"]

    assert "is out of date" in error and "tried to" not in error


@pytest.mark.slow
def test_import_is_advised_nothing_that_it_cannot_do_or_has_done(project):
    project.write("app/billing.py", "")
    project.configure("[sandbox.a]\nimport = 'app.billing:refund'\npython_path = '.'\n[sandbox.b]\nimport = 'absent:f'")

    own, foreign = (call(project.runner([name]), "refund")["hint"] for name in "ab")

    assert own == "app is the project's own code. Add app/__init__.py."
    assert foreign == "Install the package that provides absent in the project's .venv."


@pytest.mark.parametrize(
    ("file", "source", "section"),
    [
        ("tools/own.py", "from hermes_runner import tool\n@tool\nde do(): pass", ""),
        ("own.py", "import absent\ndef do(): pass", "[sandbox.own]\nimport = 'own:do'\npython_path = '.'"),
    ],
    ids=["file", "import"],
)
def test_server_does_not_get_the_calls_of_a_tool_that_failed_to_load(project, add_server, file, source, section):
    add_server(project, more=section)
    project.write(file, source)
    project.list("do")

    assert call(project.runner(), "do")["error_type"] == "load_failed"
