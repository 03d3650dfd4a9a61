"""Every command here ends by itself, and is aimed only at what the test made."""

import shutil
import subprocess
import sys

import pytest

from hermes_sandbox.system import system_paths
from support import call, eventually, is_running


@pytest.fixture
def run(project):
    runner = project.runner("terminal")
    return lambda command, **more: call(runner, "terminal", {"command": command, **more})


def test_exit_code_and_both_streams_come_back_in_order(run):
    assert run("echo 一; echo two >&2; echo three; exit 3") == {
        "exit_code": 3,
        "output": "一\ntwo\nthree\n",
        "truncated": False,
    }
    assert run("no-such-program")["exit_code"] == 127
    assert run("kill -9 $$")["exit_code"] == 137
    assert run(r"printf 'a\377b'")["output"] == "a\ufffdb"
    assert run("cat; echo no input")["output"] == "no input\n"


def test_workspace_is_made_and_its_files_last(project, run):
    run("mkdir sub && cd sub && echo kept > note")

    assert run("cat sub/note")["output"] == (project.path / "workspace/sub/note").read_text() == "kept\n"


def test_file_tools_share_the_workspace(project):
    project.configure("[runner]\nworkspace = 'desk'")
    runner = project.runner("terminal,file")

    call(runner, "write_file", {"path": "in", "content": "b\na\n"})
    call(runner, "terminal", {"command": "sort in > out"})

    assert call(runner, "read_file", {"path": "out"}) == {"content": "a\nb\n"}
    assert (project.path / "desk" / "out").exists()


@pytest.mark.skipif(not shutil.which("git", path="/usr/local/bin:/usr/bin:/bin"), reason="git is not installed")
def test_git_works(run):
    result = run(
        "git init -q && touch a && git add a && git -c user.name=t -c user.email=t@t commit -qm a && git ls-files"
    )

    assert (result["exit_code"], result["output"][-2:]) == (0, "a\n")


def test_flood_keeps_its_start_and_end(run):
    result = run("echo first; head -c 50000000 /dev/zero; echo last")

    assert (result["exit_code"], result["truncated"]) == (0, True)
    assert result["output"].startswith("first\n")
    assert result["output"].endswith("last\n")
    assert "bytes left out]" in result["output"]


def test_background_child_that_holds_the_pipe_does_not_hang_the_call_and_ends_with_the_runner(project):
    runner = project.runner("terminal")

    pid = int(call(runner, "terminal", {"command": "sleep 100 & echo $!"})["output"])

    assert is_running(pid)
    runner.close()
    eventually(lambda: not is_running(pid))


def test_background_child_that_floods_the_pipe_does_not_hang_the_call(run):
    assert run("timeout 100 yes & exit 4")["exit_code"] == 4


def test_background_job_goes_on_between_calls(project, run):
    run("(for _ in $(seq 400); do [ -e go ] && echo done && break; sleep 0.05; done) > job.log 2>&1 &")
    run("touch go")

    eventually(lambda: run("cat job.log")["output"] == "done\n")


@pytest.mark.slow
@pytest.mark.parametrize("then", ["wait", "exec >&- 2>&-; wait"])
def test_timeout_kills_the_command_and_its_children_and_keeps_the_output(run, then):
    result = run(f"trap '' TERM; sleep 30 > /dev/null 2>&1 & echo $!; {then}", timeout=3)

    assert (result["error_type"], result["exit_code"]) == ("timeout", 137)
    eventually(lambda: not is_running(int(result["output"])), seconds=15)
    assert run("echo next")["output"] == "next\n"


def test_sandboxs_timeout_is_the_ceiling(project):
    runner = project.runner("terminal", timeout=1)

    result = call(runner, "terminal", {"command": "echo begun; sleep 20", "timeout": 600})

    assert (result["error_type"], result["output"]) == ("timeout", "begun\n")


def test_workdir_starts_at_the_workspace_and_lasts_for_one_command(project, run):
    run("mkdir sub")

    assert run("pwd", workdir="sub")["output"] == f"{project.path}/workspace/sub\n"
    assert run("pwd")["output"] == f"{project.path}/workspace\n"
    assert "'nowhere' is not a folder" in run("pwd", workdir="nowhere")["error"]


@pytest.mark.parametrize(
    ("command", "said"), [("a\0b", "null"), (": " + "x" * 3_000_000, "too long")], ids=["nul", "long"]
)
def test_command_that_cannot_be_run_says_why(run, command, said):
    assert said in run(command)["error"]


