"""The keeper makes the calls in a granted folder. Apart from protected names, nobody can tell."""

import json
import os
import random
import subprocess
import sys

import pytest

from machines import add_executor
from support import call

PERFORM = """
import ctypes, errno, os, stat

def opened(path, flags, mode):
    fd = os.open(path, flags | os.O_NONBLOCK, mode)
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            return stat.S_IFMT(os.fstat(fd).st_mode)
        return os.write(fd, b"%d" % mode) if flags & os.O_ACCMODE else os.read(fd, 99).decode()
    finally:
        os.close(fd)

def rename_with(old, new, flags):
    if ctypes.CDLL(None, use_errno=True).renameat2(-100, old.encode(), -100, new.encode(), flags):
        raise OSError(ctypes.get_errno(), "")

def link_through(old, new):
    os.link(old, new, src_dir_fd=top, dst_dir_fd=top)

def tree(folder):
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        status = entry.stat(follow_symlinks=False)
        yield [entry.path, status.st_mode, status.st_nlink, 0 if stat.S_ISDIR(status.st_mode) else status.st_size]
        if entry.is_dir(follow_symlinks=False):
            yield from tree(entry.path)

os.chdir(folder)
os.umask(0o022)
top, value = os.open(".", os.O_RDONLY), []
for name, *arguments in steps:
    try:
        value.append((globals().get(name) or getattr(os, name))(*arguments))
    except OSError as error:
        value.append(errno.errorcode[error.errno])
value.append(list(tree(".")))
"""

FLAGS = ("O_CREAT", "O_CREAT", "O_EXCL", "O_TRUNC", "O_APPEND", "O_NOFOLLOW", "O_DIRECTORY")


def steps_for(seed):
    rng = random.Random(seed)

    def path():
        """None of these leads out of the folder, since `..` only ever follows the name of a real folder in it."""
        names = rng.choices(["a", "b", "c", "é f"], k=rng.choice([1, 1, 1, 2, 2, 3]))
        return (
            rng.choice([""] * 8 + ["./", "fixed/../", "fixed/"]) + "/".join(names) + rng.choice([""] * 12 + ["/", "/."])
        )

    def flags():
        access = rng.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR])
        chosen = {name for name in rng.sample(FLAGS, rng.randrange(4)) if access or name != "O_TRUNC"}
        return access | sum(getattr(os, name) for name in chosen)

    makers = [
        *[lambda: ["opened", path(), flags(), rng.choice([0o666, 0o600, 0o755])]] * 4,
        *[lambda: ["mkdir", path(), rng.choice([0o777, 0o700])]] * 2,
        lambda: ["symlink", path().replace("fixed/../", ""), path()],
        lambda: [rng.choice(["link", "link_through", "rename", "rename"]), path(), path()],
        lambda: ["rename_with", path(), path(), rng.choice([1, 2])],
        lambda: [rng.choice(["unlink", "rmdir", "mkfifo"]), path()],
        lambda: ["truncate", path(), rng.randrange(9)],
        lambda: ["chmod", path(), rng.choice([0o700, 0o750])],
        lambda: ["umask", rng.choice([0o022, 0o077, 0o002])],
    ]
    return [["mkdir", "fixed"], *(rng.choice(makers)() for _ in range(150))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_generated_operations_give_the_same_results_confined_and_unconfined(project, tmp_path, seeds):
    add_executor(project, "agent")
    project.configure('[sandbox.agent]\nwrite = ["work"]')
    unconfined = f"import json, sys\nfolder, steps = json.load(sys.stdin)\n{PERFORM}\nprint(json.dumps(value))"
    with project.runner() as runner:
        for seed in seeds:
            steps, folders = steps_for(seed), (tmp_path / f"free-{seed}", project.path / "work" / str(seed))
            for folder in folders:
                folder.mkdir(parents=True)
            given = json.dumps([str(folders[0]), steps])
            expected = json.loads(subprocess.check_output([sys.executable, "-Sc", unconfined], input=given, text=True))
            got = call(runner, "agent", {"code": PERFORM, "folder": str(folders[1]), "steps": steps})["value"]
            for step, *results in zip([*steps, "the files at the end"], got, expected, strict=True):
                assert results[0] == results[1], (seed, step)
