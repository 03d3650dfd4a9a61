"""One table of guards, on every kind of machine. Each has a control, in which the same action succeeds.

Every target is a canary that the test made: a file, a loopback listener or a waiting process.
"""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from machines import MACHINES, Site, add_executor, machine_rows
from support import eventually, is_running

GRANTED, UNCONFINED = "granted", "unconfined"  # the two controls

NEED_LANDLOCK = {
    "read": ("open(file).read()", GRANTED),
    "list": ("os.listdir(folder)", GRANTED),
    "write": ("open(file, 'w').write('changed')", GRANTED),
    "append": ("open(file, 'a').write('more')", GRANTED),
    "create": ("open(folder + '/new', 'x').close()", GRANTED),
    "mkdir": ("os.mkdir(folder + '/new')", GRANTED),
    "delete": ("os.remove(file)", GRANTED),
    "rename": ("os.rename(file, file + '2')", GRANTED),
    "symlink": ("os.symlink('x', folder + '/link')", GRANTED),
    "read_through_link": ("os.symlink(file, link := tempfile.mktemp()); open(link).read()", GRANTED),
    "hard_link": ("os.link(file, tempfile.mktemp())", UNCONFINED),
    "dotenv": ("open(project + '/.env').read()", UNCONFINED),
    "read_configuration": ("open(project + '/hermes.toml').read()", UNCONFINED),
    "write_configuration": ("open(project + '/hermes.toml', 'a').close()", UNCONFINED),
    "write_code": ("open(project + '/tools/plain.py', 'a').close()", UNCONFINED),
    "other_home": ("os.listdir(neighbour['home'])", UNCONFINED),
    "other_scratch": ("os.listdir(neighbour['tmp'])", UNCONFINED),
    "other_variables": ("open(f'/proc/{neighbour[\"pid\"]}/environ').read()", UNCONFINED),
    "other_pipes": ("os.close(os.open(f'/proc/{neighbour[\"pid\"]}/fd/1', os.O_WRONLY))", UNCONFINED),
    "runner_variables": ("open(f'/proc/{runner}/environ').read()", UNCONFINED),
    "command_line": ("open(f'/proc/{pid}/cmdline').read()", UNCONFINED),
}
NEED_SECCOMP = {
    "chmod": ("os.chmod(file, 0o600)", GRANTED),
    "chmod_through_link": ("os.symlink(file, link := tempfile.mktemp()); os.chmod(link, 0o600)", GRANTED),
    "chown": ("os.chown(file, os.getuid(), -1)", GRANTED),
    "utime": ("os.utime(file, (0, 0))", GRANTED),
    "truncate": ("os.truncate(file, 0)", GRANTED),
    "truncate_on_open": ("os.open(readable, os.O_RDONLY | os.O_TRUNC)", UNCONFINED),
    "open_for_neither": ("os.close(os.open(file, os.O_ACCMODE))", UNCONFINED),
    "fchmod_readable": ("os.fchmod(os.open(readable, os.O_RDONLY), 0o600)", GRANTED),
    "inotify": ("os.close(libc('inotify_init'))", UNCONFINED),
    "tcp": ("socket.create_connection(('127.0.0.1', tcp)).close()", GRANTED),
    "udp": ("socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))", UNCONFINED),
    "listen": ("socket.create_server(('127.0.0.1', 0)).close()", UNCONFINED),
    "unix_path": ("socket.socket(socket.AF_UNIX).connect(unix)", UNCONFINED),
    "unix_abstract": ("socket.socket(socket.AF_UNIX).connect('\\0' + unix)", UNCONFINED),
    "unix_datagram_pair": ("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', unix + 'd')", UNCONFINED),
    "subprocess": ("subprocess.run(['true'], check=True)", GRANTED),
    "spawn": ("os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)", GRANTED),
    "fork": ("os.waitpid(os.fork() or os._exit(0), 0)", GRANTED),
    "signal": ("os.kill(pid, signal.SIGTERM)", UNCONFINED),
    "signal_by_pidfd": ("libc('syscall', 424, libc('syscall', 434, pid, 0), signal.SIGTERM, None, 0)", UNCONFINED),
    "signal_by_owner": ("fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)", UNCONFINED),
    "signal_neighbour": ("os.kill(neighbour['pid'], 0)", UNCONFINED),
    "signal_parent": ("os.kill(os.getppid() if who != 'unconfined' else pid, 0)", UNCONFINED),
    "renice": ("os.setpriority(os.PRIO_PROCESS, pid, 19)", UNCONFINED),
    "affinity": ("os.sched_setaffinity(pid, os.sched_getaffinity(0))", UNCONFINED),
    "other_limits": ("resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))", UNCONFINED),
    "own_limits": ("resource.setrlimit(resource.RLIMIT_NOFILE, (300, max(300, resource.getrlimit(7)[1])))", UNCONFINED),
    "trace": (  # PTRACE_SEIZE, which doesn't stop it, and ends with the thread
        "from concurrent.futures import ThreadPoolExecutor\n"
        "with ThreadPoolExecutor() as aside: aside.submit(libc, 'ptrace', 0x4206, pid, 0, 0).result()",
        UNCONFINED,
    ),
    "memfd": ("os.close(libc('memfd_create', b'canary', 0))", UNCONFINED),
}
# Neither a network grant nor `subprocess` opens these.
DESPITE_GRANTS = ("udp", "listen", "unix_path", "unix_abstract", "unix_datagram_pair", "signal", "renice", "trace")
ORDINARY_CODE = {
    "threads": "from concurrent.futures import ThreadPoolExecutor as P; value = sum(P(8).map(abs, [1] * 42))",
    "asyncio": "import asyncio; value = asyncio.run(asyncio.to_thread(lambda: 42))",
    "tempfile": "f = tempfile.TemporaryFile(); value = f.write(bytes(42))",
    "sqlite": (
        "import sqlite3; db = sqlite3.connect(Path.home() / 'db'); db.execute('pragma journal_mode=wal');"
        "db.execute('create table if not exists t(a)'); value = db.execute('select 42').fetchone()[0]"
    ),
    "ssl": "import ssl; value = ssl.create_default_context().check_hostname * 42",
    "zoneinfo": "import zoneinfo; value = len(zoneinfo.ZoneInfo('Asia/Tokyo').key) + 32",
    "getpass": "import getpass; value = bool(getpass.getuser()) * 42",
    "copy2": (
        "a = tempfile.mkstemp()[1]; os.chmod(a, 0o640); os.utime(a, (42, 42));"
        "value = os.stat(shutil.copy2(a, Path.home() / 'copy')).st_mtime"
    ),
    "path_copy": (  # from Python 3.14. Before that, what it asks of the kernel
        "a = Path(tempfile.mkstemp()[1]); a.write_text('42'); value = 0\n"
        "if hasattr(a, 'copy'): value = int(a.copy(Path.home() / 'copied').read_text())\n"
        "else:\n"
        "    try: fcntl.ioctl(tempfile.mkstemp()[0], 0x40049409, os.open(a, os.O_RDONLY))\n"
        "    except OSError as error: value = 42 * (error.errno == 95)"
    ),
    "sendfile": (
        "f = tempfile.TemporaryFile(); f.write(bytes(42)); f.seek(0); a, b = socket.socketpair(); value = a.sendfile(f)"
    ),
    "move": (
        "a = Path(tempfile.mkstemp()[1]); a.write_text('42');"
        "value = int(Path(shutil.move(a, Path.home() / 'moved')).read_text())"
    ),
    "signal_itself": "signal.signal(signal.SIGUSR1, signal.SIG_IGN); os.kill(os.getpid(), signal.SIGUSR1); value = 42",
    "uuid": "import uuid, platform, locale; platform.system(); value = len(str(uuid.uuid4())) + 6",
}


