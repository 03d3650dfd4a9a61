"""`hermes toolsets validate --json`, as a CI job reads it."""

import json

import pytest


def validate(project, *arguments):
    done = project.hermes("toolsets", "validate", *arguments, "--json")
    assert done.stderr == ""
    return done.returncode, json.loads(done.stdout)


def errors(report):
    return sorted(problem["kind"] for problem in report["problems"] if problem["severity"] == "error")


@pytest.mark.slow
def test_sound_toolset_is_ok_whatever_its_files_print(project):
    project.tool("subject", top="print('noise')")

    assert validate(project, "test") == (0, {"ok": True, "tools": ["subject"], "problems": []})


@pytest.mark.slow
def test_every_mistake_is_reported_at_once_with_its_fix(project):
    project.tool("unlisted")
    project.tool("broken", top="import no_such_package")
    project.tool("misshapen", parameters={"type": "text"})
    listed = {"tools": ["broken", "misshapen", "word_cuont"], "includes": ["wbe", "test"]}
    project.write("toolsets.py", f"TOOLSETS['test'] = {listed}")

    status, report = validate(project)

    assert (status, report["ok"]) == (1, False)
    assert errors(report) == ["bad_schema", "cycle", "load_failed", "missing_tool", "unknown_toolset", "unlisted_tool"]
    assert all(
        problem["message"] and problem["fix"] for problem in report["problems"] if problem["severity"] == "error"
    )


@pytest.mark.slow
def test_tool_that_lacks_its_token_is_only_a_warning(project):
    project.tool("subject", more="requires_env=['TOKEN']")

    status, report = validate(project, "test")

    assert (status, report["ok"]) == (0, True)
    assert [(problem["severity"], problem["kind"]) for problem in report["problems"]] == [("warning", "hidden")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "count"), [("hermes.toml", "[limits]\nmemory = 512\ntimout = 1", 2), ("toolsets.py", "1 / 0", 1)]
)
def test_unusable_settings_are_json_too(project, name, text, count):
    project.write(name, text)

    status, report = validate(project)

    assert (status, report["ok"], errors(report)) == (2, False, ["configuration"] * count)


@pytest.mark.slow
def test_unknown_toolset_is_an_error(project):
    status, report = validate(project, "wbe")

    assert (status, errors(report)) == (1, ["unknown_toolset"])


@pytest.mark.slow
@pytest.mark.parametrize("key", ["read", "python_path", "cwd"])
def test_misspelt_path_is_an_error(project, key):
    project.tool("subject")
    project.write("templates/mail/a.txt", "")
    project.configure(f"[sandbox.subject]\n{key} = 'tempaltes/mail'")

    status, report = validate(project)

    [problem] = (problem for problem in report["problems"] if problem["kind"] == "missing_path")
    assert (status, problem["severity"], problem["fix"]) == (1, "error", "Did you mean 'templates'?")
    assert f"{key} = 'tempaltes/mail' in [sandbox.subject]" in problem["message"]


@pytest.mark.slow
def test_path_that_a_run_or_a_server_makes_is_no_error(project):
    project.tool("subject")
    project.configure("[sandbox.subject]\nread = ['workspace', 'workspace/report']\nsockets = 'db.sock'")

    status, report = validate(project, "test")

    assert (status, [problem["severity"] for problem in report["problems"]]) == (0, ["warning"] * 2)


def test_run_warns_of_a_misspelt_path_and_its_hint_names_the_file_in_use(project):
    project.tool("subject", "return open('templates/a.txt').read()")
    project.write("templates/a.txt", "")
    other = project.write("other.toml", "[sandbox.subject]\nread = 'tempaltes'")

    result = project.runner(config=other).call("subject")

    assert "put this in other.toml:" in result
    assert [warning.endswith("Did you mean 'templates'?") for warning in project.warnings] == [True]
