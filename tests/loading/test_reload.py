"""`--reload` picks up edits, costs untouched sandboxes nothing, and survives mistakes."""

import json
import os
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hermes_runner import Runner
from hermes_runner.catalog import assembly
from support import call, eventually, is_running
from wheelhouse import version_tool

PID = "import os\nreturn [os.getpid()]"


class Watched:
    """A reloading runner whose warnings can be waited for."""

    def __init__(self, project, **options):
        self._warnings = queue.SimpleQueue()
        self.runner = Runner(project.path, "test", reload=True, on_warning=self._warnings.put, **options)

    def __call__(self, name, arguments=None):
        return call(self.runner, name, arguments)

    def says(self, text):
        while text not in (warning := self._warnings.get(timeout=60)):
            pass
        return warning

    @property
    def offered(self):
        return [item["function"]["name"] for item in self.runner.definitions()]


@pytest.fixture
def watch(project):
    made = []
    yield lambda **options: made.append(Watched(project, **options)) or made[-1]
    for watched in made:
        watched.runner.close()


def edit(file, old, new):
    """In one step, as an editor saves."""
    draft = file.with_name(".draft")
    draft.write_text(file.read_text().replace(old, new))
    draft.replace(file)


@pytest.mark.slow
def test_edit_is_picked_up_and_other_sandboxes_keep_their_workers(project, watch):
    file = project.tool("a", "import os\nreturn ['one', os.getpid()]")
    project.tool("bystander", PID, top="import dataclasses  # has an a in it")
    tools = watch()
    (_, old_worker), bystander = tools("a"), tools("bystander")

    edit(file, "one", "two")

    assert tools.says("Reloaded") == "Reloaded after a change to a.py."
    assert tools("a")[0] == "two"
    assert tools("bystander") == bystander
    eventually(lambda: not is_running(old_worker))


