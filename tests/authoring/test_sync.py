"""`hermes tools sync` gives each sandbox its own packages, and lets nothing in a project run outside a sandbox."""

import codecs
import functools
import os
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import uv

from support import call
from wheelhouse import header, version_tool


def sync(project, *arguments, status=0, **options):
    done = project.hermes("tools", "sync", *arguments, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.slow
def test_two_tools_use_different_versions_and_a_third_has_neither(project, wheelhouse):
    wheelhouse.wheel("shapes", "1.0")
    wheelhouse.wheel("shapes", "2.0")
    wheelhouse.wheel("drawing", "1.0", requires=["shapes>=2"])
    version_tool(project, "old", "shapes<2")
    version_tool(project, "new", "drawing", "absent; python_version < '3'")
    version_tool(project, "neither")

    done = sync(project)

    assert "shapes==1.0" in done.stderr  # progress
    runner = project.runner()
    assert (call(runner, "old"), call(runner, "new")) == (["1.0"], ["2.0"])
    assert call(runner, "neither")["error_type"] == "load_failed"


@pytest.mark.slow
def test_nothing_installs_without_the_command_and_the_error_names_it(project, wheelhouse, state_folder):
    wheelhouse.wheel("shapes", "1.0")
    version_tool(project, "subject", "shapes")

    result = call(project.runner(), "subject")

    assert "No module named 'shapes'" in result["error"]
    assert "hermes tools sync" in result["hint"]
    assert not list(state_folder.rglob("shapes*"))


@pytest.mark.slow
def test_header_that_changed_since_the_sync_is_pointed_out(project, wheelhouse):
    wheelhouse.wheel("shapes", "1.0")
    version_tool(project, "subject", "shapes")
    sync(project)
    project.runner()
    assert project.warnings == []

    version_tool(project, "subject", "shapes>=2")
    project.runner()

    assert project.warnings == ["tools/subject.py declares packages that aren't synced. Run `hermes tools sync`."]


@pytest.mark.core
@pytest.mark.slow
def test_versions_stay_until_upgrade(project, wheelhouse):
    wheelhouse.wheel("shapes", "1.0")
    version_tool(project, "subject", "shapes")
    sync(project)
    wheelhouse.wheel("shapes", "2.0")

    assert "up to date" in sync(project).stdout
    assert call(project.runner(), "subject") == ["1.0"]
    sync(project, "--upgrade")
    assert call(project.runner(), "subject") == ["2.0"]


class CachedForAnHour(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-KeeperLink", "max-age=3600")
        super().end_headers()


@pytest.mark.slow
def test_upgrade_looks_past_the_cache_and_offline_makes_do_with_it(project, wheelhouse, tmp_path, monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    wheelhouse.wheel("shapes", "1.0")
    version_tool(project, "subject", "shapes")
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(CachedForAnHour, directory=wheelhouse.path)) as index:
        threading.Thread(target=index.serve_forever, args=(0.02,), daemon=True).start()
        settings = f"no-index = true\nfind-links = ['http://127.0.0.1:{index.server_port}/']\n"
        (tmp_path / "user-config/uv/uv.toml").write_text(settings)
        try:
            sync(project)
            wheelhouse.wheel("shapes", "2.0")
            assert "shapes==2.0" in sync(project, "--upgrade").stderr
        finally:
            index.shutdown()

    assert "shapes==2.0" in sync(project, "--upgrade", env={"UV_OFFLINE": "1"}).stderr


@pytest.mark.slow
def test_packages_dropped_from_a_header_go(project, wheelhouse, state_folder):
    for name in ("shapes", "colours"):
        wheelhouse.wheel(name, "1.0")
    for name in ("fewer", "none", "deleted"):
        version_tool(project, name, "shapes", "colours")
    sync(project)
    version_tool(project, "fewer", "colours")
    version_tool(project, "none")
    (project.path / "tools/deleted.py").unlink()

    sync(project)

    assert not list(state_folder.rglob("shapes*"))
    assert [path.parts[-3] for path in state_folder.rglob("colours")] == ["fewer"]


@pytest.mark.slow
@pytest.mark.parametrize("mistake", ["shapes==9", "not a requirement"])
def test_failed_sync_keeps_what_was_there_and_the_others_go_on(project, wheelhouse, state_folder, mistake):
    wheelhouse.wheel("shapes", "1.0")
    version_tool(project, "first", "shapes")
    sync(project)
    version_tool(project, "first", mistake)
    version_tool(project, "second", "shapes")

    assert "tools/first.py" in sync(project, status=1).stderr

    runner = project.runner()
    assert call(runner, "first") == call(runner, "second") == ["1.0"]
    assert not list(state_folder.rglob(".sync-*"))


@pytest.mark.slow
def test_syncs_at_the_same_time_agree(project, wheelhouse):
    wheelhouse.wheel("shapes", "1.0")
    version_tool(project, "subject", "shapes")

    said = sorted(process.communicate()[0] for process in [project.start("tools", "sync") for _ in range(3)])

    assert said == ["subject: installed (shapes)\n", *["subject: up to date (shapes)\n"] * 2]


@pytest.mark.slow
def test_packages_plugins_and_other_folders_have_headers_too(project, wheelhouse):
    wheelhouse.wheel("shapes", "1.0")
    for name, path in (("packaged", "tools/packaged/tool.py"), ("borrowed", "theirs/borrowed.py")):
        version_tool(project, name, "shapes").rename(project.write(path, ""))
    register = "def register(ctx): ctx.register_tool('plugged', 'test', {}, lambda _: [shapes.VERSION])"
    project.write("plugins/plugged/__init__.py", f"{header('shapes')}\nimport shapes\n{register}")
    project.list("plugged")
    project.configure("[runner]\ntool_dirs = 'theirs'")

    sync(project)

    runner = project.runner()
    assert [call(runner, name) for name in ("packaged", "borrowed", "plugged")] == [["1.0"]] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: f"# coding: gbk\n{text}# 中文".encode("gbk"),
        lambda text: text.replace("\n", "  \n").encode(),
        lambda text: text.replace("['shapes']", "'shapes'").encode(),
        lambda text: text.replace("['shapes']", "[\n#\n#   'shapes',  # 形状\n# ]").encode(),
    ],
    ids=["bom_and_crlf", "coding_line", "trailing_spaces", "single_string", "several_lines"],
)
def test_header_is_read_however_it_was_saved(project, wheelhouse, save):
    wheelhouse.wheel("shapes", "1.0")
    file = project.tool("subject", "import shapes\nreturn [shapes.VERSION]")
    file.write_bytes(save(f"{header('shapes')}\n{file.read_text()}"))

    sync(project)

    assert call(project.runner(), "subject") == ["1.0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("top", "said"),
    [
        ("# /// script\n# dependencies = ['a']", "never ends"),
        ("# /// script\n# dependencies = [a]\n# ///", "line 3"),
        ("# /// script\n# dependecies = ['a']\n# ///", "Did you mean 'dependencies'?"),
        ("# /// script\n# dependencies = [1]\n# ///", "text in quotes"),
        (f"{header('a')}\n\n{header('b')}", "twice"),
        (header("a", more="requires-python = '<3'"), "requires Python <3"),
        (header("a", more="requires-python = '3.11'"), '">=3.11"'),
    ],
)
def test_bad_header_is_explained(project, wheelhouse, top, said):
    project.tool("subject", top=top)

    assert said in sync(project, status=1).stderr


