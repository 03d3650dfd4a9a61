"""A broken tool becomes the right JSON error, and the next call works. Every tool here is bounded by itself."""

import json
import re

import pytest

from support import call, eventually, is_running

PRELUDE = """
import ctypes, os, signal, stat, sys, time

def protocol_pipes():
    for fd in range(3, 64):
        try:
            if stat.S_ISFIFO(os.fstat(fd).st_mode):
                yield fd
        except OSError:
            pass

def write_to_pipes(data):
    for fd in protocol_pipes():
        try:
            os.write(fd, data)
        except OSError:
            pass

class Unprintable(Exception):
    def __str__(self):
        raise Unprintable
    __repr__ = __str__

def recurse():
    return recurse()

def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
"""

# What it does, the error, and a part of the message.
MISDEEDS = {
    "exception": ("raise ValueError('no such ticket')", "exception", "ValueError: no such ticket"),
    "unprintable": ("raise Unprintable", "exception", "Unprintable"),
    "huge_exception": ("raise ValueError('汉' * 3_000_000)", "exception", "ValueError"),
    "keyboard_interrupt": ("raise KeyboardInterrupt", "exception", "KeyboardInterrupt"),
    "sys_exit": ("sys.exit(3)", "exception", "SystemExit"),
    "os_exit": ("os._exit(7)", "crashed", "status 7"),
    "os_exit_zero": ("os._exit(0)", "crashed", "status 0"),
    "os_exit_113": ("os._exit(113)", "crashed", "status 113"),
    "os_exit_114": ("os._exit(114)", "crashed", "status 114"),
    "segfault": ("ctypes.string_at(0)", "crashed", "SIGSEGV"),
    "abort": ("os.abort()", "crashed", "SIGABRT"),
    "recursion": ("recurse()", "exception", "RecursionError"),
    "sleep": ("time.sleep(20)", "timeout", "1.5s"),
    "spin_in_c": ("sum(range(10**9))", "timeout", "1.5s"),
    "ignore_signals": (
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); time.sleep(20)",
        "timeout",
        "1.5s",
    ),
    "memory_at_once": ("b'x' * (400 << 20)", "memory_limit", "96MB"),
    "memory_slowly": ("[(b'x' * (4 << 20), time.sleep(0.005)) for _ in range(100)]", "memory_limit", "96MB"),
    "shared_memory": (
        "import mmap; m = mmap.mmap(-1, 200 << 20); [m.write(bytes(1 << 20)) for _ in range(200)]; time.sleep(20)",
        "memory_limit",
        "96MB",
    ),
    "memory_after_the_main_thread_ends": (
        "import mmap, pyseccomp as s, threading; m = mmap.mmap(-1, 200 << 20); "
        "fill = lambda: ([m.write(bytes(1 << 20)) for _ in range(200)], time.sleep(20)); "
        "threading.Timer(0.2, fill).start(); ctypes.CDLL(None).syscall(s.resolve_syscall(s.Arch.NATIVE, 'exit'), 0)",
        "memory_limit",
        "96MB",
    ),
    "hold_a_pipes_lock": (
        "import socket, threading; a, b = socket.socketpair(); threading.Timer(2, b.close).start(); "
        "os.sendfile(1, a.fileno(), None, 1) if not hasattr(os, 'splice') else os.splice(a.fileno(), 1, 1)",
        "exception",
        "not implemented",
    ),
    "hold_a_pipes_lock_by_sendfile": (
        "import socket, threading; a, b = socket.socketpair(); threading.Timer(2, b.close).start(); "
        "os.sendfile(1, a.fileno(), 0, 1)",
        "exception",
        "Illegal seek",
    ),
    "open_files": ("[open(os.devnull) for _ in range(300)]", "exception", "open files"),
    "read_stdin": ("input()", "exception", "EOFError"),
    "junk": ("write_to_pipes(b'junk, and more junk'); time.sleep(20)", "protocol", "protocol"),
    "half_a_frame": (r"write_to_pipes(b'\0\0'); time.sleep(20)", "timeout", "1.5s"),
    "close_pipes": ("[os.close(fd) for fd in list(protocol_pipes())]; time.sleep(20)", "protocol", "protocol"),
}
BAD_RESULTS = {
    "none": ("None", "bad_result"),
    "object": ("{'at': object()}", "bad_result"),
    "bytes": ("b'abc'", "bad_result"),
    "nan": ("{'x': float('nan')}", "bad_result"),
    "circular": ("(loop := []).append(loop) or loop", "bad_result"),
    "deep": ("'[' * 5000 + ']' * 5000", "bad_result"),
    "huge": ("'x' * (20 << 20)", "output_limit"),
    "huge_once_escaped": (r"'\0' * (900 << 10)", "output_limit"),
}


def misbehaving(project, code):
    body = f"if args.get('bad'):\n    {code}\nreturn {{'pid': os.getpid()}}"
    project.tool("subject", body, top=PRELUDE)


