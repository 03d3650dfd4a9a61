"""The equality of test_equality.py, with the TypeScript client and on server-everything.

.ci/checks/conformance installs both.
"""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path
from random import Random

import pytest

import mcp_scripts as scripts
from mcp_clients import HANDSHAKE, STATELESS, TOKEN, connect, connect_directly, start_http
from mcp_tour import HEADING, tour
from support import HERMES

PACKAGES = os.environ.get("MCP_NODE_PACKAGES")
pytestmark = pytest.mark.skipif(not PACKAGES, reason="needs the packages that .ci/checks/conformance installs")

EVERYTHING = ["node", f"{PACKAGES}/node_modules/@modelcontextprotocol/server-everything/dist/index.js"]
DEPARTMENT = [{"type": "ref/prompt", "name": "completable-prompt"}, {"name": "department", "value": "E"}]
# The tools that are left out give the time, a random number, or what a grant decides: variables, roots or a download.
PLAN = {
    "calls": [
        ["echo", {"message": '{"error": "雪"}'}],
        ["echo", {}],
        ["get-sum", {"a": 0.1, "b": 2}],
        ["get-sum", {"a": "1", "b": 2}],
        ["get-annotated-message", {"messageType": "error", "includeImage": True}],
        ["get-resource-links", {"count": 3}],
        ["get-structured-content", {"location": "Chicago"}],
        ["get-tiny-image", {}],
        ["trigger-long-running-operation", {"duration": 0.3, "steps": 3}],
        ["trigger-elicitation-request", {}],
        ["trigger-url-elicitation", {"url": "http://127.0.0.1/sign-in", "elicitationId": "1"}],
    ],
    "uris": ["demo://resource/static/document/features.md", "demo://resource/dynamic/text/none", "demo://nothing"],
    "prompts": [["simple-prompt", {}], ["args-prompt", {"city": "Lima"}], ["args-prompt", {}]],
    "completions": [DEPARTMENT],
}


def typescript_tour(project, plan, revision, heading="", **server):
    program = shutil.copy(Path(__file__).with_name("tour.mjs"), PACKAGES)  # Node looks for packages beside it.
    given = json.dumps({"plan": plan, "revision": revision, "heading": heading, **server})
    return json.loads(subprocess.check_output(["node", program], input=given.encode(), cwd=project.path))


def both_ways(project, command, plan, transport, revision):
    direct = typescript_tour(project, plan, revision, command=command)
    if transport == "stdio":
        return direct, typescript_tour(project, plan, revision, HEADING, command=[*HERMES, "serve", "-t", "test"])
    return direct, typescript_tour(project, plan, revision, HEADING, url=start_http(project)[1], token=TOKEN)


def confine_everything(project):
    command = [shutil.which("node"), EVERYTHING[1]]
    project.configure(f"[sandbox.test]\ncommand = {json.dumps(command)}\nread = {json.dumps([PACKAGES])}")


def comparable(seen):
    """Leaves out the log message that counts the server's roots, which are its granted folders."""
    return [each for each in seen if not (each[0] == "log" and "root(s)" in each[1]["data"])]


def without_tasks(seen):
    """Tasks aren't passed on, so neither is the one tool that can't be called without them."""
    greeting, *rest = seen
    del greeting[1]["tasks"]
    [listed] = [each[1] for each in rest if each[0] == "list_tools"]
    listed["tools"] = [tool for tool in listed["tools"] if tool["name"] != "simulate-research-query"]
    return seen


def test_typescript_client_on_generated_results(project, transport, revision):
    script, plan = scripts.generated(Random(f"node {transport} {revision}"), revision)
    del plan["calls"][-1][1]["progress"]
    project.configure(scripts.section(project, "test", script))

    direct, confined = both_ways(project, scripts.direct_command("test"), plan, transport, revision)

    assert confined == direct
    assert len(direct) > 90 and direct[-1][0] == "log"


def test_typescript_client_on_server_everything(project, transport):
    confine_everything(project)

    direct, confined = both_ways(project, EVERYTHING, PLAN, transport, HANDSHAKE)

    assert comparable(confined) == comparable(without_tasks(direct))
    assert "Ada" in str(direct) and "Engineering" in str(direct)


@pytest.mark.anyio
@pytest.mark.parametrize(("transport", "revision"), [("stdio", HANDSHAKE), ("http", STATELESS)])
async def test_python_client_on_server_everything(project, transport, revision):
    """The server has only the handshake, so a stateless client couldn't have reached it without us."""
    confine_everything(project)

    direct = await tour(functools.partial(connect_directly, project, EVERYTHING, HANDSHAKE), PLAN)
    confined = await tour(functools.partial(connect, project, transport, revision), PLAN, HEADING)

    if revision == STATELESS:
        direct = [each for each in direct if each[0] != "level"]
        for _, result in (each for each in confined[1:] if len(each) == 2):
            result.pop("_meta", None)  # It names the server.
    assert comparable(confined) == comparable(without_tasks(direct))
    assert "Ada" in str(direct) and "Engineering" in str(direct)
