"""A signal handler doesn't interrupt a call that the keeper has taken up."""

import os
import re

import pytest

from machines import add_executor
from support import call

# The second connection waits in the keeper until the first is accepted, which is after twenty signals.
CODE = """
server = socket.socket(socket.AF_UNIX)
server.bind(tempfile.mktemp())
server.listen(0)
first, second = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
first.connect(server.getsockname())
address = socket.AF_UNIX.to_bytes(2, sys.byteorder) + os.fsencode(server.getsockname())
caller, keeper_threads = threading.get_ident(), lambda: os.stat(f"/proc/{os.getppid()}/task").st_nlink - 2
signal.signal(signal.SIGALRM, lambda *_: None)

def wait_for_keeper_threads(count):
    give_up = time.monotonic() + 20
    while keeper_threads() != count and time.monotonic() < give_up:
        time.sleep(0.01)

def interrupt():
    wait_for_keeper_threads(2)
    for _ in range(20):
        signal.pthread_kill(caller, signal.SIGALRM)
        time.sleep(0.01)
    server.accept()

wait_for_keeper_threads(1)
threading.Thread(target=interrupt).start()
value = libc("connect", second.fileno(), address, len(address))  # Python's own would try again
"""


def test_signals_do_not_interrupt_a_call_that_the_keeper_has_taken_up(project):
    if [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] < [5, 19]:
        pytest.skip("before Linux 5.19 they do")
    add_executor(project, "subject")

    assert call(project.runner(), "subject", {"code": CODE}) == {"value": 0}
