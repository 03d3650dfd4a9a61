"""What works in a workspace takes its data from there, and never its code."""

import pytest

from support import call

PLANTED = b"import os\nos._exit(9)"
SERVER = """
import colorsys, os
from mcp.server.mcpserver import MCPServer

server = MCPServer("listing")

@server.tool()
def look() -> str:
    return " ".join(sorted(os.listdir()))

server.run()
"""


@pytest.mark.slow
@pytest.mark.parametrize("words", ["'lib/server.py'", "'-m', 'server'"])
def test_server_is_the_projects_whatever_was_uploaded(project, words):
    project.write("lib/server.py", SERVER)
    project.configure(f"[sandbox.listing]\ncommand = ['python', {words}]\npython_path = ['lib']\nworkspace = true")
    alice = project.runner(["listing"]).session("alice")
    for name in ("colorsys.py", "lib/server.py", "server.py"):
        alice.write_file(name, PLANTED)

    assert "colorsys.py lib server.py" in alice.call("look")


def test_tool_imports_nothing_that_was_uploaded(project):
    project.tool("convert", "import colorsys\nreturn {'found': hasattr(colorsys, 'rgb_to_hsv')}")
    project.configure("[sandbox.convert]\nworkspace = true")
    alice = project.runner().session("alice")
    alice.write_file("colorsys.py", PLANTED)

    assert call(alice, "convert") == {"found": True}
