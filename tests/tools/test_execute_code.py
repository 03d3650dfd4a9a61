"""`execute_code` as a notebook: its output, its errors, its variables and its files."""

import asyncio
import base64
import contextlib
import json
import os
import struct
import sys

import pytest

from support import Project, call, eventually


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Project(tmp_path_factory.mktemp("p"))) as project:
        patch.setenv("HERMES_RUNNER_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("CANARY_TOKEN", "canary")
        project.write("private.txt", "canary")
        yield project, project.runner("code_execution")
        assert project.warnings == []


@pytest.fixture
def session(shared, request):
    with shared[1].session(request.node.name) as session:
        yield session


def cell(runner, code):
    return call(runner, "execute_code", {"code": code})


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("", ""),
        ("1 + 1", "2\n"),
        ("'text'", "'text'\n"),
        ("None", ""),
        ("1 + 1;", ""),
        ("('雪',\r 1) ;  # quiet\n\n# the end", ""),
        ("'雪'  # shown;", "'雪'\n"),
        ("1\n2", "2\n"),
        ("print('雪', end='')\n3", "雪\n3\n"),
        ("\ufeffx = 1\r\nx\r\n", "1\n"),
        ("import sys; print('a'); print('b', file=sys.stderr); print('c')", "a\nb\nc\n"),
        ("import ctypes; print('a'); ctypes.CDLL(None).puts(b'from C'); print('c')", "a\nfrom C\nc\n"),
        ("import ctypes; _ = ctypes.CDLL(None).printf(b'no newline')", "no newline"),
        ("import os; _ = os.write(2, b'\\xff')", "\ufffd"),
        ("print('a\\r\\n\\r1%\\r50%\\r100%\\r\\nb\\rc')", "a\r\n100%\r\nb\rc\n"),
        ("import logging; logging.warning('careful')", "WARNING:root:careful\n"),
        ("import asyncio\nawait asyncio.sleep(0)\nawait asyncio.sleep(0, 'done')", "'done'\n"),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 7))", "7\n"),
        ("if __name__ == '__main__':\n    print('main')", "main\n"),
        ("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))) is A", "True\n"),
        ("import inspect\ndef f(): pass\nprint(inspect.getsource(f), end='')", "def f(): pass\n"),
        ("from __future__ import annotations\nx: Unknown = 1\nx", "1\n"),
        ("print('before'); exit()", "before\n"),
        ("import os; os.environ.get('CANARY_TOKEN')", ""),
    ],
)
def test_output(session, code, output):
    assert cell(session, code) == {"output": output}


@pytest.mark.parametrize(
    "damage",
    [
        "import sys; sys.stdout.close()",
        "import sys, io; sys.stdout = io.StringIO()",
        "import sys, io; sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "import os; os.close(1)",
        "import os; os.chdir('/')",
    ],
)
def test_cell_that_meddles_with_its_streams_costs_the_next_nothing(session, damage):
    assert cell(session, f"x = 1\n{damage}") == {"output": ""}
    assert cell(session, "print(x)") == {"output": "1\n"}


def test_variables_last_and_sessions_are_apart(shared, session):
    cell(session, "secret = 41")
    assert cell(session, "secret + 1") == {"output": "42\n"}
    for other in (shared[1], shared[1].session("another")):
        assert "NameError" in cell(other, "secret")["error"]


