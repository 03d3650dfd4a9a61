"""Where the kernel can't enforce a sandbox nothing runs, unless the operator chose best-effort."""

import contextlib
import dataclasses
import json

import pytest

from machines import MACHINES, NOTHING_OF_LINUX, Machine, Site, add_executor
from support import eventually, is_running


@pytest.fixture
def site_on():
    with contextlib.ExitStack() as cleanup:

        def make(machine):
            site = Site(machine, cleanup)
            add_executor(site.project, "subject")
            return site

        yield make


@pytest.mark.parametrize(
    ("machine", "missing"),
    [
        (MACHINES["no_landlock"], "Landlock"),
        (Machine(refused="seccomp"), "seccomp"),
        (NOTHING_OF_LINUX, "privileges"),
        (Machine(refused="listener"), "WSL2's mirrored networking"),
    ],
)
def test_strict_runs_no_user_code_without_every_layer(site_on, machine, missing):
    site = site_on(dataclasses.replace(machine, confinement="strict"))
    canary = site.folder / "canary"
    for name in ("toolsets.py", "tools/subject.py"):
        site.project.write(name, f"open({str(canary)!r}, 'w')\n{(site.project.path / name).read_text()}")

    result = site.session()("subject", code="pass")

    assert result["error_type"] == "unavailable"
    assert missing in result["error"]
    assert 'confinement = "best-effort"' in result["hint"]
    assert not canary.exists()


@pytest.mark.slow
def test_best_effort_with_nothing_of_linux_keeps_the_basics(site_on):
    site = site_on(NOTHING_OF_LINUX)
    site.env["AGENT_KEY"] = "canary-value"
    site.project.configure("[sandbox.subject]\ntimeout = 2\nmemory = '96MB'")
    call = site.session()
    shared = "import mmap; m = mmap.mmap(-1, 200 << 20); [m.write(bytes(1 << 20)) for _ in range(200)]; time.sleep(10)"

    assert call("subject", code="os.abort()")["error_type"] == "crashed"
    assert call("subject", code="time.sleep(10)")["error_type"] == "timeout"
    assert call("subject", code=shared)["error_type"] == "memory_limit"
    assert call("subject", code="value = os.environ.get('AGENT_KEY')") == {"value": None}

    worker = call("subject", code="value = os.getpid()")["value"]
    [runner] = json.loads(site.hermes("runner", "status", "--json"))["runners"]
    assert runner["confinement"] == "best-effort"
    assert "Not enforced: Landlock" in site.hermes("runner", "status")
    site.project.close()
    eventually(lambda: not is_running(worker))


@pytest.mark.slow
def test_doctor_notices_hermes_agent_in_the_environment(project):
    project.write("beside/hermes_agent-0.19.0.dist-info/METADATA", "Name: hermes-agent\nVersion: 0.19.0\n")

    shared = project.hermes("runner", "doctor", env={"PYTHONPATH": str(project.path / "beside")})

    assert "Hermes Agent is installed in this environment" in shared.stdout
    assert "Hermes Agent" not in project.hermes("runner", "doctor").stdout
