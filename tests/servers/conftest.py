import json
from pathlib import Path

import pytest

SERVER = Path(__file__).with_name("small_server.py").read_text()


@pytest.fixture(scope="session")
def add_server():
    """Makes `small_server.py` the project's sandbox and toolset `small`."""

    def add(project, *habits, more="", command=("python", "server.py")):
        project.write("server.py", SERVER)
        project.configure(f"[sandbox.small]\ncommand = {json.dumps([*command, *habits])}\n{more}\n")

    return add
