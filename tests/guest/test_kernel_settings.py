"""Kernel settings under which a guard could fail. These tests change the machine, so they run only in a guest."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import pytest

from machines import DOCKER, Machine, Site, add_executor

pytestmark = [
    pytest.mark.skipif(
        os.environ.get("HERMES_TEST_GUEST") != "1",
        reason="this changes sysctls and mounts, so it needs a throw-away guest, in which HERMES_TEST_GUEST=1",
    ),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can change the settings; it runs the runner as each user"),
]
YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
CONNECT = "socket.create_connection(('127.0.0.1', port)).close()"
COPY = "shutil.copy2(tempfile.mkstemp()[1], Path.home() / 'copy')"
CHILDREN = """
os.chmod(program := shutil.copy('/bin/sleep', tempfile.mkdtemp()), mode)
children = []
for _ in range(count):
    try:
        children.append(subprocess.Popen([program, '15']))
    except OSError:
        pass
    Path(tally).write_text(str(len(children)))
time.sleep(seconds)
[(child.kill(), child.wait()) for child in children]
"""


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


def start(cleanup, machine, settings=""):
    site = Site(machine, cleanup)
    add_executor(site.project, "subject")
    site.project.configure(f"[sandbox.subject]\nload_timeout = '60s'\n{settings}")
    return site, site.session()


def remount_proc(hidepid):
    subprocess.run(["busybox", "mount", "-o", f"remount,hidepid={hidepid}", "/proc"], check=True)


@pytest.mark.parametrize("hidepid", [1, 2])
def test_child_that_proc_hides_ends_its_worker(cleanup, hidepid):
    cleanup.callback(remount_proc, 0)
    remount_proc(hidepid)
    _, call = start(cleanup, Machine(user="ordinary", refused=DOCKER), "subprocess = true\nprocesses = 8")
    # In a granted folder it would have the keeper open every file, which it can't do for a child that it can't see.
    tally = Path(call("subject", code="value = os.environ['HOME']")["value"], "tally")

    assert call("subject", code=CHILDREN, tally=str(tally), mode=0o755, count=3, seconds=1) == {"value": None}
    assert tally.read_text() == "3"

    result = call("subject", code=CHILDREN, tally=str(tally), mode=0o111, count=20, seconds=10)
    assert result.get("error_type") == "crashed", result
    assert "can't be measured" in result["error"]
    assert "hidepid" in result["error"]
    assert int(tally.read_text() or 0) < 8


def start_under_yama(cleanup, machine, settings=""):
    cleanup.callback(YAMA.write_text, YAMA.read_text())
    YAMA.write_text("2")
    port = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    _, call = start(cleanup, machine, f"network = ['127.0.0.1:{port}', 'localhost:{port}']\n{settings}")
    return lambda code: call("subject", code=code, port=port)


@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_under_yama_a_user_namespace_keeps_grants_working(cleanup, user):
    run = start_under_yama(cleanup, Machine(user=user))

    assert run(CONNECT) == {"value": None}
    assert run(COPY) == {"value": None}
    assert run(f"port += 1; {CONNECT}")["error_type"] == "denied"


def test_under_yama_with_no_namespaces_the_error_names_it(cleanup):
    run = start_under_yama(cleanup, Machine(user="ordinary", refused=DOCKER))

    for code in (CONNECT, CONNECT.replace("127.0.0.1", "localhost"), COPY):
        result = run(code)
        assert result.get("error_type") == "denied", result
        assert "Yama" in result["error"]
        assert "ptrace_scope" in result["hint"]
    assert run("value = len(Path(os.__file__).read_bytes()) > 0") == {"value": True}


def test_under_yama_a_granted_folder_is_protected_in_a_user_namespace(cleanup):
    run = start_under_yama(cleanup, Machine(user="ordinary"), "write = ['out']")

    assert run("value = Path('out/notes').write_text('x')") == {"value": 1}
    assert run("Path('out/.envrc').write_text('x')")["error_type"] == "denied"


def test_under_yama_with_no_namespaces_a_sandbox_with_a_granted_folder_does_not_start(cleanup):
    cleanup.callback(YAMA.write_text, YAMA.read_text())
    YAMA.write_text("2")
    site = Site(Machine(user="ordinary", refused=DOCKER), cleanup)
    site.project.tool("subject", "return open('out/notes', 'w').write('x')")
    site.project.configure("[sandbox.subject]\nload_timeout = '60s'\nwrite = ['out']")

    printed = site.hermes("run", "-t", "test", "--call", "subject") + (site.folder / "stderr").read_text()

    assert "can't be protected" in printed and "ptrace_scope" in printed
    assert not (site.project.path / "out/notes").exists()


def test_granted_proc_files_outlast_the_kernels_caches(cleanup):
    _, call = start(cleanup, Machine(), "read = ['/proc/loadavg', '/proc/sys/fs']")
    paths = ["/proc/loadavg", "/proc/sys/fs/file-max", "/proc/meminfo", "/proc/self/status"]
    code = "value = all(Path(path).read_text() for path in paths)"
    assert call("subject", code=code, paths=paths) == {"value": True}

    for _ in range(2):  # the first spares what was used lately
        Path("/proc/sys/vm/drop_caches").write_text("3")

    assert call("subject", code=code, paths=paths) == {"value": True}
