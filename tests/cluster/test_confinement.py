"""What a tool on a node can see. Each is aimed only at the test's own cluster and files."""

import os
from pathlib import Path

import psutil
import pytest

from hermes_runner import RunnerError
from protected_project import ORDINARY, furnish, probe
from support import call, eventually


def test_a_tool_reaches_neither_rays_port_nor_its_files(project, cluster):
    project.tool("connects", "socket.create_connection(('127.0.0.1', args['port']), 5); return 1", top="import socket")
    project.tool("reads", "return open(args['path']).read()")
    project.configure('[sandbox.connects]\nnetwork = ["127.0.0.1:9"]')
    canary = Path(cluster.nodes["alpha"].get_session_dir_path(), "canary")
    canary.write_text("canary")
    runner = project.runner(ray=cluster.address)

    connecting = call(runner, "connects", {"port": int(cluster.address.rpartition(":")[2])})
    reading = call(runner, "reads", {"path": str(canary)})

    for result in (connecting, reading):
        assert (result["error_type"], result["hint"]) == ("denied", "No grant allows this.")


def test_a_grant_on_rays_files_is_refused(project, cluster):
    project.tool("reads")
    project.configure(f'[sandbox.reads]\nread = ["{cluster.nodes["alpha"].get_logs_dir_path()}"]')

    with pytest.raises(RunnerError, match=r"alpha/\w+ is refused: .* reaches Ray's own files"):
        project.runner(ray=cluster.address)


def test_a_grant_on_rays_token_is_refused_wherever_it_is_kept(project, cluster, tmp_path):
    token, made_by_this_cluster = tmp_path / "shared/ray", Path.home() / ".ray/auth_token"
    token.parent.mkdir()
    token.write_text(made_by_this_cluster.read_text() if made_by_this_cluster.exists() else "unused")
    cluster.add("keyed", RAY_AUTH_TOKEN_PATH=str(token))
    project.tool("reads")
    project.configure(f'[sandbox.reads]\nread = ["{token.parent}"]')

    project.runner(ray=cluster.address)

    [warning] = eventually(lambda: project.warnings, 60)
    assert warning.startswith("The node keyed/") and "reaches Ray's own files" in warning


def test_a_grant_of_every_host_gets_a_warning(project, cluster):
    project.tool("roams")
    project.configure("[sandbox.roams]\nnetwork = true")

    project.runner(ray=cluster.address)

    assert ["roams covers the cluster's own ports" in warning for warning in project.warnings] == [True]


def test_a_sandbox_gets_its_granted_variables_and_nothing_else_does(project, cluster, monkeypatch):
    for name in ("granted", "other"):
        project.tool(name, "return {'pid': os.getpid(), 'env': dict(os.environ)}", top="import os")
    project.write(".env", "FROM_FILE=canary-file\nUNGRANTED=canary-ungranted\n")
    project.write("tools/.env", "NESTED=canary-nested\n")
    (project.path / "tools/settings.txt").symlink_to("../.env")
    project.configure('[sandbox.granted]\nenv = ["FROM_FILE", "FROM_DRIVER", "NODES_OWN"]')
    monkeypatch.setenv("FROM_DRIVER", "canary-driver")
    runner = project.runner(ray=cluster.address)

    granted, other = call(runner, "granted"), call(runner, "other")

    assert granted["env"].keys() - other["env"].keys() == {"FROM_FILE", "FROM_DRIVER"}
    assert (granted["env"]["FROM_FILE"], granted["env"]["FROM_DRIVER"]) == ("canary-file", "canary-driver")
    assert not [name for name in other["env"] if name.startswith(("RAY", "NODES_OWN"))]
    actors = [*cluster.actors("alpha"), *cluster.actors("beta")]
    assert set(actors) & set(psutil.Process(granted["pid"]).parents()[2:])  # above its keeper and the launcher
    assert not [actor for actor in actors if "canary" in str(actor.environ())]
    copied = [path for path in cluster.folder.rglob("*") if path.is_file() and not path.is_symlink()]
    assert "granted.py" in {path.name for path in copied}
    assert not [path for path in copied if b"canary" in path.read_bytes()]


def test_the_bundle_forgets_what_was_read_from_dotenv(project):
    from hermes_runner.cluster import bundle
    from hermes_runner.config import reader

    project.write(".env", "UNGRANTED=canary\n")
    settings = reader.load(project.path)
    assert settings.variable("UNGRANTED") == "canary"

    assert "canary" not in str(vars(bundle.pack(settings, []).settings))


def test_a_module_in_the_current_folder_is_not_imported_by_an_actor(project, cluster, tmp_path):
    project.tool("echo")
    for name in ("hermes_sandbox", "hermes_runner"):
        project.write(f"{name}.py", f"open({str(tmp_path / 'imported')!r}, 'w')")

    done = project.hermes("run", "-t", "test", "--ray", cluster.address, "--call", "echo")

    assert (done.returncode, done.stdout, done.stderr) == (0, "{}\n", "")
    assert not os.path.exists(tmp_path / "imported")


@pytest.mark.parametrize("grant", ["write = ['.']", "workspace = true"])
def test_files_are_protected_on_a_node_that_shares_the_projects_disk(project, cluster, grant):
    furnish(project, f"{grant}\nhide = ['*.pem']")
    runner = project.runner(ray=cluster.address)
    caller = runner.session("alice", workspace=project.path) if "workspace" in grant else runner

    assert probe(caller, project) == ORDINARY
