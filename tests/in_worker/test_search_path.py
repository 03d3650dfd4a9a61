"""`python_path` and `set_env`, and what a tool's children can import and see."""

import shutil
import subprocess
import sys

import pytest

from hermes_runner import ConfigError
from hermes_runner.project.layout import PYTHON_VERSION
from machines import add_executor
from support import call, eventually


@pytest.fixture(autouse=True)
def files(project):
    add_executor(project, "subject")
    project.write("app/__init__.py", "")
    project.write("app/billing.py", "RATE = 42")
    project.write("settings.py", "RATE = 43")
    project.write("json.py", "raise ImportError('the standard library comes first')")
    project.write("src/library.py", "RATE = 44")
    project.write("notes.txt", "canary")
    project.write("data/rows.csv", "canary")
    project.write(".env", "KEY=canary")


@pytest.fixture
def venv(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.path / ".venv"], check=True)
    project.write(f".venv/lib/python{PYTHON_VERSION}/site-packages/installed.py", "RATE = 45")
    script = project.write(
        ".venv/bin/rate", f"#!{project.path}/.venv/bin/python\nimport installed; print(installed.RATE)"
    )
    script.chmod(0o755)
    project.configure("[sandbox.subject]\nsubprocess = true\npython_path = ['.', 'src']")
    return project.path / ".venv"


def run(runner, code):
    return call(runner, "subject", {"code": code})


@pytest.mark.slow
@pytest.mark.parametrize(("module", "rate"), [("app.billing", 42), ("settings", 43), ("library", 44)])
def test_hint_for_the_projects_own_module_makes_it_importable(project, module, rate):
    code = f"from {module} import RATE as value"

    project.configure(run(project.runner(), code)["hint"].partition("\n")[2])

    assert run(project.runner(), code) == {"value": rate}


@pytest.mark.parametrize(
    "code",
    [
        "open('.env')",
        "open('hermes.toml')",
        "open('notes.txt')",
        "open('data/rows.csv')",
        "os.listdir()",
        "open('linked.py')",
    ],
)
def test_root_in_python_path_opens_nothing_but_code(project, code):
    (project.path / "linked.py").symlink_to("notes.txt")
    project.configure("[sandbox.subject]\npython_path = '.'")

    assert run(project.runner(), code)["error_type"] == "denied"


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("python_path = ['src']\n[sandbox.file]\nwrite = ['src']", "covers code in python_path"),
        ("python_path = ['.']\nwrite = ['app/uploads']", "covers code in python_path"),
        ("python_path = ['..']", "covers the project's .env"),
        ("python_path = ['settings.py']", "that is a file"),
        ("sockets = ['data']", "that is a folder"),
        ("set_env = { HOME = '/' }", "the runner sets HOME"),
        ("set_env = { DEBUG = true }", "must be text in quotes"),
        ("set_env = ['A=1']", "expected a table"),
        ("set_env = { A = '1' }\nenv = ['A']", "both env and set_env"),
    ],
)
def test_unusable_grant_is_refused_with_its_reason(project, lines, said):
    project.configure(f"[sandbox.subject]\n{lines}")

    with pytest.raises(ConfigError, match=said):
        project.runner()


def test_set_env_gives_literal_values_that_satisfy_requires_env(project):
    body = "print(os.environ['LEVEL']); return [os.environ['LEVEL'], os.environ['PORT']]"
    project.tool("levels", body, top="import os", more="requires_env=['LEVEL']")
    project.configure("[sandbox.levels]\nset_env = { LEVEL = '$${verbose}', PORT = 80 }")

    assert call(project.runner(), "levels") == ["${verbose}", "80"]
    eventually(lambda: any("${verbose}" in record.get("text", "") for record in project.log()))


def test_env_file_that_links_into_a_package_is_refused(project):
    project.write("app/production.env", "TOKEN=canary")
    (project.path / ".env").unlink(missing_ok=True)
    (project.path / ".env").symlink_to("app/production.env")
    project.configure("[sandbox.subject]\npython_path = '.'")

    with pytest.raises(ConfigError, match=r"is the project's \.env, but tools can read .*/app"):
        project.runner()


@pytest.mark.parametrize(("folder", "grant"), [("out", "write = ['out']"), ("out", "home = 'out'"), ("workspace", "")])
def test_package_that_a_tool_could_have_written_is_not_imported_and_stops_nothing(project, folder, grant):
    project.write(f"{folder}/__init__.py", "value = 1")
    project.configure(f"[sandbox.subject]\npython_path = '.'\n{grant}")
    runner = project.runner()

    assert "ModuleNotFoundError" in run(runner, f"from {folder} import value")["error"]
    assert run(runner, "from app.billing import RATE as value") == {"value": 42}


