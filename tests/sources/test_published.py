"""mcp-server-time, mcp-server-git and npm's filesystem server. `.ci/checks/mcp-servers` installs them."""

import asyncio
import base64
import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from support import HERMES, Project, call

SYNCED = os.environ.get("PUBLISHED_SERVERS")
pytestmark = pytest.mark.skipif(
    not SYNCED, reason="PUBLISHED_SERVERS is not set; .ci/checks/mcp-servers installs the servers and sets it"
)


@pytest.fixture(scope="module")
def servers():
    with contextlib.closing(Project(Path(SYNCED, "project"))) as project:
        project.write("notes/a.txt", "granted")
        project.write("notes/dot.png", b"\x89PNG\r\n\x1a\n")
        project.write("private/canary.txt", "canary")
        for name in ("repository", "ungranted"):
            subprocess.run(["git", "init", "--quiet", project.path / name], check=True)
        yield project


@pytest.fixture(autouse=True)
def synced_state(state_folder, monkeypatch):
    monkeypatch.setenv("HERMES_RUNNER_HOME", f"{SYNCED}/state")


def test_time(servers):
    runner = servers.runner(["time"])
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}

    assert "T21:00" in call(runner, "convert_time", arguments)["target"]["datetime"]
    assert "Nowhere" in call(runner, "get_current_time", {"timezone": "Nowhere"})["error"]
    assert servers.warnings == []


def test_git_commits_in_the_granted_repository_and_cannot_read_another(servers):
    runner, granted = servers.runner(["git"]), {"repo_path": str(servers.path / "repository")}
    servers.write("repository/file", "text")
    servers.write("ungranted/canary", "")

    call(runner, "git_add", {**granted, "files": ["file"]})
    call(runner, "git_commit", {**granted, "message": "Made in a sandbox"})
    refused = call(runner, "git_status", {"repo_path": str(servers.path / "ungranted")})

    assert "Made in a sandbox" in subprocess.check_output(["git", "-C", granted["repo_path"], "log"], text=True)
    assert "error" in refused and "canary" not in str(refused)


def test_filesystem_has_its_grant_and_no_more_beside_the_built_in_tools(servers):
    runner = servers.runner(["notes", "file"])

    call(runner, "notes_write_file", {"path": str(servers.path / "notes/b.txt"), "content": "雪"})
    refused = call(runner, "notes_read_text_file", {"path": str(servers.path / "private/canary.txt")})

    assert (servers.path / "notes/b.txt").read_text() == "雪"
    assert "EACCES" in refused["error"]


def test_serve_passes_on_what_the_server_says(servers):
    mcp = pytest.importorskip("mcp")
    arguments = ["serve", "-t", "notes", "--project", str(servers.path)]

    async def use():
        async with mcp.Client(mcp.StdioServerParameters(command=HERMES[0], args=arguments, env=os.environ)) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            text = await client.call_tool("notes_read_text_file", {"path": str(servers.path / "notes/a.txt")})
            image = await client.call_tool("notes_read_media_file", {"path": str(servers.path / "notes/dot.png")})
            return tools["notes_read_text_file"], text, image

    tool, text, image = asyncio.run(use())

    assert tool.title and tool.annotations.read_only_hint and tool.output_schema
    assert text.structured_content == {"content": "granted"}
    assert base64.b64decode(image.content[0].data).startswith(b"\x89PNG")


def test_exec_runs_the_synced_server_as_a_clients_command(servers):
    mcp = pytest.importorskip("mcp")
    arguments = ["exec", "--project", str(servers.path), "--sandbox", "time", "--", "uvx", "mcp-server-time"]

    async def use():
        async with mcp.Client(mcp.StdioServerParameters(command=HERMES[0], args=arguments, env=os.environ)) as client:
            return await client.call_tool("get_current_time", {"timezone": "Asia/Tokyo"})

    assert "+09:00" in asyncio.run(use()).content[0].text