def test_exception_shows_only_the_models_own_lines(session):
    cell(session, "import json\ndef parse(text):\n    return json.loads(text)")

    result = cell(session, "kept = 1\nprint('so far')\nparse('{')")

    lines = [line.strip() for line in result["error"].splitlines() if line.strip(" ^~")]
    assert lines[:-1] == [
        "Traceback (most recent call last):",
        'File "<cell 2>", line 3, in <module>',
        "parse('{')",
        'File "<cell 1>", line 3, in parse',
        "return json.loads(text)",
    ]
    assert lines[-1].startswith("json.decoder.JSONDecodeError: Expecting")
    assert (result["output"], cell(session, "kept")["output"]) == ("so far\n", "1\n")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import sys; sys.exit(3)", "SystemExit: 3"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise ValueError('x' * 10**6)", "ValueError: xx"),
        ("kept = 2\n(", "SyntaxError"),
        ("kept = 2\nyield", "SyntaxError"),
        ("'\0'", "null bytes"),
        ("bytearray(2 << 30)", "MemoryError"),
        ("input()", "EOFError"),
        ("class E(Exception):\n    def __str__(self): raise self\nraise E", "E"),
        ("try: 1 / 0\nexcept Exception: {}['k']", "ZeroDivisionError"),
        ("raise ExceptionGroup('two', [OSError('inner')])", "OSError: inner"),
        ("import asyncio, sys\nawait asyncio.sleep(0)\nsys.exit(4)", "SystemExit: 4"),
        ("import jsno", "json"),
        ("kpet", "kept"),
    ],
)
def test_error_is_short_and_keeps_the_variables(session, code, words):
    cell(session, "kept = 1")
    error = cell(session, code)["error"]
    assert words in error and len(error) < 2500 and "notebook.py" not in error
    assert cell(session, "kept") == {"output": "1\n"}


def test_refusal_keeps_the_output_and_names_its_grant(shared, session):
    result = cell(session, f"print('so far')\nopen('{shared[0].path}/private.txt')")
    assert result["output"] == "so far\n" and 'read = ["private.txt"]' in result["hint"]
    assert "network = " in cell(session, "import socket; socket.create_connection(('canary.invalid', 80))")["hint"]
    assert "hint" not in cell(session, "try: open('/etc/shadow')\nexcept OSError: pass\nconnect = 1 / 0")


@pytest.mark.slow
@pytest.mark.parametrize(
    "stuck",
    [
        "for _ in range(10**9): pass",
        "import time; time.sleep(30)",
        "import asyncio; await asyncio.sleep(30); kept = 'went on'",
        "import re; re.match('(a+)+b', 'a' * 30)",
    ],
)
def test_timeout_keeps_the_variables_and_the_output(project, stuck):
    runner = project.runner("code_execution", timeout="0.5s")
    cell(runner, "import asyncio, signal; signal.signal(signal.SIGINT, signal.SIG_IGN);")

    result = cell(runner, f"kept = 1\nprint('so far')\n{stuck}")

    assert (result["error_type"], result["output"]) == ("timeout", "so far\n") and "lost" not in str(result)
    assert cell(runner, "kept, await asyncio.sleep(0), len(asyncio.all_tasks())") == {"output": "(1, None, 1)\n"}


@pytest.mark.slow
def test_cpu_limit_keeps_the_variables(project):
    runner = project.runner("code_execution", cpu="0.3s")
    assert cell(runner, "kept = 1\nfor _ in range(10**9): pass")["error_type"] == "cpu_limit"
    assert cell(runner, "kept") == {"output": "1\n"}


def test_cancelled_cell_keeps_the_variables(session):
    async def cancel():
        code = "kept = 1; open('began', 'w').close(); import time; time.sleep(30)"
        task = asyncio.create_task(session.acall("execute_code", {"code": code}))
        while not session.list_files():
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    assert cell(session, "kept") == {"output": "1\n"}


STUBBORN = "import time\nfor _ in range(30):\n    try: time.sleep(1)\n    except KeyboardInterrupt: pass"


@pytest.mark.parametrize("session_id", [None, "one"])
@pytest.mark.parametrize("ending", ["import os; os._exit(1)", pytest.param(STUBBORN, marks=pytest.mark.slow)])
def test_next_result_says_which_variables_were_lost(project, ending, session_id):
    runner = project.runner("code_execution", timeout="1s")
    caller = runner.session(session_id) if session_id else runner
    cell(caller, "rows, total = [], 0")

    assert "lost" in cell(caller, ending)["error"]

    assert "lost: rows, total." in cell(caller, "1")["variables_lost"]
    assert cell(caller, "2") == {"output": "2\n"}


@pytest.mark.slow
def test_session_that_comes_back_after_a_restart_or_a_reload_is_told(project):
    with project.runner("code_execution") as runner:
        cell(runner.session("one"), "rows = []")
    runner = project.runner("code_execution", reload=True)
    session = runner.session("one")
    assert "rows" in cell(session, "more = 1")["variables_lost"]

    project.configure("[sandbox.code]\nset_env = {NEW = '1'}")
    eventually(lambda: runner.settings.sandboxes)

    assert "more" in cell(session, "1")["variables_lost"]