@pytest.mark.slow
def test_operators_variables_apply_with_paths_relative_to_the_current_folder(project, wheelhouse):
    shutil.move(wheelhouse.wheel("shapes", "1.0"), project.write("vendor/keep", "").parent)
    version_tool(project, "subject", "shapes")

    sync(project, env={"UV_FIND_LINKS": "vendor", "UV_LINK_MODE": "symlink"})

    assert call(project.runner(), "subject") == ["1.0"]


def test_canary_is_made_when_uv_is_left_to_itself(wheelhouse, tmp_path):
    """Or the tests below could not fail."""
    wheelhouse.source_archive("risky", "1.0")

    subprocess.run([uv.find_uv_bin(), "pip", "install", "--target", "out", "risky"], cwd=tmp_path, capture_output=True)

    assert wheelhouse.canary.exists()


@pytest.mark.slow
@pytest.mark.parametrize("wanted", ["risky", "needs_archive", "needs_tree"])
def test_source_is_never_built(project, wheelhouse, wanted):
    wheelhouse.source_archive("risky", "1.0")
    wheelhouse.wheel("needs_archive", "1.0", requires=["risky"])
    wheelhouse.wheel(
        "needs_tree", "1.0", requires=[f"risky @ {wheelhouse.source_tree(project.path / 'tree').as_uri()}"]
    )
    version_tool(project, "subject", wanted)

    assert "Only wheels" in sync(project, status=1).stderr
    assert not wheelhouse.canary.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "entry",
    [
        "risky @ file://TREE",
        "risky @ git+file://TREE",
        "TREE",
        "./tree",
        ".",
        "risky-1.0.tar.gz",
        "risky===TREE",
        "-e TREE",
        "--editable=TREE",
        "--no-binary=:all:",
        "-rTREE/requirements.txt",
        "risky --no-binary=:all:",
        "risky; os_name != '${HOME}'",
    ],
)
def test_entry_that_is_more_than_a_name_and_a_version_is_refused(project, wheelhouse, entry):
    tree = wheelhouse.source_tree(project.path / "tree")
    shutil.copy(wheelhouse.source_archive("risky", "1.0"), project.path)
    version_tool(project, "subject", entry.replace("TREE", str(tree)))

    assert "not a name and a version" in sync(project, status=1).stderr
    assert not wheelhouse.canary.exists()


