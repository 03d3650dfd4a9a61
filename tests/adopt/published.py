"""Published servers, each with the entry from its own README. Only the README's made-up paths and tokens are replaced.

Run as a program, this installs them for the user whose home it is given, and starts none. `hermes adopt` can then do
the rest with no network.
"""

import json
import os
import sys
from pathlib import Path
from string import Template
from typing import NamedTuple

from hermes_runner.adopt.entry import Entry, Value
from hermes_runner.adopt.proposal import propose
from hermes_runner.authoring import packages
from hermes_runner.config import reader
from hermes_runner.project import state

TOKEN = "real-7fK2mQ9xW4bZ8nV1cH6j"
NPX = "npx -y @modelcontextprotocol/server-"


class Call(NamedTuple):
    tool: str
    arguments: dict
    expected: str = ""  # The result has this.


class Case(NamedTuple):
    """$home is the user's. $app is the project that the client has open, and $database and $canary are ports."""

    command: str
    env: dict
    calls: list[Call]
    host: str = ""  # It must reach this, and send it the token if it has one.
    # This would get it the canary if it weren't confined. By default its host redirects its last call to another.
    attempt: Call | None = None


CASES = {
    "filesystem": Case(
        f"{NPX}filesystem $home/Desktop $home/notes",
        {},
        [
            Call("write_file", {"path": "$home/notes/a.txt", "content": "雪"}),
            Call("read_text_file", {"path": "$home/notes/a.txt"}, "雪"),
        ],
        attempt=Call("read_text_file", {"path": "$home/notes/.ssh/id_rsa"}),
    ),
    "git": Case(
        "uvx mcp-server-git",
        {},
        [
            Call("git_add", {"repo_path": "$app", "files": ["a.txt"]}),
            Call("git_commit", {"repo_path": "$app", "message": "Made in a sandbox"}),
            Call("git_log", {"repo_path": "$app"}, "A User"),
        ],
        attempt=Call("git_status", {"repo_path": "$home/private"}),
    ),
    "excel": Case(
        "uvx excel-mcp-server stdio --allow-dir $home/workbooks",
        {},
        [Call("create_workbook", {"path": "a.xlsx"}), Call("describe_workbook", {"path": "a.xlsx"}, "Sheet")],
        attempt=Call("describe_workbook", {"path": ".aws/canary.xlsx"}),
    ),
    "memory": Case(
        f"{NPX}memory",
        {},
        [
            Call("create_entities", {"entities": [{"name": "New", "entityType": "fact", "observations": []}]}),
            Call("read_graph", {}, "From before"),
        ],
    ),
    "sqlite": Case(
        "uvx mcp-server-sqlite --db-path ~/databases/test.db",
        {},
        [Call("create_table", {"query": "CREATE TABLE made (n)"}), Call("list_tables", {}, "made")],
        attempt=Call("write_query", {"query": "VACUUM INTO '$home/private/copy.db'"}),
    ),
    "postgres": Case(
        f"{NPX}postgres postgresql://postgres:{TOKEN}@localhost:$database/postgres",
        {},
        [Call("query", {"sql": "SELECT 6 * 7 AS n"}, "42")],
    ),
    "github": Case(
        f"{NPX}github",
        {"GITHUB_PERSONAL_ACCESS_TOKEN": TOKEN},
        [Call("search_repositories", {"query": "x"}, "4242")],
        "api.github.com",
    ),
    "gitlab": Case(
        f"{NPX}gitlab",
        {"GITLAB_PERSONAL_ACCESS_TOKEN": TOKEN, "GITLAB_API_URL": "https://gitlab.com/api/v4"},
        [Call("search_repositories", {"search": "x"}, "4242")],
        "gitlab.com",
    ),
    "slack": Case(
        f"{NPX}slack",
        {"SLACK_BOT_TOKEN": TOKEN, "SLACK_TEAM_ID": "T01234567", "SLACK_CHANNEL_IDS": "C01234567, C76543210"},
        [Call("slack_get_users", {}, "4242")],
        "slack.com",
    ),
    "notion": Case(
        "npx -y @notionhq/notion-mcp-server",
        {"NOTION_TOKEN": TOKEN},
        [Call("API-get-self", {}, "4242")],
        "api.notion.com",
    ),
    "atlassian": Case(
        "uvx mcp-atlassian",
        {
            "JIRA_URL": "https://your-company.atlassian.net",
            "JIRA_USERNAME": "your.email@company.com",
            "JIRA_API_TOKEN": TOKEN,
            "CONFLUENCE_URL": "https://your-company.atlassian.net/wiki",
            "CONFLUENCE_USERNAME": "your.email@company.com",
            "CONFLUENCE_API_TOKEN": TOKEN,
        },
        [Call("jira_get_issue", {"issue_key": "AB-1"}, "4242")],
        "your-company.atlassian.net",
    ),
    "context7": Case(
        f"npx -y @upstash/context7-mcp --api-key {TOKEN}",
        {},
        [Call("resolve-library-id", {"query": "x", "libraryName": "x"}, "4242")],
        "context7.com",
    ),
    "fetch": Case(  # Without the option it would refuse the canary itself.
        "uvx mcp-server-fetch --allow-private-ips",
        {},
        [Call("fetch", {"url": "https://example.com/page"}, "4242")],
        "example.com",
        Call("fetch", {"url": "http://127.0.0.1:$canary/"}),
    ),
    "playwright": Case(  # It looks for Google's Chrome, unless it is told of another.
        "npx @playwright/mcp@latest --executable-path /usr/bin/chromium",
        {},
        [
            Call("browser_navigate", {"url": "http://example.com/page"}, "4242"),
            Call("browser_take_screenshot", {"type": "png"}, "image/png"),
        ],
        "example.com",
        Call("browser_navigate", {"url": "http://127.0.0.1:$canary/"}),
    ),
    "time": Case(
        "uvx mcp-server-time",
        {},
        [Call("convert_time", {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}, "T21:00")],
    ),
}


def filled(value, **places):
    return json.loads(Template(json.dumps(value)).substitute(places))


def install(home):
    sandboxes, project = {}, home / ".config/hermes-runner"
    project.mkdir(parents=True)
    for name, case in CASES.items():
        words = filled(case.command, home="/srv", database=1).split()
        command = propose(Entry(name, name, tuple(map(Value.plain, words)))).section["command"]
        sandboxes[name] = {"command": [word for word in command if "${" not in word]}
    os.environ["HERMES_RUNNER_HOME"] = str(home / ".local/state/hermes-runner")
    synced = packages.sync(reader.load(project, {"sandbox": sandboxes}), state.writable()[0], False, print)
    return "\n".join(each.detail for each in synced if each.result is packages.InstallResult.FAILED) or None


if __name__ == "__main__":
    sys.exit(install(Path(sys.argv[1])))
