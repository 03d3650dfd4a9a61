import contextlib
import signal

import pytest

from hermes_runner.toolset_graph import custom_toolsets
from support import Project


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would every command that the tests send it to."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """Each test has its own, and none of the developer's settings."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("HERMES_RUNNER_HOME", str(folder))
    for name in ("HERMES_PROJECT", "OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL", "SEARXNG_URL"):
        monkeypatch.delenv(name, raising=False)
    yield folder
    custom_toolsets.clear()


@pytest.fixture
def project(tmp_path):
    with contextlib.closing(Project(tmp_path / "project")) as made:
        yield made