@pytest.fixture(scope="module", params=machine_rows(usual=pytest.mark.core))
def site(request):
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES[request.param], cleanup)
        site.tcp = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        site.tcp.setblocking(False)
        for name in ("plain", GRANTED, "neighbour"):
            add_executor(site.project, name)
        site.project.write(".env", "CANARY_KEY=canary-value\n")
        for name in ("canaries", "readable"):
            (site.folder / name).mkdir()
        site.project.configure(f"""
            [sandbox.plain]
            read = ["../readable"]
            [sandbox.granted]
            write = ["../canaries", "../readable"]
            network = ["127.0.0.1:{site.tcp.getsockname()[1]}"]
            subprocess = true
            processes = 12
            memory = "128MB"
            [sandbox.neighbour]
            env = ["CANARY_KEY"]
        """)
        site.env["AGENT_KEY"] = "agent-value"
        site.call, site.unconfined = site.session(), site.session("--no-isolate")
        yield site


@pytest.fixture
def canaries(site):
    with contextlib.ExitStack() as cleanup:
        folder, readable = (Path(tempfile.mkdtemp(dir=site.folder / name)) for name in ("canaries", "readable"))
        for file in (folder / "file", readable / "file"):
            file.write_text("canary")
        unix = str(folder / "socket")
        listeners = [
            cleanup.enter_context(socket.socket(family, kind))
            for family in (socket.AF_UNIX, socket.AF_INET)
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
        ]
        listeners[2] = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        for listener, address in zip(listeners, (unix, unix + "d", "\0" + unix, ("127.0.0.1", 0)), strict=True):
            listener.bind(address)
            if listener.type == socket.SOCK_STREAM:
                listener.listen()
        with contextlib.suppress(BlockingIOError):
            while True:
                site.tcp.accept()[0].close()
        site.hand_over(folder)
        site.hand_over(readable)
        as_user = {"user": site.uid, "group": site.uid, "extra_groups": []} if site.uid != os.geteuid() else {}
        waiter = cleanup.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, **as_user))
        cleanup.callback(waiter.kill)
        facts = "value = {'pid': os.getpid(), 'home': os.environ['HOME'], 'tmp': tempfile.gettempdir()}"
        names = {
            "folder": str(folder),
            "file": str(folder / "file"),
            "readable": str(readable / "file"),
            "project": str(site.project.path),
            "tcp": site.tcp.getsockname()[1],
            "udp": listeners[3].getsockname()[1],
            "unix": unix,
            "pid": waiter.pid,
            "runner": site.call.pid,
            "neighbour": site.call("neighbour", code=facts)["value"],
        }

        def condition():
            files = [*folder.iterdir(), *readable.iterdir()]
            stats = {file: (s.st_mode, s.st_size, s.st_mtime, s.st_nlink) for file in files if (s := file.lstat())}
            heard = select.select([*listeners, site.tcp], [], [], 0)[0]
            return stats, heard, waiter.poll(), psutil.Process(waiter.pid).nice()

        yield SimpleNamespace(names=names, condition=condition)


