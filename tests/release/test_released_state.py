"""The homes, sessions' homes, logs and synced packages that a release wrote open whole in the current code."""

import json
import zipfile

import pytest

NOTES = """
import os
from pathlib import Path

from tools.registry import registry


def notes(args):
    home = Path(os.environ["HERMES_HOME"])
    for name, text in args.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return {str(path.relative_to(home)): path.read_text() for path in home.rglob("*") if path.is_file()}


registry.register(name="stored", toolset="mine", schema={"name": "stored", "description": "Notes."}, handler=notes)
"""
NEEDS_A_PACKAGE = """
# /// script
# dependencies = ["shapes"]
# ///
import shapes

from tools.registry import registry

schema = {"name": "stored", "description": "A package's version."}
registry.register(name="stored", toolset="mine", schema=schema, handler=lambda args: [shapes.VERSION])
"""


@pytest.fixture
def folder(tmp_path):
    """A project whose name has to be spelled the same in the state folder by both."""
    path = tmp_path / "my project 项目"
    (path / "tools").mkdir(parents=True)
    (path / "toolsets.py").write_text('TOOLSETS["mine"] = {"description": "Mine", "tools": ["stored"]}\n')
    return path


def call(installation, folder, arguments):
    done = installation.hermes("run", "-t", "mine", "--call", "stored", "--args", json.dumps(arguments), cwd=folder)
    assert done.stderr == ""
    return json.loads(done.stdout)


def add_wheel(wheels, version):
    info = f"shapes-{version}.dist-info"
    wheels.mkdir(exist_ok=True)
    with zipfile.ZipFile(wheels / f"shapes-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shapes/__init__.py", f"VERSION = {version!r}\n")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: shapes\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_home_opens_whole_and_can_be_written(release, current, folder):
    (folder / "tools/stored.py").write_text(NOTES)
    files = {"plain.txt": "one", ".hidden": "two", "a folder/笔记.txt": "three"}
    assert call(release, folder, files) == files

    assert call(current, folder, {"new.txt": "four"}) == {**files, "new.txt": "four"}


@pytest.mark.parametrize("home", ["", "home = 'data'"], ids=["usual", "chosen"])
def test_each_sessions_home_opens_whole_and_can_be_forgotten(release, current, release_docs, folder, home):
    if "sessions.md" not in release_docs:
        pytest.skip("this release has no sessions")
    (folder / "tools/stored.py").write_text(NOTES)
    (folder / "hermes.toml").write_text(f"[sandbox.stored]\nper_session = true\n{home}")
    homes = {session: {"a folder/笔记.txt": f"of {session}"} for session in ("alice", "Alice", "../张 三", None)}
    assert release.program("use_sessions.py", list(homes.items()), cwd=folder) == list(homes.values())

    opened = current.program("use_sessions.py", [[session, {"new": "x"}] for session in homes], cwd=folder)

    assert opened == [{**files, "new": "x"} for files in homes.values()]
    after = current.program("use_sessions.py", [["alice", None], ["alice", {}], ["Alice", {}]], cwd=folder)
    assert after == [{}, opened[1]]


def test_synced_packages_work_with_no_new_sync_and_keep_their_versions(release, current, folder):
    (folder / "tools/stored.py").write_text(NEEDS_A_PACKAGE)
    wheels, uv_settings = folder.parent / "wheels", folder.parent / "user/.config/uv/uv.toml"
    uv_settings.parent.mkdir(parents=True)
    uv_settings.write_text(f"no-index = true\nfind-links = [{str(wheels)!r}]\n")
    add_wheel(wheels, "1.0")
    release.hermes("tools", "sync", cwd=folder)
    add_wheel(wheels, "2.0")

    assert call(current, folder, {}) == ["1.0"]
    current.hermes("tools", "sync", cwd=folder)
    assert call(current, folder, {}) == ["1.0"]


def test_log_opens_whole_and_can_be_added_to(release, current):
    project = release.copy_project("log")
    release.program("make_calls.py", cwd=project)

    def records(installation):
        lines = installation.hermes("runner", "logs", "--json", "--lines", "1000", cwd=project).stdout.splitlines()
        return [json.loads(line) for line in lines]

    written = records(release)
    current.hermes("run", "-t", "text_processing", "--call", "word_count", "--args", '{"text": "a"}', cwd=project)
    *read, added = records(current)

    assert added["tool"] == "word_count"
    assert [{key: new.get(key) for key in old} for old, new in zip(written, read, strict=True)] == written
    shown = current.hermes("runner", "logs", "--lines", "1000", cwd=project).stdout
    assert "printed by a tool: 你好" in shown
    assert "ZeroDivisionError" in shown
