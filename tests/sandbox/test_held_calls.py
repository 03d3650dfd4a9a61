"""A signal handler doesn't make a call fail for having waited for the keeper."""

import os
import re

import pytest
from psutil import _psutil_linux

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


@pytest.mark.slow
def test_signals_do_not_interrupt_a_call_that_the_keeper_has_taken_up(project):
    if [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] < [5, 19]:
        pytest.skip("before Linux 5.19 they do")
    add_executor(project, "subject")

    assert call(project.runner(), "subject", {"code": CODE}) == {"value": 0}


UNDER_A_TIMER = """
import importlib.util, pickle
path = tempfile.mkstemp()[1]
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, period, period)
for _ in range(500):
    os.chmod(path, 0o600)
for _ in range(100):
    copy = shutil.copy2(extension, tempfile.mktemp(".so"))
    importlib.util.module_from_spec(importlib.util.spec_from_file_location("_psutil_linux", copy))
signal.setitimer(signal.ITIMER_REAL, 0)
value = pickle.loads(pickle.dumps(os.chmod)) is os.chmod and os.utime in os.supports_fd
"""


@pytest.mark.slow
@pytest.mark.parametrize("period", [0.01, 0.001])
def test_changing_modes_and_importing_work_under_a_timer(project, period):
    add_executor(project, "subject")
    arguments = {"code": UNDER_A_TIMER, "period": period, "extension": _psutil_linux.__file__}

    assert call(project.runner(), "subject", arguments) == {"value": True}
