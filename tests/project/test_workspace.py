"""The host's file functions stay inside a workspace, whatever is done to it meanwhile."""

import contextlib
import fcntl
import hashlib
import io
import os
import random
import subprocess
import sys
import tracemalloc

import pytest

from hermes_runner import ConfigError, RunnerError
from hermes_runner.project.workspace import MAX_DEPTH, Workspace


@pytest.fixture
def inside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("canary")
    (tmp_path / "inside").mkdir()
    yield tmp_path / "inside"
    assert {path.name: path.read_text() for path in (tmp_path / "outside").iterdir()} == {"file": "canary"}


def test_files_read_back_as_they_were_written(inside):
    files, written, dice = Workspace(str(inside)), {}, random.Random(0)
    for _ in range(300):
        path = "/".join([*dice.choices(["a", "b c", "表"], k=dice.randrange(4)), dice.choice(["x.txt", ".y", "-z\n"])])
        written[path] = dice.randbytes(dice.randrange(50))
        files.write_file(path, [written[path]])

    assert {path: files.read_file(path) for path in files.list_files()} == written


@pytest.mark.parametrize(
    "path",
    [
        *("../outside/file", "{outside}/file", "link", "folder/file", "pipe", "real", "real/../../outside/file"),
        *("", "a\0", "new/", "\ud800"),
    ],
    ids=ascii,
)
def test_path_that_leads_elsewhere_is_refused(inside, path):
    outside = inside.with_name("outside")
    (inside / "link").symlink_to(outside / "file")
    (inside / "folder").symlink_to(outside)
    (inside / "real").mkdir()
    os.mkfifo(inside / "pipe")
    files, path = Workspace(str(inside)), path.format(outside=outside)

    with pytest.raises(RunnerError):
        files.read_file(path)
    with pytest.raises(RunnerError):
        files.write_file(path, [b"changed"])
    assert files.list_files() == []


def test_writing_keeps_the_mode_and_goes_through_no_hard_link(inside):
    os.link(inside.with_name("outside") / "file", inside / "twin")
    (inside / "twin").chmod(0o750)

    Workspace(str(inside)).write_file("twin", [b"new"])

    assert ((inside / "twin").read_text(), (inside / "twin").stat().st_mode & 0o777) == ("new", 0o750)


def test_upload_that_fails_leaves_the_old_file(inside):
    def pieces():
        yield b"half"
        raise TimeoutError

    files = Workspace(str(inside))
    files.write_file("a", [b"old"])
    with pytest.raises(RunnerError):
        files.write_file("a", pieces())

    assert (os.listdir(inside), files.read_file("a")) == (["a"], b"old")


def test_missing_file_and_bottomless_tree_are_named(inside):
    files = Workspace(str(inside))
    with pytest.raises(FileNotFoundError, match="a/b"):
        files.read_file("a/b")
    inside.joinpath(*"d" * (MAX_DEPTH + 1)).mkdir(parents=True)
    with pytest.raises(RunnerError, match="folders deep"):
        files.list_files()


LEASE = """
import fcntl, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
file = open(sys.argv[1], "w")
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.skipif(not hasattr(fcntl, "F_SETLEASE"), reason="only Linux has leases")
def test_lease_holds_up_no_read(inside):
    command = [sys.executable, "-c", LEASE, inside / "held"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(RunnerError):
            Workspace(str(inside)).read_file("held")


SWAPPER = """
import contextlib, functools, os, shutil, time
give_up = time.monotonic() + 30
print(flush=True)
makers = [os.mkdir, os.mkfifo, *(functools.partial(os.symlink, to) for to in ("../outside", "../outside/file"))]
while time.monotonic() < give_up:
    for make in makers:
        for name in ("d", "file"):
            with contextlib.suppress(OSError):
                shutil.rmtree(name) if os.path.isdir(name) and not os.path.islink(name) else os.unlink(name)
            with contextlib.suppress(OSError):
                make(name)
"""


@pytest.mark.slow
def test_no_race_leads_outside(inside):
    files, outcomes = Workspace(str(inside)), set()
    with subprocess.Popen([sys.executable, "-c", SWAPPER], cwd=inside, stdout=subprocess.PIPE) as swapper:
        swapper.stdout.readline()
        try:
            for _ in range(3000):
                for path in ("d/file", "file"):
                    try:
                        files.write_file(path, [b"ours"])
                        outcomes.add(files.read_file(path))
                    except (RunnerError, FileNotFoundError):
                        outcomes.add("refused")
                with contextlib.suppress(RunnerError):
                    files.list_files()
        finally:
            swapper.kill()

    assert outcomes == {b"ours", "refused"}


@pytest.mark.slow
def test_upload_of_100_mb_is_streamed(project, tmp_path):
    session = project.runner(["terminal"]).session("alice")
    with open(tmp_path / "upload", "w+b") as file:
        file.writelines(bytes([number]) * 1_000_000 for number in range(100))
        file.seek(0)
        tracemalloc.start()
        session.write_file("big", file)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        file.seek(0)
        digest = hashlib.file_digest(file, "md5").hexdigest()

    assert peak < 10_000_000
    assert digest in session.call("terminal", {"command": "md5sum big"})
    for wrong in ("text", io.StringIO("text")):
        with pytest.raises(ConfigError, match="rb"):
            session.write_file("a", wrong)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_upload_keeps_the_owner_group_and_mode_of_the_file_that_it_replaces(inside):
    file = inside / "report"
    file.write_text("old")
    os.chown(file, 1234, 5678)
    file.chmod(0o640)

    Workspace(str(inside)).write_file("report", [b"new"])

    status = file.stat()
    assert (file.read_text(), status.st_uid, status.st_gid, status.st_mode & 0o777) == ("new", 1234, 5678, 0o640)
