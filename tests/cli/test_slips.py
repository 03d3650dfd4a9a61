"""A slip at the command line gets a short message, and never a traceback or a hang."""

import os
import sys

import pytest

COMMAND = os.path.join(os.path.dirname(sys.executable), "hermes-runner")


def in_shell(project, line):
    process = project.start(command=["sh", "-c", f'exec "$0" {line}', COMMAND])
    return process.communicate(timeout=30)[1], process.returncode


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("toolset list", "Did you mean 'toolsets'?"),
        ("tools lst", "Did you mean 'list'?"),
        ("run", "`hermes-runner toolsets list`"),
        ("tools show zzzz", "`hermes-runner tools list`"),
    ],
)
def test_advice_names_a_command_to_type(project, line, advice):
    said, status = in_shell(project, line)

    assert advice in said
    assert status == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "advice"),
    [("import os; os.abort()", "`hermes-runner runner logs subject`"), ("import absent", "`hermes-runner tools sync`")],
)
def test_hint_in_a_result_names_the_command_that_was_typed(project, body, advice):
    project.tool("subject", body)

    assert advice in in_shell(project, "run -t test --call subject >&2")[0]


@pytest.mark.slow
def test_console_reads_a_script_saved_as_utf_16(project):
    project.tool("subject")
    project.write("script", 'subject text="日本 語"\r\n'.encode("utf-16"))

    assert in_shell(project, "run -t test < script >&2") == ('{"text": "日本 語"}\n', 0)


@pytest.mark.slow
@pytest.mark.parametrize("line", ["run", "run --jsonl", "run --call subject --args -", "serve"])
def test_closed_standard_input_is_empty(project, line):
    project.tool("subject")

    assert in_shell(project, f"{line} -t test <&-") == ("", 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["run -t test --call subject", "run -t test --jsonl < calls", "tools list", "toolsets validate"]
)
def test_full_disk_gets_one_line(project, line):
    project.tool("subject")
    project.write("calls", '{"name": "subject"}\n' * 100)

    said, status = in_shell(project, f"{line} > /dev/full")

    assert (said, status) == ("error: The output can't be written: No space left on device.\n", 1)
