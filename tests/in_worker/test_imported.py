"""`import` confines Python objects where they live. tests/frameworks has those that need a framework."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Project, call, eventually, is_running

BILLING = '''
import dataclasses, datetime

from hermes_runner import tool


@dataclasses.dataclass
class Refund:
    order: int
    due: datetime.date


def refund(order: int, day: datetime.date) -> Refund:
    """Refund an order.

    :param order: Its number.
    """
    return Refund(order, day + datetime.timedelta(days=1))


@tool(toolset="elsewhere", name="balance", read_only=True)
async def get_balance():
    """Give the balance."""
    return {"balance": 5}


@tool
def wipe():
    """Is not named in hermes.toml."""


class Ledger:
    def read(self, path: str):
        """Read a file."""
        return open(path).read()


ledger = Ledger()
MORE = [get_balance, (ledger.read,)]
RATE = 0.2
'''
SERVER = '''
import contextlib, os

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel


@contextlib.asynccontextmanager
async def lifespan(server):
    yield {"calls": 0}


mcp = MCPServer("notes", lifespan=lifespan)


class Count(BaseModel):
    calls: int


@mcp.tool(title="Count", annotations=ToolAnnotations(readOnlyHint=True))
async def count(ctx: Context) -> Count:
    """Count the calls."""
    state = ctx.request_context.lifespan_context
    state["calls"] += 1
    await ctx.report_progress(1, 2, "Counting")
    return Count(**state)


@mcp.tool()
def fail(how: str):
    if how == "on purpose":
        raise ToolError("No such note.")
    return open(how).read() if "." in how else 1 / 0


@mcp.tool()
def picture():
    return Image(data=b"png", format="png")
'''
CONFIG = """
[limits]
load_timeout = "100s"

[sandbox.billing]
import = ["app.billing:refund", "app.billing:MORE"]
python_path = ["."]
prefix = "b_"

