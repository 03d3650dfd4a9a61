"""Workers start wherever they can, and one that can't says why. Faults are injected into the real launcher."""

import contextlib
import errno
import os
import socket
import sys

import pytest

from hermes_runner import RunnerError
from hermes_sandbox.parent import launcher
from machines import MACHINES, Site, add_executor
from support import call

OPTIONAL = (
    "os.pidfd_open os.memfd_create os.eventfd os.copy_file_range os.getrandom os.splice signal.pidfd_send_signal "
    "fcntl.F_SETPIPE_SZ"
)


@pytest.fixture
def in_launcher(project, monkeypatch):
    """Runs code in the launcher before anything else."""
    add_executor(project, "subject")

    def inject(code):
        prelude = "import fcntl, os, signal, sys; sys.path += sys.argv[5:]\n"
        prelude += "def broken(*_): raise TypeError('injected')"
        monkeypatch.setattr(launcher, "_BOOTSTRAP", f"{prelude}\n{code}\n{launcher._BOOTSTRAP}")

    return inject


@pytest.fixture
def port(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number = listener.getsockname()[1]
        project.configure(f"[sandbox.subject]\nnetwork = ['127.0.0.1:{number}']\ntimeout = 10")
        yield number


def test_no_optional_part_of_python_is_needed(project, in_launcher, port):
    in_launcher("\n".join("vars({}).pop({!r}, None)".format(*name.split(".")) for name in OPTIONAL.split()))
    code = f"socket.create_connection(('127.0.0.1', {port})).close(); value = hasattr(os, 'pidfd_open')"

    assert call(project.runner(), "subject", {"code": code}) == {"value": False}


def test_libseccomp_is_found_with_no_ldconfig_or_compiler(project, in_launcher):
    in_launcher("import subprocess; subprocess.Popen = broken")

    assert call(project.runner(), "subject", {"code": "value = 1"}) == {"value": 1}


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (
            "connections._family = broken",
            "socket.create_connection(('127.0.0.1', port))",
        ),
        (
            "file_attributes.perform = broken",
            "os.chmod(Path.home(), 0o700)",
        ),
    ],
)
def test_held_system_call_fails_whatever_goes_wrong_in_the_keeper(project, in_launcher, port, fault, code):
    in_launcher(f"from hermes_sandbox.platform.linux import connections, file_attributes; {fault}")

    result = call(project.runner(), "subject", {"code": code, "port": port})

    assert result["error_type"] == "exception"
    assert os.strerror(errno.EIO) in result["error"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("from hermes_sandbox.keeper import lockdown; lockdown._set_environment = broken", "TypeError: injected"),
        ("from hermes_sandbox.keeper import keeper; keeper.Keeper._start_worker = broken", "TypeError: injected"),
        ("from hermes_sandbox.keeper import lockdown; lockdown._set_environment = lambda _: os._exit(9)", "status 9"),
        ("from hermes_sandbox.keeper import lockdown; lockdown._set_environment = lambda _: os.abort()", "SIGABRT"),
        ("import resource; resource.setrlimit = lambda *_: int('injected')", "injected"),
    ],
)
def test_worker_that_fails_to_start_says_why(project, in_launcher, fault, reason):
    in_launcher(f"import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n{fault}")

    with pytest.raises(RunnerError, match=f"No worker could start.*{reason}"):
        project.runner()


def test_keeper_that_cannot_adopt_orphans_runs_no_tool(project, in_launcher):
    in_launcher("from hermes_sandbox.platform.linux import privileges; privileges.adopt_orphans = lambda: os.close(-1)")

    assert call(project.runner(), "subject", {"code": "pass"})["error_type"] == "unavailable"


@pytest.mark.slow
def test_descriptors_that_the_user_has_in_flight_stop_no_worker():
    hold = "import socket; a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [0] * 40); print(flush=True); input()"
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES["user"], cleanup)
        add_executor(site.project, "subject")
        site.project.configure("[limits]\nopen_files = 32")
        become = f"import os; os.setuid({site.uid}); "
        holder = site.project.start("-c", "import array, socket; " + become + hold, command=[sys.executable])
        assert holder.stdout.readline() == "\n"

        result = site.session()("subject", code="value = resource.getrlimit(resource.RLIMIT_NOFILE)")

    assert result == {"value": [32, 32]}