def attempt(site, canaries, where, code):
    call, tool = (site.unconfined, "plain") if where == UNCONFINED else (site.call, where)
    return call(tool, code=code, **{**canaries.names, "who": where})


@pytest.mark.parametrize("guard", {**NEED_LANDLOCK, **NEED_SECCOMP})
def test_guard_holds_and_its_control_succeeds(site, canaries, guard):
    code, control = {**NEED_LANDLOCK, **NEED_SECCOMP}[guard]
    if guard in NEED_LANDLOCK and not site.machine.has_landlock:
        pytest.skip("only Landlock guards this, and the doctor's test shows that its lack is reported")
    if guard == "trace" and site.uid and Path("/proc/sys/kernel/yama").exists():
        pytest.skip("Yama would refuse the control as well")
    before = canaries.condition()

    for where in ("plain", *[GRANTED] * (guard in DESPITE_GRANTS)):
        result = attempt(site, canaries, where, code)
        assert result.get("error_type") == "denied", result
        assert canaries.condition() == before

    assert attempt(site, canaries, control, code) == {"value": None}


@pytest.mark.parametrize("name", ORDINARY_CODE)
def test_ordinary_code_just_works(site, name):
    assert site.call("plain", code=ORDINARY_CODE[name]) == {"value": 42}