[sandbox.notes]
import = ["app.server:mcp"]
python_path = ["."]
"""


def write_app(project):
    project.write("app/__init__.py", "")
    project.write("app/billing.py", BILLING)
    project.write("app/server.py", SERVER)
    project.write("private.txt", "canary")


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Project(tmp_path_factory.mktemp("app"))) as project:
        patch.setenv("HERMES_RUNNER_HOME", str(tmp_path_factory.mktemp("state")))
        write_app(project)
        project.configure(CONFIG)
        yield project.runner(["billing", "notes"])
        assert project.warnings == []


@pytest.mark.slow
def test_only_what_is_named_is_offered_under_the_prefix_and_in_the_sandboxs_toolset(runner):
    assert runner.registry.get_tool_names_for_toolset("billing") == ["b_balance", "b_read", "b_refund"]
    assert call(runner, "b_wipe")["error_type"] == call(runner, "wipe")["error_type"] == "unknown_tool"


def test_plain_function_gets_real_values(runner):
    assert call(runner, "b_refund", {"order": 7, "day": "2030-01-31"}) == {"order": 7, "due": "2030-02-01"}
    assert runner.registry.get_schema("b_refund")["parameters"]["properties"]["order"]["description"] == "Its number."


def test_decorated_function_keeps_its_options(runner):
    assert call(runner, "b_balance") == {"balance": 5}
    assert runner.registry.get_schema("b_balance")["annotations"] == {"readOnlyHint": True}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "argument"), [("b_read", "path"), ("fail", "how")])
def test_ungranted_file_is_denied_with_its_grant(runner, name, argument):
    result = call(runner, name, {argument: "private.txt"})

    assert (result["error_type"], 'read = ["private.txt"]' in result["hint"]) == ("denied", True)


def test_server_has_its_lifespan_its_progress_and_its_descriptions(runner):
    reports = []

    results = [call(runner, "count", on_progress=lambda *report: reports.append(report)) for _ in range(2)]

    assert (results, reports) == ([{"calls": 1}, {"calls": 2}], [("Counting", 1, 2)] * 2)
    schema = runner.registry.get_schema("count")
    assert (schema["title"], schema["annotations"]) == ("Count", {"readOnlyHint": True})
    assert schema["outputSchema"]["required"] == ["calls"]


def test_servers_deliberate_failure_is_an_error_with_the_tools_own_message(runner):
    assert "No such note." in call(runner, "fail", {"how": "on purpose"})["error"]


@pytest.mark.slow
def test_exception_that_the_sdk_hides_goes_to_the_log_and_not_to_the_model(project):
    project.write(
        "hiding.py",
        """
        from mcp import types
        from mcp.server import Server
        from mcp.server.mcpserver import MCPServer

        def crash():
            raise ValueError("row " + "of-another-user")

        async def list_tools(context, params):
            return types.ListToolsResult(tools=[types.Tool(name="low", input_schema={"type": "object"})])

        async def call_tool(context, params):
            crash()

        high, low = MCPServer("high"), Server("low", on_list_tools=list_tools, on_call_tool=call_tool)
        high.add_tool(crash, name="high")
        """,
    )
    project.configure("[sandbox.s]\nimport = ['hiding:high', 'hiding:low']\npython_path = '.'\nload_timeout = 100")

    with project.runner(["s"]) as runner:
        said = [runner.call(name, {}) for name in ("high", "low")]

    assert all('"error": ' in text and "of-another-user" not in text for text in said), said
    assert sum("of-another-user" in str(each) for each in project.log()) >= 2
    assert "of-another-user" in next(each["trace"] for each in project.log() if each["event"] == "call")


@pytest.mark.slow
def test_server_gets_a_value_exactly_or_not_at_all(project):
    project.write(
        "dated.py",
        """
        from datetime import date
        from mcp.server.mcpserver import Context, MCPServer
        mcp = MCPServer("dated")

        @mcp.tool()
        def echo(ctx: Context, days: list[date] = [], ratio: float = 0):
            return f"{[*map(str, days)]} {ratio}"
        """,
    )
    project.configure("[sandbox.s]\nimport = 'dated:mcp'\npython_path = '.'\nload_timeout = 100")
    runner = project.runner(["s"])

    assert call(runner, "echo", {"days": ["2030-01-31"], "ratio": 2}) == {"result": "['2030-01-31'] 2.0"}
    for changed in ({"days": ["1728000"]}, {"ratio": 2**53 + 1}, {"dry_run": True}):
        assert call(runner, "echo", changed)["error_type"] == "invalid_arguments"


def test_servers_image_is_a_file(runner):
    assert call(runner, "picture")["content"] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
    ]


@pytest.mark.slow
def test_server_in_a_fresh_sandbox_starts_anew_for_each_call(project):
    write_app(project)
    project.configure(f"{CONFIG}fresh = true")
    runner = project.runner(["notes"])

    assert [call(runner, "count") for _ in range(2)] == [{"calls": 1}] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("references", "said"),
    [
        (["app.billing:refnud"], "app.billing has no refnud. Did you mean 'refund'?"),
        (["app.billing:RATE"], "app.billing:RATE: its type is float"),
        (["app.billing:Ledger"], "Ledger is a class"),
        (["app.billing:MORE", "app.billing:get_balance"], "MORE[0] and app.billing:get_balance are both named balance"),
        (["app.nowhere:refund"], "No module named 'app.nowhere'"),
    ],
)
def test_unusable_reference_is_named(project, references, said):
    write_app(project)
    project.configure(f"[sandbox.billing]\nimport = {references}\npython_path = ['.']")

    validated = project.hermes("toolsets", "validate", "billing")

    assert (validated.returncode, said in validated.stdout + validated.stderr) == (1, True), validated


@pytest.mark.slow
def test_servers_work_that_outlasts_its_timeout_ends_the_worker(project):
    project.write(
        "slow.py",
        """
        import os, time
        from mcp.server.mcpserver import MCPServer
        mcp = MCPServer("slow")
        mcp.add_tool(lambda: os.getpid(), name="pid")
        mcp.add_tool(lambda: time.sleep(30), name="on_thread")
        """,
    )
    section = "import = 'slow:mcp'\npython_path = '.'\nload_timeout = 100\nconcurrency = 8"
    project.configure(f"[sandbox.slow]\n{section}\n[tool.on_thread]\ntimeout = 1")
    runner = project.runner(["slow"])
    before = call(runner, "pid")

    failure = call(runner, "on_thread")

    assert failure["error_type"] == "timeout" and "state is lost" in failure["error"]
    eventually(lambda: not is_running(before))
    assert call(runner, "pid") != before


@pytest.mark.slow
def test_servers_tools_report_progress_and_call_tools_each_for_its_own_caller(project):
    project.write(
        "asking.py",
        """
        import asyncio
        from mcp.server.mcpserver import MCPServer
        from hermes_runner import call_tool, progress
        mcp, both = MCPServer("asking"), asyncio.Barrier(2)

        @mcp.tool()
        async def ask(name: str):
            await both.wait()
            progress(name)
            return await asyncio.to_thread(call_tool, "whose")
        """,
    )
    project.write(
        "tools/whose.py",
        "from tools.registry import registry\n"
        "registry.register('whose', 'test', {'name': 'whose'}, lambda _, session_id: {'session': session_id})",
    )
    project.list("whose")
    keys = "calls = true\nper_session = false\nconcurrency = 2\nload_timeout = 100"
    project.configure(f"[sandbox.s]\nimport = 'asking:mcp'\npython_path = '.'\n{keys}")
    runner = project.runner(["s", "test"])

    def ask(name):
        reports = []
        result = call(runner, "ask", {"name": name}, session_id=name, on_progress=lambda text, *_: reports.append(text))
        return result, reports

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(ask, "ab")) == [({"session": name}, [name]) for name in "ab"]
