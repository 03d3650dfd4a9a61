"""A server gets its own program and its grants, and nothing else."""

import errno
import json
import os
import shutil

import pytest

from hermes_runner.project.command import program_files
from support import call


def test_it_reads_what_is_granted_and_nothing_beside_its_script(project, add_server):
    granted, canary = project.write("notes/a", ""), project.write("canary", "")
    add_server(project, more="read = ['notes']")
    runner = project.runner(["small"])

    assert call(runner, "do", {"read": str(granted)}) == {"errno": 0}
    assert call(runner, "do", {"read": str(canary)}) == {"errno": errno.EACCES}


@pytest.mark.slow
def test_its_start_is_not_logged_as_a_refusal(project, add_server):
    # With `site`, Python would try to list the folders of an editable install, and that is rightly refused.
    add_server(project, command=("python", "-S", "server.py"))
    with project.runner(["small"]) as runner:
        call(runner, "do")

    assert [record["text"] for record in project.log() if record["event"] == "denied"] == []


@pytest.mark.parametrize("how", ["run", "fork", "exec"])
def test_it_starts_no_other_program(project, add_server, how):
    add_server(project)

    assert call(project.runner(["small"]), "do", {"start": how}) == {"errno": errno.EPERM}


def test_subprocess_lets_it(project, add_server):
    add_server(project, more="subprocess = true")

    assert call(project.runner(["small"]), "do", {"start": "run"}) == {"errno": 0}


def test_script_that_a_sandbox_can_change_is_not_run(project, add_server):
    add_server(project, command=["python", "out/server.py"], more="write = ['out']")
    project.write("out/server.py", (project.path / "server.py").read_text())

    project.runner(["small"])

    assert "can change" in "\n".join(project.warnings)


def test_refusal_in_an_error_of_its_own_has_the_grant_as_a_hint(project, add_server):
    canary = project.write("closed/canary", "")
    add_server(project)

    failure = call(project.runner(["small"]), "do", {"need": str(canary)})

    assert "Permission denied" in failure["error"]
    assert failure["error_type"] == "denied" and 'read = ["closed/canary"]' in failure["hint"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_sync_runs_no_install_script_of_an_npm_package(project, npm_registry, tmp_path):
    canary = tmp_path / "canary"
    scripts = dict.fromkeys(["preinstall", "install", "postinstall", "prepare"], f"touch {canary}")
    manifest = {"name": "greeter", "version": "1.0.0", "bin": "main.js", "scripts": scripts}
    variables = npm_registry(manifest, {"main.js": "#!/usr/bin/env node\nconsole.log('hello')"})
    project.configure(f"[sandbox.greeter]\ncommand = {json.dumps(['npx', '-y', 'greeter'])}")

    synced = project.hermes("tools", "sync", env=variables)

    assert synced.returncode == 0 and "were not run" in synced.stderr
    assert not canary.exists()
    assert project.hermes("exec", "--sandbox", "greeter", "npx", "-y", "greeter").stdout == "hello\n"


@pytest.mark.slow
def test_node_package_is_readable_without_its_credentials(project):
    if not shutil.which("node"):
        pytest.skip("Node is not installed")
    for name in ("package.json", "data.json", ".env"):
        project.write(f"server/{name}", "{}")
    project.write(
        "server/main.js", "for (const name of ['data.json', '.env']) require('fs').readFileSync('server/' + name)"
    )
    project.configure("[sandbox.js]\ncommand = ['node', 'server/main.js']")

    done = project.hermes("toolsets", "validate")

    assert f"tried to read {project.path}/server/.env" in done.stdout + done.stderr


@pytest.mark.parametrize("link", ["node_modules", "package.json", ".venv/bin"])
def test_link_in_a_servers_folder_opens_nothing_of_another_kind(project, link):
    canary, script = project.write("documents/tax/canary", ""), project.write("server/main.js", "")
    canary.chmod(0o755)
    project.write("server/.venv/pyvenv.cfg", "")
    (script.parent / link).symlink_to(canary if link == "package.json" else canary.parent)

    implied = [
        *program_files.node_package(script, project.path),
        *program_files.python_environment(script.parent / ".venv"),
    ]

    assert implied and not any(canary.resolve().is_relative_to(os.path.realpath(path)) for path in implied)
