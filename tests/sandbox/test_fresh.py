"""`fresh = true`: nothing passes from call to call."""

import pytest

from support import call, eventually, is_running

TOP = """
import os, pathlib, random, subprocess, tempfile, threading, time
import numpy.random
seen = []
imported_by = os.getpid()
own_random, own_generator = random.Random(), numpy.random.default_rng()
(pathlib.Path.home() / "from_import").write_text("original")
"""
BODY = """
home, scratch = pathlib.Path.home(), pathlib.Path(tempfile.gettempdir())
found = {
    "same": [
        seen.copy(), os.environ.get("LEFT"), os.listdir(home), os.listdir(scratch), (home / "from_import").read_text()
    ],
    "different": [os.getpid(), random.random(), numpy.random.random(), own_random.random(), own_generator.random()],
    "imported_by": imported_by,
}
seen.append(1)
os.environ["LEFT"] = "1"
for file in (home / "left", scratch / "left", home / "from_import"):
    file.write_text("changed")
exec(args.get("then", ""))
return found
"""


def fresh_runner(project, top=TOP, more=""):
    project.tool("subject", BODY, top=top)
    project.configure(f"[sandbox.subject]\nfresh = true\n{more}")
    return project.runner()


@pytest.mark.slow
@pytest.mark.core
@pytest.mark.parametrize("has_thread", [False, True])
def test_each_call_starts_as_the_import_left_things(project, has_thread):
    thread = "threading.Thread(target=time.sleep, args=[30], daemon=True).start()"
    runner = fresh_runner(project, TOP + thread * has_thread)

    results = [call(runner, "subject") for _ in range(4)]

    assert [result["same"] for result in results] == [[[], None, ["from_import"], [], "original"]] * 4
    assert [len(set(values)) for values in zip(*(result["different"] for result in results), strict=True)] == [4] * 5
    # A template with threads is never forked.
    assert len({result["imported_by"] for result in results}) == (4 if has_thread else 1)


def test_generator_that_the_tool_seeded_stays_as_it_chose(project):
    runner = fresh_runner(project, TOP + "own_random, own_generator = random.Random(1), numpy.random.default_rng(1)")

    assert call(runner, "subject")["different"][3:] == call(runner, "subject")["different"][3:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "error_type"),
    [
        ("os.abort()", "crashed"),
        ("os._exit(0)", "crashed"),
        ("time.sleep(20)", "timeout"),
        ("b'x' * (400 << 20)", "memory_limit"),
        ("os.fork() or os._exit(0)", "denied"),
        ("open('hermes.toml')", "denied"),
        ("1 / 0", "exception"),
    ],
)
def test_limits_and_guards_hold_in_a_fork_of_the_template(project, code, error_type):
    runner = fresh_runner(project, more="timeout = 2\nmemory = '200MB'")

    assert call(runner, "subject", {"then": code})["error_type"] == error_type
    assert "same" in call(runner, "subject")


@pytest.mark.core
def test_a_calls_children_end_with_it(project):
    runner = fresh_runner(project, more="subprocess = true")

    child = call(runner, "subject", {"then": "found['child'] = subprocess.Popen(['sleep', '30']).pid"})["child"]

    eventually(lambda: not is_running(child))