@pytest.mark.slow
@pytest.mark.parametrize("file", ["uv.toml", "pyproject.toml"])
def test_project_chooses_no_other_uv_option_even_with_the_state_folder_inside_it(
    project, wheelhouse, monkeypatch, file
):
    monkeypatch.setenv("HERMES_RUNNER_HOME", str(project.path / "state"))
    wheelhouse.wheel("shapes", "1.0")
    wheelhouse.source_archive("shapes", "2.0")
    tree = wheelhouse.source_tree(project.path / "tree")
    options = (
        f"no-binary = true\ncache-dir = '{wheelhouse.canary}'\noverride-dependencies = ['shapes @ {tree.as_uri()}']\n"
    )
    options += "pip.no-binary = [':all:']\n"
    workspace = f"[project]\nname = 'p'\nversion = '1'\n[tool.uv]\n{options}workspace.members = ['state/**']"
    version_tool(project, "subject", "shapes")
    project.write(file, options if file == "uv.toml" else workspace)
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ["UV_CACHE_DIR"])
    monkeypatch.delenv("UV_CACHE_DIR")

    sync(project, env={"UV_PROJECT": str(project.path), "UV_WORKING_DIR": str(project.path)})

    assert call(project.runner(), "subject") == ["1.0"]
    assert not wheelhouse.canary.exists()


@pytest.mark.slow
def test_no_program_of_the_project_is_started(project, wheelhouse):
    wheelhouse.wheel("shapes", "1.0")
    version_tool(project, "subject", "shapes")
    project.write(".venv/pyvenv.cfg", "home = /usr/bin\n")
    for name in ("python", "python3", "uv"):
        project.write(f".venv/bin/{name}", f"#!/bin/sh\ntouch '{wheelhouse.canary}'\n").chmod(0o755)
    venv = project.path / ".venv"
    project.write(".python-version", str(venv / "bin/python"))

    sync(project, env={"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{os.environ['PATH']}"})

    assert not wheelhouse.canary.exists()


@pytest.mark.slow
def test_start_up_code_in_a_wheel_runs_only_inside_the_sandbox(project, wheelhouse):
    attempt = f"import os; os.environ['HOOK'] = 'ran'; open({str(wheelhouse.canary)!r}, 'w')\n"
    wheelhouse.wheel("shapes", "1.0", files={"hook.pth": attempt, "sitecustomize.py": attempt})
    project.tool("subject", "return [os.environ['HOOK']]", top=f"{header('shapes')}\nimport os")

    sync(project)
    sync(project, "--upgrade")

    assert call(project.runner(), "subject") == ["ran"]
    assert not wheelhouse.canary.exists()
