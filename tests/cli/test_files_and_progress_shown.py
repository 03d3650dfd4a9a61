"""`--call`: its progress on standard error, and `--save`."""

import json
import os
import select

import pytest

from support import eventually

RUN = ("run", "-t", "test", "--call")
TOP = "import os, time\nfrom hermes_runner import File, progress"


@pytest.fixture
def go(project):
    """`steps` reports, and then waits for this file."""
    flag = project.path / "flags/go"
    flag.parent.mkdir()
    body = f"""
        progress("Reading\\x1b[2J\\n[red]rows", 1, 2)
        while not os.path.exists({str(flag)!r}):
            time.sleep(0.01)
        return [1]
    """
    project.tool("steps", body, top=TOP)
    project.configure('[sandbox.steps]\nread = ["flags"]')
    return flag


@pytest.mark.slow
def test_progress_is_a_plain_line_as_it_happens(project, go):
    process = project.start(*RUN, "steps")
    assert process.stderr.readline() == "… steps: 1/2 Reading\\x1b[2J [red]rows\n"
    go.touch()
    assert process.communicate(timeout=30) == ("[1]\n", "")


@pytest.mark.slow
def test_a_terminal_shows_progress_in_place(project, go):
    ours, theirs = os.openpty()
    shown = bytearray()

    def has(text):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        return text in shown

    with open(ours, "rb"), open(theirs, "wb"):
        process = project.start(*RUN, "steps", stderr=theirs, env={**os.environ, "TERM": "xterm"})
        eventually(lambda: has(rb"1/2 Reading\x1b[2J [red]rows"))
        go.touch()
        assert process.communicate(timeout=30)[0] == "[1]\n"
        assert not has(b"\x1b[2J") and shown.endswith(b"\x1b[2K")


@pytest.mark.slow
def test_progress_that_nobody_reads_does_not_extend_the_timeout(project):
    project.tool("chatty", "for n in range(400):\n    progress('x', n)\n    time.sleep(0.05)", top=TOP)
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb"):
        while select.select([], [writer], [], 0)[1]:
            os.write(writer, bytes(select.PIPE_BUF))
        process = project.start(*RUN, "chatty", "--timeout", "1s", stderr=writer)
        eventually(lambda: any(record.get("outcome") == "timeout" for record in project.log()))
        process.kill()


def test_files_are_saved_in_the_folder_and_replace_nothing(project):
    names = {
        "../up.txt": "up.txt",
        str(project.path / "absolute.txt"): "absolute.txt",
        "..\\back.txt": "back.txt",
        "..": "file.txt",
        "/": "file-2.txt",
        "a\0b\x1b\n.txt": "a_b__.txt",
        ".bashrc": "bashrc",
        "-rf": "rf",
        "汉" * 500 + ".txt": "汉" * 60 + ".txt",
        "mine.txt": "mine-2.txt",
        "./mine.txt": "mine-3.txt",
        "link.txt": "link-2.txt",
        "dangling.txt": "dangling-2.txt",
    }
    body = "return [File(str(n).encode(), name, 'text/plain') for n, name in enumerate(args['names'])]"
    project.tool("give", body + " + [File(b'png', 'a.png')]", top=TOP)
    out = project.write("out/mine.txt", "mine").parent
    canary = project.write("canary", "untouched")
    (out / "link.txt").symlink_to(canary)
    (out / "dangling.txt").symlink_to(project.path / "absent")
    before = set(project.path.rglob("*"))

    done = project.hermes(*RUN, "give", "--args", json.dumps({"names": list(names)}), "--save", "out")

    saved = [*names.values(), "image.png"]
    assert (done.returncode, len(json.loads(done.stdout)["content"])) == (0, len(saved))
    assert done.stderr.splitlines() == [f"Saved out/{name}" for name in saved]
    assert set(project.path.rglob("*")) - before == {out / name for name in saved}
    assert [(out / name).read_text() for name in saved] == [*map(str, range(len(names))), "png"]
    assert (canary.read_text(), (out / "mine.txt").read_text()) == ("untouched", "mine")


@pytest.mark.slow
def test_a_tool_cannot_swap_the_folder_for_a_link(project):
    work, elsewhere = project.path / "work", project.write("elsewhere/canary", "").parent
    body = f"""
        os.rename("{work}/out", "{work}/moved")
        os.rename("{work}/link", "{work}/out")
        return File(b"x", "a.txt")
    """
    work.mkdir()
    (work / "link").symlink_to(elsewhere)
    project.tool("swap", body, top=TOP)
    project.configure('[sandbox.swap]\nwrite = ["work"]')
    assert project.hermes(*RUN, "swap", "--save", "work/out").returncode == 0
    assert (os.listdir(elsewhere), os.listdir(work / "moved")) == (["canary"], ["a.txt"])


@pytest.mark.slow
def test_save_says_why_it_saved_nothing(project):
    project.tool("give", "return [File(b'')] * args['count']", top=TOP)
    for flags, status, words in [
        (["--args", '{"count": 0}', "--save", "out"], 0, "returned no file"),
        (["--args", '{"count": 1001}', "--save", "out"], 1, "up to 1000 files"),
        (["--save", "toolsets.py/out"], 2, "Not a directory"),
    ]:
        done = project.hermes(*RUN, "give", *flags)
        assert (done.returncode, words in done.stderr) == (status, True), done.stderr
    assert not os.listdir(project.path / "out")
    assert "--save needs --call" in project.hermes("run", "-t", "test", "--save", "out").stderr