@pytest.mark.slow
def test_edit_that_keeps_size_and_time_is_noticed(project, watch):
    file = project.tool("subject", "return ['one']")
    tools, before = watch(), file.stat()

    with file.open("r+") as opened:
        opened.write(file.read_text().replace("one", "two"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    eventually(lambda: tools("subject") == ["two"])


@pytest.mark.slow
def test_tools_come_and_go_while_the_rest_keep_their_workers(project, watch):
    project.tool("bystander", PID)
    tools = watch()
    before = tools("bystander")

    file = project.tool("added")
    eventually(lambda: tools.offered == ["added", "bystander"])
    file.unlink()
    eventually(lambda: tools.offered == ["bystander"])

    assert tools("added")["error_type"] == "load_failed"
    assert tools("bystander") == before


@pytest.mark.slow
def test_running_call_finishes_on_the_old_code(project, watch):
    body = """
    if args:
        open('gate/entered', 'w').close()
        while not os.path.exists('gate/open'):
            time.sleep(0.01)
    return ['one']
    """
    file = project.tool("subject", body, top="import os, time")
    project.configure("[sandbox.subject]\nwrite = ['gate']")
    tools = watch()
    with ThreadPoolExecutor(1) as aside:
        running = aside.submit(tools, "subject", {"wait": True})
        eventually((project.path / "gate/entered").exists)

        edit(file, "one", "two")
        tools.says("Reloaded")

        assert tools("subject") == ["two"]
        project.write("gate/open", "")
        assert running.result() == ["one"]


@pytest.mark.slow
def test_no_call_fails_while_edits_arrive(project, watch):
    file = project.tool("subject", "return [0]")
    tools = watch()

    for version in range(3):
        edit(file, f"[{version}]", f"[{version + 1}]")
        while (result := tools("subject")) != [version + 1]:
            assert result == [version]


@pytest.mark.slow
def test_broken_tool_file_is_reported_and_recovers(project, watch):
    file = project.tool("subject", "return ['one']")
    project.tool("bystander")
    tools = watch()

    edit(file, "['one']", "['one'")

    assert "SyntaxError" in tools.says("tools/subject.py:5 did not load")
    assert (tools("subject")["error_type"], tools("bystander")) == ("load_failed", {})
    edit(file, "['one'", "['two']")
    eventually(lambda: tools("subject") == ["two"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mistake", "said"),
    [
        ("toolsets.py", "TOOLSETS = {", "toolsets.py:1"),
        ("toolsets.py", "import os; os._exit(3)", "status 3"),
        ("toolsets.py", "TOOLSETS = {}", "no toolset 'test'"),
        ("toolsets.py", "TOOLSETS = {'test': {'includes': ['test']}}", "cycle"),
        ("hermes.toml", "[limits]\nmemory = 512", "no unit"),
        ("hermes.toml", "[sandbox.subject]\nwrite = ['tools']", "refused"),
    ],
)
def test_mistake_in_the_settings_changes_nothing_until_it_is_corrected(project, watch, name, mistake, said):
    project.configure("")
    file = project.tool("subject", "return ['one']")
    tools, good = watch(), (project.path / name).read_bytes()

    project.write(name, mistake)
    assert "Not reloaded" in tools.says(said)
    edit(file, "one", "two")
    tools.says("Not reloaded")

    assert tools("subject") == ["one"]
    project.write(name, good)
    eventually(lambda: tools("subject") == ["two"])


@pytest.mark.parametrize("isolate", [True, False])
def test_edit_to_a_library_reaches_its_users(project, watch, isolate):
    library = project.write("tools/shared/words.py", "WORD = 'one'")
    project.tool("subject", "return [WORD]", top="from tools.shared.words import WORD")
    tools = watch(isolate=isolate)
    assert tools("subject") == ["one"]

    edit(library, "one", "two")

    eventually(lambda: tools("subject") == ["two"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement", ["from tools.base import WORD", "from tools import (\n    base,\n)\nWORD = base.WORD"]
)
@pytest.mark.parametrize("through_library", [False, True])
def test_edit_to_a_tool_file_reaches_those_that_import_it(project, watch, statement, through_library):
    base = project.tool("base", top="WORD = 'one'")
    project.write("tools/between.py", statement * through_library)
    project.tool("subject", "return [WORD]", top="from tools.between import WORD" if through_library else statement)
    tools = watch()

    edit(base, "one", "two")

    eventually(lambda: tools("subject") == ["two"])


@pytest.mark.parametrize("isolate", [True, False])
def test_edit_inside_a_linked_plugin_is_picked_up(project, watch, isolate):
    words = project.write("checkout/words.py", "WORD = 'one'")
    register = "def register(ctx): ctx.register_tool('subject', 'test', {}, lambda _: [WORD])"
    project.write("checkout/__init__.py", f"from .words import WORD\n{register}")
    (project.path / "plugins").mkdir()
    (project.path / "plugins/linked").symlink_to(words.parent)
    tools = watch(isolate=isolate)

    edit(words, "one", "two")

    eventually(lambda: tools("subject") == ["two"])


@pytest.mark.slow
def test_grant_that_is_given_changed_or_taken_away_applies(project, watch):
    project.tool("subject", "return [os.environ.get('TOKEN')]", top="import os")
    project.write(".env", "TOKEN=one")
    tools = watch()

    project.configure("[sandbox.subject]\nenv = 'TOKEN'")
    eventually(lambda: tools("subject") == ["one"])
    project.write(".env", "TOKEN=two")
    eventually(lambda: tools("subject") == ["two"])
    project.configure("")
    eventually(lambda: tools("subject") == [None])


def test_editors_leftovers_restart_nothing(project, watch):
    file = project.tool("subject", "return ['one']")
    project.tool("bystander", PID)
    tools = watch()
    before = tools("bystander")

    for name in ("subject copy.py", ".#subject.py", "subject.orig.py", "flycheck_subject.py"):
        project.write(f"tools/{name}", file.read_bytes())
    edit(file, "one", "two")

    assert tools.says("Reloaded") == "Reloaded after a change to subject.py."
    assert tools("bystander") == before


@pytest.mark.slow
def test_sync_is_picked_up(project, watch, wheelhouse):
    wheelhouse.wheel("shapes", "1.0")
    version_tool(project, "subject", "shapes")
    project.tool("bystander", PID)
    tools = watch()
    before = tools("bystander")

    project.hermes("tools", "sync")
    eventually(lambda: tools("subject") == ["1.0"])
    wheelhouse.wheel("shapes", "2.0")
    project.hermes("tools", "sync", "--upgrade", env={"UV_OFFLINE": "0"})
    eventually(lambda: tools("subject") == ["2.0"])

    assert tools("bystander") == before


def test_package_installed_in_the_venv_is_picked_up(project, watch):
    version_tool(project, "subject")
    tools = watch()

    project.write(".venv/lib/python{}.{}/site-packages/shapes.py".format(*sys.version_info), "VERSION = 'venv'")

    eventually(lambda: tools("subject") == ["venv"])


@pytest.mark.slow
def test_flag_reloads_a_running_stream(project):
    file = project.tool("subject", "return ['one']")
    process = project.start("run", "-t", "test", "--reload", "--jsonl")

    def result():
        print('{"name": "subject"}', file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())["result"]

    assert result() == ["one"]
    edit(file, "one", "two")
    eventually(lambda: result() == ["two"])
    assert "Reloaded" in process.stderr.readline()  # said just after the swap, so it mustn't be stopped first
    process.communicate()
    assert process.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("typo", [True, False], ids=["refused", "accepted"])
def test_token_of_a_live_worker_stays_masked_after_a_change_to_it(project, typo):
    body = """
        token = os.environ["TOKEN"]
        open("gate/began", "w").close()
        while not os.path.exists("gate/open") and time.process_time() < 20: time.sleep(0.01)
        with contextlib.suppress(OSError): open(f"{token}.txt", "w")
        return {"error": f"refused {token}"}
    """
    project.tool("subject", body, top="import contextlib, os, time")
    project.configure("[sandbox.subject]\nenv = ['TOKEN']\nwrite = ['gate']")
    project.write(".env", "TOKEN=old-value")
    runner = project.runner(reload=True)

    with ThreadPoolExecutor() as threads:
        threads.submit(runner.call, "subject")
        eventually((project.path / "gate/began").exists)
        if typo:
            project.write("toolsets.py", "TOOLSETS['test'] = {'tools': ['subject'], 'includes': ['typo']}")
            eventually(lambda: project.warnings)
            project.warnings.clear()
        project.write(".env", "TOKEN=new-value")
        eventually(lambda: project.warnings)
        project.write("gate/open", "")
    runner.close()

    log = str(project.log())
    assert "refused ***" in log
    assert "***.txt" in log
    assert "old-value" not in log


@pytest.mark.slow
def test_call_that_retries_a_file_never_undoes_a_reload(project):
    project.configure("[sandbox.flaky]\nread = ['gate']")
    project.tool("flaky", top="open('gate/ready')")
    (project.path / "gate").mkdir()
    runner = project.runner(reload=True)
    assemble, assembling = assembly.assemble, threading.Event()

    def slowly(*given, **named):
        if threading.current_thread() is threading.main_thread():
            assembling.set()
            project.tool("added")
            give_up = time.monotonic() + 2  # a reload that waits for this is as good as one that doesn't
            while not any("Reloaded" in text for text in project.warnings) and time.monotonic() < give_up:
                time.sleep(0.01)
        return assemble(*given, **named)

    project.write("gate/ready", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "assemble", slowly)
        eventually(lambda: runner.call("flaky") and assembling.is_set())
    eventually(lambda: any("Reloaded" in text for text in project.warnings))

    assert call(runner, "added") == {}


@pytest.mark.slow
def test_reloading_survives_a_host_that_raises_from_on_warning(project):
    project.tool("subject", "return [1]")
    with Runner(project.path, ["test"], reload=True, on_warning=lambda _: 1 / 0) as runner:
        for number in (2, 3):
            project.tool("subject", f"return [{number}]")
            eventually(lambda number=number: call(runner, "subject") == [number])
