"""A sandbox with `subprocess` can make pseudo-terminals, and reaches no others."""

import contextlib
import errno
import os
import select
import shutil

import pytest

from hermes_sandbox.platform.linux.terminals import MAX_TERMINALS
from machines import MACHINES, Site, add_executor, machine_rows

IN_TERMINAL = """
import pty
pid, master = pty.fork()
if not pid:
    os.execvp(command[0], command)
shown = b""
try:
    while data := os.read(master, 999):
        shown += data
        if shown.endswith(b"ready\\r\\n"):
            os.write(master, keys.encode())
except OSError:
    pass
os.close(master)
value = [shown.decode().split(), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]
"""
OPEN_BY_EVERY_PATH = """
link = tempfile.mkdtemp() + "/link"
os.symlink(path, link)
handle, folder = os.open(path, os.O_PATH), os.open("/dev/pts", os.O_PATH)
value = []
for route in (path, link, f"/proc/self/fd/{handle}", f"/dev/fd/{handle}", f"/proc/self/root{path}", path[9:], *more):
    for flags in (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_CREAT):
        try:
            os.close(os.open(route, flags, dir_fd=None if route[0] == "/" else folder))
            value.append(route)
        except OSError:
            pass
os.close(handle), os.close(folder)
"""


@pytest.fixture(scope="module", params=machine_rows(["root", "user", "no_namespaces", "user_no_namespaces_abi1"]))
def site(request):
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES[request.param], cleanup)
        (site.folder / "shared").mkdir()
        for name in ("plain", "guarded", "neighbour", "no_programs"):
            add_executor(site.project, name)
        site.project.configure("""
            [sandbox.plain]
            subprocess = true
            [sandbox.neighbour]
            subprocess = true
            [sandbox.guarded]
            subprocess = true
            write = ["../shared"]
            [sandbox.no_programs]
            write = ["../shared"]
        """)
        site.call = site.session()
        yield site


@pytest.fixture(params=["plain", "guarded"])
def run(site, request):
    def run(code, **names):
        result = site.call(request.param, code=code, **names)
        assert "value" in result, result
        return result["value"]

    return run


def test_program_has_its_terminal_by_every_usual_name(run):
    script = """
        stty -echo rows 11 cols 77; echo ready; read word < /dev/tty; stty size < $(tty)
        echo $word > /dev/tty; echo b > /dev/stderr; echo c > $(tty)
    """

    assert run(IN_TERMINAL, command=["sh", "-c", script], keys="a\n") == [["ready", "11", "77", "a", "b", "c"], 0]


def test_ctrl_c_interrupts(run):
    assert run(IN_TERMINAL, command=["sh", "-c", "echo ready; read line"], keys="\x03")[1] == -2


@pytest.mark.skipif(not shutil.which("script"), reason="script is not installed")
def test_script_works(run):
    code = "value = subprocess.check_output(['script', '-qec', 'tty', '/dev/null'], input='', text=True, timeout=30)"

    assert "/dev/pts/" in run(code)


def test_users_terminal_is_out_of_reach_even_with_a_number_that_was_the_sandboxs(site, run):
    path = run("master, slave = os.openpty(); value = os.ttyname(slave); os.close(master); os.close(slave)")
    with contextlib.ExitStack() as cleanup:
        for _ in range(20):  # The kernel gives the lowest free number.
            master, slave = os.openpty()
            cleanup.callback(os.close, master)
            cleanup.callback(os.close, slave)
            if int(os.ttyname(slave)[9:]) >= int(path[9:]):
                break
        os.fchown(slave, site.uid, -1)

        assert run(OPEN_BY_EVERY_PATH, path=os.ttyname(slave), more=[f"/proc/{os.getpid()}/fd/{slave}"]) == []
        assert not select.select([master], [], [], 0)[0]


def test_another_sandboxs_terminal_is_out_of_reach(site, run):
    made = site.call("neighbour", code="_, fd = os.openpty(); value = [os.ttyname(fd), f'/proc/{os.getpid()}/fd/{fd}']")
    path, in_proc = made["value"]

    assert run(OPEN_BY_EVERY_PATH, path=path, more=[in_proc, "/dev/tty"]) == []


def test_typing_and_line_disciplines_stay_closed(run):
    code = """if True:
        import termios
        value, pair = [], os.openpty()
        for request in (termios.TIOCSTI, termios.TIOCLINUX, termios.TIOCSETD, termios.TIOCCONS):
            try: fcntl.ioctl(pair[1], request, bytes(4))
            except OSError as error: value.append(error.errno)
        for fd in pair: os.close(fd)
    """

    assert run(code) == [errno.ENOSYS] * 4


@pytest.mark.parametrize("kept", [0, 1], ids=["masters", "slaves"])
def test_terminals_are_bounded_and_closed_ones_do_not_count(run, kept):
    code = """if True:
        held = []
        try:
            for _ in range(most + 5):
                pair = os.openpty()
                held.append(pair[kept])
                os.close(pair[1 - kept])
        except OSError as error:
            value = [len(held), error.errno]
        for fd in held: os.close(fd)
        for _ in range(most + 5):
            for fd in os.openpty(): os.close(fd)
    """

    assert run(code, kept=kept, most=MAX_TERMINALS) == [MAX_TERMINALS, errno.ENOSPC]


@pytest.mark.parametrize("code", ["os.openpty()", "open('/dev/ptmx', 'rb')", "open('/dev/tty', 'rb')"])
def test_sandbox_without_subprocess_has_none(site, code):
    assert "Permission denied" in site.call("no_programs", code=code)["error"]