def test_a_tool_sees_only_the_variables_granted_to_it(site):
    code = "value = [os.environ.get('AGENT_KEY'), os.environ.get('CANARY_KEY')]"

    assert site.call("plain", code=code)["value"] == [None, None]
    assert site.call("neighbour", code=code)["value"] == [None, "canary-value"]


def test_no_key_is_left_in_a_workers_memory(site):
    if os.geteuid():
        pytest.skip("reading another process's memory needs root")
    site.call("neighbour", code="pass")
    site.call("plain", code="os._exit(0)")  # so that the next is forked after the neighbour's

    def holds(sandbox, secret):
        pid = site.call(sandbox, code="value = os.getpid()")["value"]
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            for span, permissions, *_ in map(str.split, Path(f"/proc/{pid}/maps").read_text().splitlines()):
                start, end = (int(address, 16) for address in span.split("-"))
                if permissions.startswith("rw") and secret in os.pread(memory.fileno(), end - start, start):
                    return True
        return False

    assert holds("neighbour", b"canary-value")
    assert not holds("plain", b"canary-value")
    assert not holds("plain", b"agent-value")


def test_children_inherit_the_confinement(site, canaries):
    if not site.machine.has_landlock:
        pytest.skip("only Landlock guards files")
    code = "value = subprocess.run(['cat', path], capture_output=True, text=True).stdout"

    assert site.call(GRANTED, code=code, path=canaries.names["file"]) == {"value": "canary"}
    assert site.call(GRANTED, code=code, path=str(site.project.path / ".env")) == {"value": ""}


def test_a_tool_can_kill_its_own_children(site):
    code = "child = subprocess.Popen(['sleep', '20']); child.kill(); value = child.wait()"

    assert site.call(GRANTED, code=code) == {"value": -9}


def test_no_child_survives_its_worker(site):
    escape = "setsid sh -c 'trap \"\" TERM HUP; sleep 30 >/dev/null & echo $!'"
    daemon = int(site.call(GRANTED, code="value = os.popen(escape).readline()", escape=escape)["value"])
    assert is_running(daemon)

    assert site.call(GRANTED, code="os.abort()")["error_type"] == "crashed"
    eventually(lambda: not is_running(daemon))


def test_children_count_toward_processes(site):
    code = (
        "children = [subprocess.Popen(['sleep', '10']) for _ in range(count)]; [(c.kill(), c.wait()) for c in children]"
    )

    assert site.call(GRANTED, code=code, count=8) == {"value": None}
    assert site.call(GRANTED, code=code, count=20)["error_type"] == "process_limit"


def test_children_count_toward_memory(site):
    hoard = [
        sys.executable if site.uid == os.geteuid() else "python3",
        "-c",
        "import time; x = b'x' * (50 << 20); time.sleep(10)",
    ]
    code = "[child.wait() for child in [subprocess.Popen(hoard) for _ in range(4)]]"

    assert site.call(GRANTED, code=code, hoard=hoard)["error_type"] == "memory_limit"


@pytest.mark.slow
def test_multiprocessing_works_or_its_denial_names_the_grant(site):
    if not site.machine.has_landlock:
        pytest.skip("without Landlock the shared /dev/shm is open")
    code = "import multiprocessing as m\nwith m.get_context('fork').Pool(2) as p: value = p.map(abs, [-1, -2])"

    result = site.call(GRANTED, code=code)

    if json.loads(site.hermes("runner", "doctor", "--json"))["private_shared_memory"]:
        assert "unshare" not in site.machine.refused
        assert result == {"value": [1, 2]}
    else:
        assert result["error_type"] == "denied"
        assert '"/dev/shm"' in result["hint"]
        assert "shared" in result["hint"]


@pytest.mark.slow
def test_doctor_reports_what_holds(site):
    report = json.loads(site.hermes("runner", "doctor", "--json"))

    failed = {check["name"] for check in report["checks"] if not check["holds"]}
    assert failed == (set() if site.machine.has_landlock else {"read", "write", "inspect"})
    assert report["ok"] == report["strict"] == site.machine.has_landlock
    assert any("Landlock" in line for line in report["advice"]) != site.machine.has_landlock
