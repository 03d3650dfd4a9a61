"""A file that must be overwritten in place loses nothing, wherever the write stops."""

import contextlib
import errno
import os
import random
import signal
import subprocess
import sys

import pytest

from hermes_runner.project import state
from support import REPOSITORY, call
from tools._builtin import in_place

KILLED_HALFWAY = """
import os, signal, sys
from tools._builtin import in_place

def pwrite(file, data, offset, real=os.pwrite):
    if not os.path.samestat(os.fstat(file), os.stat(sys.argv[1])):
        return real(file, data, offset)
    real(file, data[:4], offset)
    os.kill(os.getpid(), signal.SIGKILL)

os.pwrite = pwrite
in_place.overwrite(sys.argv[1], b"NEW TEXT")
"""


@pytest.fixture
def torn(project, workspace):
    """A file whose writer was killed, and the folder of its journal."""
    file, home = project.write("workspace/file", "old text, longer"), state.usual().home(project.path, "file")
    os.link(file, workspace / "twin")
    home.mkdir(0o700, parents=True)
    writer = subprocess.run([sys.executable, "-c", KILLED_HALFWAY, file], cwd=REPOSITORY, env={"HOME": str(home)})
    assert (writer.returncode, file.read_text()) == (-signal.SIGKILL, "NEW text, longer")
    return file, home / ".unfinished-writes-v1"


def test_next_call_undoes_a_write_that_was_killed(project, torn):
    file, journals = torn

    assert call(project.runner("file"), "read_file", {"path": "twin"}) == {"content": "old text, longer"}
    assert (file.stat().st_nlink, os.listdir(journals)) == (2, [])


@pytest.mark.parametrize("edited", ["our text, longer", "NEW text, longer still", "NEW"])
def test_file_that_was_changed_since_is_left_and_the_journal_is_kept(project, torn, edited):
    file, journals = torn
    file.write_text(edited)

    assert call(project.runner("file"), "read_file", {"path": "file"}) == {"content": edited}
    assert [each.read_text().splitlines()[1] for each in journals.iterdir()] == ["NEW TEXTold text"]


def test_write_that_fails_at_any_byte_leaves_the_old_content(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    file, chance, real, left, ends = tmp_path / "file", random.Random(1), os.pwrite, 0, set()

    def pwrite(descriptor, data, offset):
        """It fails once, after `left` bytes."""
        nonlocal left
        if left == 0:
            left = len(data) + 10**6
            raise OSError(errno.ENOSPC, "full")
        left -= (written := real(descriptor, data[:left], offset))
        return written

    monkeypatch.setattr(os, "pwrite", pwrite)
    for _ in range(300):
        old, new = (chance.randbytes(chance.choice([0, 1, 300, 5000, 9000])) for _ in range(2))
        file.write_bytes(old)
        left, expected = chance.randrange(1, 3 * len(new) + 300), old
        with contextlib.suppress(OSError):
            in_place.overwrite(str(file), new)
            expected = new
        assert file.read_bytes() == expected
        ends.add(expected is new)
    assert ends == {True, False}
    assert os.listdir(tmp_path / ".unfinished-writes-v1") == []
