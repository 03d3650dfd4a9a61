"""MCP's official conformance suite, against `hermes serve --http`. .ci/checks/conformance installs it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from mcp_clients import HANDSHAKE, STATELESS, TOKEN, start_http

SUITE = os.environ.get("MCP_CONFORMANCE")
PROJECT = Path(__file__).with_name("conformance")

pytestmark = pytest.mark.skipif(not SUITE, reason="needs the suite, which .ci/checks/conformance installs")

# Every other scenario has to pass, so one that a new version adds is not overlooked.
OTHER_SUBJECTS = re.compile(
    r"prompts-.*|resources-.*|sep-2164-resource-not-found|completion-complete"
    r"|.*(sampling|logging|elicitation).*|input-required-result-.*"
)
SCENARIOS = {HANDSHAKE: 15, STATELESS: 15}  # how many that leaves

# Checks that don't apply, in scenarios that do.
EXCUSED = {
    # There are no prompts or resources.
    "sep-2549-prompts-list-caching-hints": "FAILURE",
    "sep-2549-resources-list-caching-hints": "FAILURE",
    "sep-2549-resources-templates-list-caching-hints": "FAILURE",
    # These need a tool that asks for sampling.
    "sep-2575-server-rejects-undeclared-capability": "FAILURE",
    "sep-2575-missing-capability-http-400": "FAILURE",
    # This needs a tool that changes the list of tools. test_sdk_client.py has a reload do it.
    "sep-2575-server-sends-tools-list-changed-on-subscription": "WARNING",
    # Resuming a broken stream is optional, and would mean keeping every result.
    "server-sse-priming-event": "WARNING",
    "server-sse-retry-field": "WARNING",
}

# Through a confined server, only sampling is declined, and roots are its granted folders.
NEVER_PASSED_ON = re.compile(
    r".*sampling|input-required-result-(basic-list-roots|multiple-input-requests|capability-check)"
)
SCENARIOS_OF_A_SERVER = {HANDSHAKE: 32, STATELESS: 36}
EXCUSED_FOR_A_SERVER = {check: status for check, status in EXCUSED.items() if re.search("capability|sse", check)}


def run_suite(project, revision, folder, left_out, excused):
    """Returns the checks that failed, and how many scenarios there were."""
    _, url = start_http(project)
    proxy = project.start(PROJECT / "add_token.mjs", url, TOKEN, command=["node"])
    options = ["--url", proxy.stdout.readline().strip(), "--suite", "all", "--spec-version", revision]
    subprocess.run([SUITE, "server", *options, "-o", folder], stdout=subprocess.DEVNULL)

    scenarios = {}
    for file in folder.glob("*/checks.json"):
        name = re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]
        if not left_out.fullmatch(name):
            scenarios[name] = json.loads(file.read_text())
    faults = [
        (name, check["id"], check.get("errorMessage"))
        for name, checks in scenarios.items()
        for check in checks
        if check["status"] in ("FAILURE", "WARNING") and check["status"] != excused.get(check["id"])
    ]
    return faults, len(scenarios)


def test_every_scenario_about_tools_and_transports_passes(project, revision, tmp_path):
    shutil.copytree(PROJECT, project.path, dirs_exist_ok=True)

    assert run_suite(project, revision, tmp_path / "results", OTHER_SUBJECTS, EXCUSED) == ([], SCENARIOS[revision])


def test_every_scenario_passes_through_a_confined_server(project, revision, tmp_path):
    shutil.copy(PROJECT / "server.py", project.path)
    shutil.copy(PROJECT / "tools/schemas.py", project.path)
    project.configure(f'[sandbox.test]\ncommand = ["python", "server.py", "{revision}"]\npython_path = ["."]')

    found = run_suite(project, revision, tmp_path / "results", NEVER_PASSED_ON, EXCUSED_FOR_A_SERVER)

    assert found == ([], SCENARIOS_OF_A_SERVER[revision])
