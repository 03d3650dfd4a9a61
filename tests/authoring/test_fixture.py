"""The `hermes_runner` fixture, as plain pytest runs it in an author's folder."""

import subprocess
import sys

import pytest

from wheelhouse import version_tool


@pytest.mark.slow
def test_project_is_the_one_that_holds_the_test_wherever_pytest_runs(project, run_pytest, tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_PROJECT", str(tmp_path))
    project.tool("echo")
    test = project.write("tests/deep/test_it.py", "def test(hermes_runner): assert hermes_runner.call('echo') == '{}'")

    assert "1 passed in" in run_pytest(test, cwd=tmp_path).stdout


@pytest.mark.slow
def test_each_test_starts_afresh_with_the_synced_packages(project, run_pytest, wheelhouse, state_folder):
    wheelhouse.wheel("shapes", "1.0")
    version_tool(project, "version", "shapes")
    project.tool("once", "open(os.path.expanduser('~/seen'), 'x').close()\nreturn {}", top="import os")
    project.hermes("tools", "sync")
    project.write(
        "test_it.py",
        """
        import pytest

        @pytest.mark.parametrize("_", range(2))
        def test(hermes_runner, _):
            assert hermes_runner.call("once") == "{}"
            assert hermes_runner.call("version") == '["1.0"]'
        """,
    )

    assert "2 passed in" in run_pytest().stdout
    assert not list(state_folder.rglob("seen"))
    assert list(state_folder.rglob("shapes"))


@pytest.mark.slow
def test_marker_passes_keywords_and_the_nearest_wins(project, run_pytest):
    project.tool("slow", "import time; time.sleep(20)")
    project.write(
        "test_it.py",
        """
        import pytest

        pytestmark = pytest.mark.hermes_runner(toolsets=["test"], timeout="1h")

        @pytest.mark.hermes_runner(timeout="300ms")
        def test(hermes_runner):
            assert len(hermes_runner.definitions()) == 1
            assert "300ms timeout" in hermes_runner.call("slow")
        """,
    )

    assert "1 passed in" in run_pytest("--strict-markers", "-W", "error").stdout


@pytest.mark.slow
def test_failing_test_shows_the_tools_traceback_and_output(project, run_pytest):
    project.tool("subject", "print('about to', 'divide')\nreturn [1 / 0]")
    project.write("test_it.py", "def test(hermes_runner): assert hermes_runner.call('subject') == '[]'")

    report = run_pytest().stdout

    assert "about to divide" in report
    assert "return [1 / 0]" in report


@pytest.mark.slow
def test_mistake_in_the_project_is_told_without_the_runners_frames(project, run_pytest):
    project.configure("[limits]\nmemory = 512")
    project.write("test_it.py", "def test(hermes_runner): assert hermes_runner")

    report = run_pytest().stdout

    assert "it has no unit" in report
    assert "reader.py" not in report


def test_plugin_costs_other_test_runs_no_imports():
    code = "import sys, pytest; before = set(sys.modules); import hermes_runner.pytest_plugin\n"
    code += "print(*sorted(sys.modules.keys() - before))"

    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert imported == ["hermes_runner", "hermes_runner.pytest_plugin"]