def test_edit_in_python_path_is_reloaded(project):
    project.configure("[sandbox.subject]\npython_path = '.'")
    runner, code = project.runner(reload=True), "from app.billing import RATE as value"
    assert run(runner, code) == {"value": 42}

    project.write("app/billing.py", "RATE = 7")

    eventually(lambda: run(runner, code) == {"value": 7})


def test_prefix_is_the_runners_environment_where_the_project_has_none(project):
    assert run(project.runner(), "value = sys.prefix") == {"value": sys.prefix}


@pytest.mark.slow
def test_children_get_the_tools_python(project, venv):
    runner = project.runner()
    script = "import sys, installed, library, app.billing as b; print(installed.RATE, library.RATE, b.RATE, sys.prefix)"

    assert run(runner, "value = sys.prefix") == {"value": str(venv)}
    assert run(runner, "value = subprocess.getoutput('rate')") == {"value": "45"}
    for python in ("sys.executable", "'python'"):
        printed = run(runner, f"value = subprocess.check_output([{python}, '-Pc', {script!r}], text=True)")
        assert printed == {"value": f"45 44 42 {venv}\n"}
    assert run(runner, "open('.venv/bin/activate')")["error_type"] == "denied"


def test_environment_that_a_tool_makes_stays_its_own(project, venv):
    code = """
made = os.path.realpath(tempfile.mkdtemp())
subprocess.run([sys.executable, "-m", "venv", "--without-pip", made], check=True)
value = subprocess.getoutput(f"{made}/bin/python -c 'import sys; print(sys.prefix)'") == made
"""
    assert run(project.runner(), code) == {"value": True}


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_pool_imports_the_tools_own_module(project, venv, method):
    top = "import multiprocessing, installed\ndef scale(n): return n * installed.RATE"
    project.tool(
        "pooled", f"with multiprocessing.get_context({method!r}).Pool(2) as p: return p.map(scale, [1, 2])", top=top
    )
    project.configure("[sandbox.pooled]\nsubprocess = true\ntimeout = 30")

    result = call(project.runner(), "pooled")

    if "allows no private /dev/shm" in str(result):
        pytest.skip("multiprocessing needs user namespaces, which this machine refuses")
    assert result == [45, 90]


def test_child_reads_its_own_proc_files_and_no_other_processes(project):
    project.configure("[sandbox.subject]\nsubprocess = true")
    runner = project.runner()

    def cat(path):
        return run(runner, f"value = subprocess.run(['cat', {path}], capture_output=True, text=True).stdout")["value"]

    assert "(cat)" in cat("'/proc/self/stat'")
    assert "Name:\tcat" in cat("'/proc/thread-self/status'")
    assert cat("f'/proc/{os.getpid()}/statm'")
    for path in ("environ", "mem", "net/tcp", "root/etc/hostname", "../1/stat", "task/../../1/stat", "fd/../environ"):
        assert cat(f"'/proc/self/{path}'") == ""
    for pid in ("os.getppid()", "1", str(runner.status()["launcher"])):
        assert cat(f"f'/proc/{{{pid}}}/cmdline'") == ""


def test_git_works_in_the_scratch_folder(project):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    project.configure("[sandbox.subject]\nsubprocess = true")
    code = "subprocess.run(['git', 'init', tempfile.mkdtemp()], check=True); value = os.environ['GIT_CONFIG_NOSYSTEM']"

    assert run(project.runner(), code) == {"value": "1"}


def test_no_new_privs_can_be_set_again(project):
    assert run(project.runner(), "value = libc('prctl', 38, 1, 0, 0, 0)") == {"value": 0}


def test_runners_own_imports_leave_a_tools_generics_working(project):
    """LangChain makes such a class during its first call, which may come after arguments that were refused."""
    project.write("src/empty.py", "")
    project.write(
        "tools/generic.py",
        """
        import typing
        from typing_extensions import ParamSpec, TypeVar
        from hermes_runner import tool

        @tool(toolset="generic")
        def generic(n: int):
            return len(typing.Generic[ParamSpec("P"), typing.TypeVar("R"), TypeVar("S")].__parameters__)
        """,
    )
    project.configure("[sandbox.generic]\npython_path = 'src'")
    runner = project.runner(["generic"])

    assert call(runner, "generic", {"n": "many"})["error_type"] == "invalid_arguments"
    assert call(runner, "generic", {"n": 1}) == 3