@pytest.mark.parametrize(
    "flood",
    [
        "for _ in range(3000): print('x' * 100_000)",
        "import os\nfor _ in range(3000): os.write(1, b'x' * 100_000)",
        "import ctypes; ctypes.PyDLL(None).puts(b'x' * 5_000_000)",  # It holds the GIL.
    ],
)
def test_flood_keeps_its_head_and_tail(project, flood):
    runner = project.runner("code_execution", memory="100MB", disk="250MB")

    output = cell(runner, f"print('head')\n{flood}\nprint('tail')")["output"]

    head, count, tail = output.partition("[")[0], int(output.partition("[")[2].split()[0]), output.partition("]\n")[2]
    assert head.startswith("head\nxxx") and tail.endswith("tail\n") and len(output) < 70_000
    assert len(head) - 1 + count + len(tail) - 10 in (300_003_000, 300_000_000, 5_000_001)


def test_result_names_the_files_that_the_cell_wrote(session):
    session.write_file("upload.csv", b"1")
    code = "import os, sqlite3; os.mkdir('out'); open('out/a.txt', 'w').close(); sqlite3.connect('b.db').execute(T);"
    cell(session, "T = 'create table t (n)'")

    assert cell(session, code)["files"] == ["b.db", "out/a.txt"]
    session.write_file("another.csv", b"1")
    assert "files" not in cell(session, "open('upload.csv').read(); open('gone', 'w'); os.remove('gone')")
    assert cell(session, "with open('out/a.txt', 'w') as file: file.write('new')")["files"] == ["out/a.txt"]


def test_file_deep_in_a_large_workspace_is_named(project):
    for number in range(1100):
        project.write(f"workspace/{number}", "")
    project.write("workspace/a/b/old", "")
    assert cell(project.runner("code_execution"), "open('a/b/new', 'w').close()")["files"] == ["a/b/new"]


def test_module_in_the_workspace_can_be_imported_but_replaces_no_library(session):
    session.write_file("helper.py", b"answer = 42")
    session.write_file("csv.py", b"raise SystemExit(1)")
    assert cell(session, "import csv, helper; helper.answer") == {"output": "42\n"}


@pytest.mark.slow
def test_pandas_and_matplotlib_work_with_nothing_set(shared, session):
    code = """
import pandas as pd, matplotlib.pyplot as plt
frame = pd.DataFrame({f"column {n}": [1, 2] for n in range(12)})
frame.plot(); plt.show(); plt.close()
plt.bar(["a"], [1]); plt.savefig("saved.png")
frame"""

    result = cell(session, code)

    text, *images = result["content"]
    assert json.loads(text["text"]) == {"output": result["output"], "files": ["saved.png"]}
    assert all(f"column {n}" in result["output"] for n in range(12)) and "hint" not in result
    pictures = [base64.b64decode(image["image_url"]["url"].partition(",")[2]) for image in images]
    assert len(set(pictures)) == 2 and all(picture.startswith(b"\x89PNG") for picture in pictures)
    assert cell(session, "plt.savefig('later.png')") == {"output": "", "files": ["later.png"]}
    assert session.read_file("later.png") == session.read_file("saved.png")
    cell(session, "plt.plot([3]); plt.close(); plt.savefig('closed.png')")
    assert session.read_file("closed.png") != session.read_file("saved.png")
    failed = cell(session, "plt.plot([1, 2]); 1 / 0")
    assert "ZeroDivisionError" in failed["error"] and len(failed["content"]) == 2
    assert "pandas, numpy, matplotlib" in shared[1].registry.get_schema("execute_code")["description"]


@pytest.mark.parametrize("drawn", ["b'png'", "'cG5n'", "b'png', {'width': 1}", "'cG5n', {}"])
def test_value_can_draw_itself_in_each_way_that_jupyter_allows(session, drawn):
    [_, image] = cell(session, f"class Plot:\n    def _repr_png_(self): return {drawn}\nPlot()")["content"]
    assert image["image_url"]["url"] == "data:image/png;base64,cG5n"


