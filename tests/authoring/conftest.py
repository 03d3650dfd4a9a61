import os
import subprocess
import sys

import pytest


@pytest.fixture
def run_pytest(project):
    """Runs plain `pytest`, as the project's author would."""

    def run(*arguments, cwd=project.path):
        command = [os.path.join(os.path.dirname(sys.executable), "pytest"), *map(str, arguments)]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, encoding="utf-8", timeout=100)

    return run