@pytest.mark.slow
def test_command_stays_in_the_workspace_and_sees_no_secrets(project, monkeypatch):
    monkeypatch.setenv("CANARY_VARIABLE", "canary-value")
    canary = project.write("canary", "canary-text")
    command = "env; cat ../canary; ln -s ../canary link; cat link; echo x > link; rm -f ../canary; touch ../new"

    output = call(project.runner("terminal"), "terminal", {"command": command})["output"]

    assert "Permission denied" in output
    assert "canary-text" not in output
    assert "canary-value" not in output
    assert canary.read_text() == "canary-text"
    assert not (project.path / "new").exists()


@pytest.mark.slow
def test_command_has_no_network_until_it_is_granted(project, site):
    fetch = f"import urllib.request as u; print(u.urlopen('{site.serve('/', 'reached')}').read())"
    arguments = {"command": f'{sys.executable} -c "{fetch}"'}

    assert "Permission denied" in call(project.runner("terminal"), "terminal", arguments)["output"]
    assert site.requests == []
    project.configure(f"[sandbox.terminal]\nnetwork = ['{site.address}']")
    assert "reached" in call(project.runner("terminal"), "terminal", arguments)["output"]


@pytest.mark.slow
def test_commands_beside_the_runners_python_run_but_its_activation_script_stays_closed(run):
    assert run("pytest --version")["output"] == f"pytest {pytest.__version__}\n"
    assert run('cat "$(dirname "$(command -v pytest)")/activate"')["exit_code"] == 1


def test_scripts_beside_a_python_that_is_in_no_environment_stay_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(system_paths, "ENVIRONMENT", str(tmp_path))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/deploy").touch(0o755)
    assert system_paths.commands_beside_python() == []
    (tmp_path / "pyvenv.cfg").touch()
    assert system_paths.commands_beside_python() == [str(tmp_path / "bin/deploy")]


def test_file_watchers_poll_unless_told_otherwise(project):
    project.configure("[sandbox.terminal]\nset_env = {CHOKIDAR_INTERVAL = '50'}")
    arguments = {"command": "echo $CHOKIDAR_USEPOLLING $CHOKIDAR_INTERVAL"}

    assert call(project.runner("terminal"), "terminal", arguments)["output"] == "1 50\n"


@pytest.mark.slow
def test_command_that_fails_on_a_refusal_gets_its_hint(run):
    bind = f"{sys.executable} -c 'import socket; socket.create_server((\"127.0.0.1\", 18471))'"

    assert run(bind)["hint"].endswith("[sandbox.terminal]\nlisten = [0, 18471]")
    assert "change the protected path" in run("mkdir .vscode")["hint"]
    assert "hint" not in run(f"{bind} 2> /dev/null; echo broken; exit 1")
    assert "hint" not in run(f"{bind}; true")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git", path="/usr/local/bin:/usr/bin:/bin"), reason="git is not installed")
@pytest.mark.parametrize("protected", [".vscode/tasks.json", "app/.env.test"])
def test_clone_with_protected_files_is_completed_by_its_hint_and_commits_keep_them(project, protected):
    left_out = [protected, "app/.pre-commit-config.yaml", "ios/.Idea/a.xml", "web/.devcontainer/.env.example"]
    kept = [".env.example", "app/Head/index.js", "docs/.env/index.md"]
    for name in (*left_out, *kept, "app/z.py"):
        project.write(f"workspace/source/{name}", name)
    commit = "git add -A && git -c user.name=t -c user.email=t@t commit -qm a"
    subprocess.run(f"git init -q && {commit}", shell=True, cwd=project.path / "workspace/source", check=True)
    runner = project.runner("terminal")

    advice = call(runner, "terminal", {"command": "git clone -q source copy"})["hint"].partition("in the clone: ")[2]
    command = f"cd copy && {advice} && echo new > app/z.py && {commit} && git show --name-status --format="

    assert call(runner, "terminal", {"command": command})["output"].endswith("\nM\tapp/z.py\n")
    assert all((project.path / "workspace/copy" / name).exists() for name in kept)
    assert not any((project.path / "workspace/copy" / name).exists() for name in left_out)


@pytest.mark.skipif(not shutil.which("git", path="/usr/local/bin:/usr/bin:/bin"), reason="git is not installed")
def test_change_of_branch_that_leaves_a_protected_file_behind_says_so(project, run):
    project.write("workspace/.vscode/tasks.json", "old")
    commit = "git add -A && git -c user.name=t -c user.email=t@t commit -qm a"
    script = f"git init -q && {commit} && git branch other && echo new > .vscode/tasks.json && {commit}"
    subprocess.run(script, shell=True, cwd=project.path / "workspace", check=True)

    assert "keep it out of your commits" in run("git checkout -q other")["hint"]
