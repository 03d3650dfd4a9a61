import contextlib
import os
import subprocess
import sys

import pytest

from authoring.terminal import Terminal
from authoring.wheelhouse import Wheelhouse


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


@pytest.fixture
def run_pytest(project):
    """Runs plain `pytest`, as the project's author would."""

    def run(*arguments, cwd=project.path):
        command = [os.path.join(os.path.dirname(sys.executable), "pytest"), *map(str, arguments)]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, encoding="utf-8", timeout=100)

    return run
