import contextlib
import os
import signal

import pytest

from hermes_runner.catalog.toolset_graph import custom_toolsets
from support import Project
from terminal import Terminal
from wheelhouse import Wheelhouse


def pytest_ignore_collect(collection_path, config):
    """Importing every test file would add seconds to each run of the core."""
    if config.option.markexpr == "core" and collection_path.match("test_*.py"):
        return None if b"mark.core" in collection_path.read_bytes() else True
    return None


def pytest_configure(config):
    config.addinivalue_line("markers", "core: depends most on the versions of Python and of the dependencies")
    config.addinivalue_line("markers", "slow: run by `make test-slow`, and not by `make test`")
    # A shell's background job ignores Ctrl-C, and so would every command that the tests send it to.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Likewise these, there and under nohup. Unlike SIG_IGN, a handler that does nothing isn't inherited.
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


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


@pytest.fixture
def wheelhouse(tmp_path, monkeypatch):
    """The user's own uv.toml points at it, and at no index."""
    house = Wheelhouse(tmp_path / "wheels")
    settings = tmp_path / "user-config" / "uv" / "uv.toml"
    settings.parent.mkdir(parents=True)
    settings.write_text(f"no-index = true\nfind-links = [{str(house.path)!r}]\n")
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user-config"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "no-system-config"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    return house


@pytest.fixture
def terminal(project):
    """Starts a command on a terminal, in the project's folder."""
    with contextlib.ExitStack() as opened:
        yield lambda *command, env=None: opened.enter_context(contextlib.closing(Terminal(project, command, env)))