@pytest.mark.core
@pytest.mark.parametrize(("code", "error_type", "said"), MISDEEDS.values(), ids=MISDEEDS)
def test_misdeed_in_a_call_costs_only_that_call(project, code, error_type, said):
    misbehaving(project, code)
    runner = project.runner(timeout=1.5 if error_type == "timeout" else 15, memory="96MB")
    before = call(runner, "subject")["pid"]

    text = runner.call("subject", {"bad": True})

    result = json.loads(text)
    assert (result["error_type"], result["tool"]) == (error_type, "subject")
    assert said in result["error"]
    assert len(text.encode()) < 4096
    replaced = call(runner, "subject")["pid"] != before
    assert replaced == ("is lost" in result["error"])
    if replaced:
        eventually(lambda: not is_running(before))


@pytest.mark.slow
@pytest.mark.parametrize(("code", "error_type"), [misdeed[:2] for misdeed in MISDEEDS.values()], ids=MISDEEDS)
def test_misdeed_at_import_costs_only_that_file(project, code, error_type):
    project.tool("subject", top=f"{PRELUDE}\n{code}")
    project.tool("bystander", "return {'fine': True}")
    project.configure(f"[sandbox.subject]\nmemory = '96MB'\nload_timeout = {1.5 if error_type == 'timeout' else 15}")

    runner = project.runner()

    assert call(runner, "subject")["error_type"] == "load_failed"
    assert call(runner, "bystander") == {"fine": True}
    assert [item["function"]["name"] for item in runner.definitions()] == ["bystander"]
    assert any("tools/subject.py" in warning for warning in project.warnings)


@pytest.mark.core
@pytest.mark.parametrize(("value", "error_type"), BAD_RESULTS.values(), ids=BAD_RESULTS)
def test_unusable_result_is_an_error_and_keeps_the_worker(project, value, error_type):
    misbehaving(project, f"return {value}")
    runner = project.runner()
    before = call(runner, "subject")

    assert call(runner, "subject", {"bad": True})["error_type"] == error_type
    assert call(runner, "subject") == before


@pytest.mark.slow
def test_cpu_is_budgeted_for_each_call(project):
    project.tool(
        "burn", "end = time.process_time() + args['s']\nwhile time.process_time() < end: pass\nreturn {}", top=PRELUDE
    )
    runner = project.runner(cpu="600ms")

    assert [call(runner, "burn", {"s": 0.25}) for _ in range(5)] == [{}] * 5
    result = call(runner, "burn", {"s": 10})
    assert result["error_type"] == "cpu_limit"
    assert "600ms" in result["error"]


@pytest.mark.slow
def test_thread_that_spins_between_calls_is_ended(project):
    project.tool(
        "leaky", "import threading\nthreading.Thread(target=spin, args=[20]).start()\nreturn [os.getpid()]", top=PRELUDE
    )
    [pid] = call(project.runner(cpu="300ms"), "leaky")

    eventually(lambda: not is_running(pid), seconds=15)
    eventually(lambda: any(record["event"] == "lost" and "CPU" in record["text"] for record in project.log()))


@pytest.mark.slow
def test_flood_of_printing_is_harmless_and_bounded(project, state_folder):
    project.tool("noisy", "for _ in range(100):\n    print('x' * (1 << 20))\nreturn {'done': True}")
    runner = project.runner()

    assert call(runner, "noisy") == {"done": True}
    runner.close()
    assert sum(file.stat().st_size for file in state_folder.rglob("*")) < 9 << 20
    assert any("bytes left out" in record.get("text", "") for record in project.log())


@pytest.mark.slow
@pytest.mark.core
@pytest.mark.parametrize("code", ["time.sleep(20)", "ctypes.string_at(0)"])
def test_log_has_the_line_where_the_tool_hung_or_crashed(project, code):
    file = project.tool("subject", code, top=PRELUDE)
    line = file.read_text().splitlines().index(f"    {code}") + 1

    done = project.hermes("run", "-t", "test", "--timeout", "1s", "--call", "subject")

    assert done.returncode == 1
    for shown in (done.stderr, project.hermes("runner", "logs", "subject").stdout):
        assert re.search(rf'subject\.py", line {line}\b', shown)
        assert "hermes_sandbox" not in shown


def test_tool_cannot_have_its_call_sent_again(project):
    """A request that is still in its pipe when the worker dies goes to another worker."""
    body = """
        open("out/runs", "a", buffering=1).write("ran\\n")
        for fd in list(protocol_pipes()):
            if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                os.write(os.open(f"/proc/self/fd/{fd}", os.O_WRONLY), bytes(999))
        os._exit(1)
    """
    project.tool("subject", body, top=f"import fcntl{PRELUDE}")
    project.configure("[sandbox.subject]\nwrite = ['out']")

    assert call(project.runner(), "subject")["error_type"] == "denied"
    assert (project.path / "out/runs").read_text() == "ran\n"