def test_pillows_image_is_shown_at_a_size_that_models_take(session):
    code = "from PIL import Image\nImage.new('CMYK', (4, 2)).show()\nwide = Image.new('L', (9000, 900))\nwide"

    _, *images = cell(session, code)["content"]

    pictures = [base64.b64decode(image["image_url"]["url"].partition(",")[2]) for image in images]
    assert [struct.unpack(">II", picture[16:24]) for picture in pictures] == [(4, 2), (2000, 200)]
    assert cell(session, "wide.size") == {"output": "(9000, 900)\n"}


def test_library_that_tries_a_missing_module_does_not_run_the_workspaces(session):
    session.write_file("msvcrt.py", b"print('ran')")
    session.write_file("first.py", b"import second")
    session.write_file("second.py", b"answer = 42")

    assert cell(session, "import subprocess") == {"output": ""}
    assert cell(session, "import pickle; pickle.loads(b'cmsvcrt\\nfrom_c\\n.')")["output"] == ""
    assert cell(session, "import importlib; importlib.import_module('first').second.answer") == {"output": "42\n"}


def test_log_has_the_line_at_which_a_cell_crashed(project):
    events = []
    runner = project.runner("code_execution", on_event=events.append)
    assert cell(runner, "import os\nos.abort()")["error_type"] == "crashed"
    runner.close()
    assert '"<cell 1>", line 2' in "".join(event["text"] for event in events if event["event"] == "output")


def test_magic_is_explained(session):
    assert "no magics" in cell(session, "%matplotlib inline\n1")["error"]


def test_picture_from_a_tool_can_be_shown_and_is_never_printed_whole(project):
    body = "return [File(b'picture' * 9000, name='a.jpg'), File(b'a,b' * 9000, name='a.csv'), 'Taken.']"
    project.tool("screenshot", body, top="from hermes_runner import File")
    runner = project.runner(code_mode=True)

    printed = cell(runner, "from hermes_tools import screenshot\nshot = screenshot()\nprint(shot)")
    shown = cell(runner, "display(shot)\nlen(shot['content'][1]['file']['file_data']) > 36000")

    assert printed.keys() == {"output"} and len(printed["output"]) < 400 and "Taken." in printed["output"]
    assert "display(result)" in printed["output"] and shown["output"] == f"{printed['output']}True\n"
    [_, image] = shown["content"]
    assert image["image_url"]["url"] == f"data:image/jpeg;base64,{base64.b64encode(b'picture' * 9000).decode()}"


def test_projects_environment_is_used_and_described(project):
    packages = f".venv/lib/python{'.'.join(map(str, sys.version_info[:2]))}/site-packages"
    project.write(f"{packages}/sympy/__init__.py", "origin = 'the project'")
    runner = project.runner("code_execution")
    assert cell(runner, "import sympy; sympy.origin") == {"output": "'the project'\n"}
    assert "sympy" in runner.registry.get_schema("execute_code")["description"]


def test_fork_of_the_host_has_variables_of_its_own(session):
    cell(session, "x = 'parent'")
    if (pid := os.fork()) == 0:
        os._exit(0 if "NameError" in cell(session, "y = 1; x").get("error", "") else 1)
    assert os.waitpid(pid, 0)[1] == 0
    assert cell(session, "x") == {"output": "'parent'\n"}


@pytest.mark.parametrize(("file", "name"), [("code", "other"), ("mine", "execute_code"), ("code", "execute_code")])
def test_projects_own_tool_or_file_of_that_name_wins(project, file, name):
    project.tool(name, "return 'mine'").rename(project.path / f"tools/{file}.py")
    assert call(project.runner(None), name) == {"result": "mine"}
    assert [warning for warning in project.warnings if "code" in warning] == []


@pytest.mark.slow
def test_second_worker_is_refused_by_name(project):
    project.configure("[sandbox.code]\nworkers = 2")
    done = project.hermes("run", "-t", "code_execution", "--call", "execute_code")
    assert done.returncode == 2 and "variables are in one process" in done.stderr


def test_exit_leaves_standard_input_open(session):
    cell(session, "exit()")
    assert cell(session, "import sys; sys.stdin.closed") == {"output": "False\n"}
