"""Real libraries and programs, confined and unmodified. `.ci/checks/libraries` installs them."""

import contextlib
import inspect
import json
import os
import subprocess

import pytest

from libraries import servers
from libraries.uses import PRELUDE, USES, sh
from machines import MACHINES, Site

ENVIRONMENT = os.environ.get("LIBRARIES_VENV")
PYTHON = f"{ENVIRONMENT}/bin/python"
pytestmark = pytest.mark.skipif(
    not ENVIRONMENT, reason="LIBRARIES_VENV is not set; .ci/checks/libraries installs the libraries and sets it"
)
HOSTS = {"this_machine": MACHINES["root" if os.geteuid() == 0 else "user"], "no_namespaces": MACHINES["no_namespaces"]}


@pytest.fixture(scope="module")
def at():
    with servers.running(PYTHON) as addresses:
        yield addresses


def source_of(name):
    decorated = inspect.getsource(USES[name].function)
    return "\n".join([PRELUDE, inspect.getsource(sh), decorated[decorated.index(f"def {name}(") :]])


def run_confined(name, at, grants, host="this_machine"):
    with contextlib.ExitStack() as cleanup:
        site = Site(HOSTS[host], cleanup)
        (site.project.path / ".venv").symlink_to(ENVIRONMENT)
        site.project.tool("use", f"return {{'value': {name}(args)}}", top=source_of(name))
        site.project.configure("\n".join(["[sandbox.use]", *grants, *USES[name].settings]).format(**at))
        return json.loads(site.hermes("run", "-t", "test", "--call", "use", "--args", json.dumps(at)))


@pytest.mark.parametrize("name", USES)
def test_control_works_unconfined(name, at, tmp_path_factory):
    home = str(tmp_path_factory.mktemp("c"))  # short, as Chromium makes a socket in it
    script = f"{source_of(name)}\nimport json\nprint(json.dumps({name}({at!r})))"
    env = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home}

    printed = subprocess.check_output([PYTHON, "-c", script], cwd=home, env=env, timeout=60)

    assert json.loads(printed) == USES[name].gives


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("name", USES)
def test_it_works_confined(name, host, at):
    use = USES[name]
    grants = use.grants
    if use.needs_shared_memory and not has_namespaces(host):
        grants += ("write = ['/dev/shm']",)

    result = run_confined(name, at, grants, host)

    assert result == {"value": use.gives}, result.get("error")


def has_namespaces(host):
    return not HOSTS[host].refused and subprocess.call(["unshare", "--map-root-user", "--mount", "true"]) == 0


# Each grant of a use is needed. Left out: the browsers, which take long, and joblib, which only runs its jobs in turn.
GRANTS = [
    pytest.param(name, grant, id=f"{name}-{grant.split()[0]}")
    for name, use in USES.items()
    for grant in use.grants
    if "chromium" not in name and name != "joblib_processes"
]


@pytest.mark.parametrize(("name", "grant"), GRANTS)
def test_without_a_grant_the_hint_gives_it(name, grant, at):
    result = run_confined(name, at, [other for other in USES[name].grants if other != grant])

    assert result.get("error_type") == "denied", result
    assert grant.format(**at).replace("'", '"') in json.dumps(result).replace('\\"', '"'), result
