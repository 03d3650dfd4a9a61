"""The real frameworks' tools, unmodified, under `import`. `.ci/checks/frameworks` installs them."""

import contextlib
import importlib.util

import pytest

from support import Project, call

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("agents", "fastmcp", "langgraph", "pydantic_ai"))),
    reason="the frameworks are not installed; .ci/checks/frameworks installs them",
)

# Every framework makes its tools from these functions.
COMMON = '''
import datetime

from pydantic import BaseModel

from hermes_runner import progress


def next_day(day: datetime.date, days: int = 1) -> dict:
    """Give a later day.

    Args:
        day: The day to count from.
        days: How much later.
    """
    progress("Counting")
    return {"day": day + datetime.timedelta(days)}


async def shout(text: str) -> dict:
    """Shout."""
    return {"text": text.upper()}


def read(path: str) -> str:
    """Read a file."""
    return open(path).read()


class Row(BaseModel):
    id: int


def broken() -> str:
    """Fail in its own use of pydantic."""
    return Row(id="none")


FUNCTIONS = [next_day, shout, read, broken]
'''
MODULES = {
    "lc": """
        from typing import Annotated

        from langchain_core.runnables import RunnableConfig
        from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool, ToolException, tool
        from langgraph.prebuilt import InjectedState, ToolRuntime
        from langgraph.types import Command
        from pydantic import BaseModel

        from common import FUNCTIONS


        class Refuse(BaseTool):
            name: str = "refuse"
            description: str = "Refuse."
            handle_tool_error: bool = True

            def _run(self, run_manager=None):
                raise ToolException("Not today.")


        @tool
        def steer():
            "Change the graph."
            return Command(goto="end")


        TOOLS = [tool(parse_docstring=f.__name__ == "next_day")(f) for f in FUNCTIONS]
        TOOLS += [Refuse(), steer, Tool("upper", str.upper, "Takes one string.")]


        @tool
        def with_state(state: Annotated[dict, InjectedState]): "."
        @tool
        def with_runtime(runtime: ToolRuntime): "."
        @tool
        def with_config(config: RunnableConfig): "."
        class Injected(BaseModel):
            user: Annotated[str, InjectedToolArg]
        with_field = StructuredTool(func=lambda user: user, name="with_field", description=".", args_schema=Injected)

        REFUSED = [with_state, with_runtime, with_config, with_field]
    """,
    "pai": """
        from pydantic_ai import BinaryContent, ModelRetry, RunContext, Tool, ToolReturn

        from common import FUNCTIONS


        def refuse():
            raise ModelRetry("Not today.")

        def picture():
            return ToolReturn("Here.", content=[BinaryContent(b"png", media_type="image/png")], metadata="private")

        TOOLS = [Tool(function) for function in [*FUNCTIONS, refuse, picture]]


        def with_context(ctx: RunContext[str]): ...
        def bare_with_context(ctx: RunContext[str]): ...

        REFUSED = [
            Tool(with_context),
            bare_with_context,
            Tool(refuse, name="with_prepare", prepare=lambda ctx, definition: None),
            Tool(refuse, name="with_approval", requires_approval=True),
        ]
    """,
    "oai": """
        from agents import FunctionTool, RunContextWrapper, ToolOutputImage, ToolOutputText, function_tool
        from agents import tool_input_guardrail

        from common import FUNCTIONS


        def refuse():
            raise ValueError("Not today.")

        def picture():
            return [ToolOutputText(text="Here."), ToolOutputImage(image_url="data:image/png;base64,cG5n")]

        async def invoke(ctx, arguments):
            return ctx.context.user if "user" in arguments else arguments

        TOOLS = [function_tool(function) for function in [*FUNCTIONS, refuse, picture]]
        TOOLS += [FunctionTool("by_hand", "Echo.", {"type": "object"}, invoke, strict_json_schema=False)]
        TOOLS += [function_tool(refuse, name_override="disabled", is_enabled=False)]


        def with_context(ctx: RunContextWrapper[str]): ...

        REFUSED = [
            function_tool(with_context),
            function_tool(refuse, name_override="with_switch", is_enabled=lambda ctx, agent: False),
            function_tool(refuse, name_override="with_guardrail", tool_input_guardrails=[tool_input_guardrail(print)]),
            function_tool(refuse, name_override="with_approval", needs_approval=True),
        ]
    """,
    "fast": """
        from fastmcp import Context, FastMCP
        from fastmcp.exceptions import ToolError
        from fastmcp.utilities.types import Image

        from common import FUNCTIONS

        TOOLS = FastMCP("fast", tools=FUNCTIONS)

        @TOOLS.tool
        async def refuse(ctx: Context):
            await ctx.info("Refusing")
            raise ToolError("Not today.")

        @TOOLS.tool
        def picture():
            return ["Here.", Image(data=b"png", format="png")]

        def bare_with_context(ctx: Context): ...

        REFUSED = [bare_with_context]
    """,
}
REFUSED = {
    "lc": ["with_state", "with_runtime", "with_config", "with_field"],
    "pai": ["with_context", "bare_with_context", "with_prepare", "with_approval"],
    "oai": ["with_context", "with_switch", "with_guardrail", "with_approval"],
    "fast": ["bare_with_context"],
}
each_framework = pytest.mark.parametrize("kind", MODULES)


def write_modules(project, *sandboxes):
    for name, text in {**MODULES, "common": COMMON}.items():
        project.write(f"src/{name}.py", text)
    sections = [f"[sandbox.{name}]\npython_path = ['src']\n{keys}\n" for name, keys in sandboxes]
    project.configure("[limits]\nload_timeout = '100s'\n" + "".join(sections))


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Project(tmp_path_factory.mktemp("app"))) as project:
        patch.setenv("HERMES_RUNNER_HOME", str(tmp_path_factory.mktemp("state")))
        write_modules(project, *((kind, f"import = ['{kind}:TOOLS']\nprefix = '{kind}_'") for kind in MODULES))
        project.write("private.txt", "canary")
        yield project.runner(list(MODULES))
        assert project.warnings == []


@each_framework
def test_tool_has_its_schema_and_gets_real_values_and_its_defaults(runner, kind):
    schema, reports = runner.registry.get_schema(f"{kind}_next_day"), []

    result = call(runner, f"{kind}_next_day", {"day": "2030-01-31"}, on_progress=lambda *report: reports.append(report))

    assert (result, reports) == ({"day": "2030-02-01"}, [("Counting", None, None)])
    assert (schema["description"], schema["parameters"]["required"]) == ("Give a later day.", ["day"])
    assert schema["parameters"]["properties"]["day"]["description"] == "The day to count from."


@each_framework
def test_async_tool(runner, kind):
    assert call(runner, f"{kind}_shout", {"text": "hi"}) == {"text": "HI"}


@pytest.mark.parametrize("kind", ["lc", "pai", "oai"])
def test_only_an_async_function_counts_as_safe_to_run_side_by_side(runner, kind):
    assert [runner.registry.get_entry(f"{kind}_{name}").is_async for name in ("shout", "read")] == [True, False]


@each_framework
def test_failure_is_an_error_with_the_tools_own_message(runner, kind):
    assert "Not today." in call(runner, f"{kind}_refuse")["error"]


@each_framework
def test_ungranted_file_is_denied_with_its_grant(runner, kind):
    result = call(runner, f"{kind}_read", {"path": "private.txt"})

    assert (result["error_type"], 'read = ["private.txt"]' in result["hint"]) == ("denied", True)


@pytest.mark.parametrize("kind", ["lc", "pai", "oai"])
def test_arguments_are_blamed_only_when_they_are_wrong(runner, kind):
    assert call(runner, f"{kind}_next_day", {"day": "2030-02-30"})["error_type"] == "invalid_arguments"
    assert call(runner, f"{kind}_broken")["error_type"] == "exception"


@each_framework
@pytest.mark.parametrize("arguments", [{"day": "86400"}, {"day": "2030-01-31", "weeks": 2}])
def test_what_its_framework_would_change_or_drop_is_refused(runner, kind, arguments):
    assert call(runner, f"{kind}_next_day", arguments)["error_type"] == "invalid_arguments"


@pytest.mark.parametrize("kind", ["pai", "oai", "fast"])
def test_image_is_a_file(runner, kind):
    assert call(runner, f"{kind}_picture")["content"] == [
        {"type": "text", "text": "Here."},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}},
    ]


def test_langchain_tool_of_one_string(runner):
    assert call(runner, "lc_upper", {"__arg1": "hi"}) == {"result": "HI"}


def test_langgraph_command_is_not_passed_off_as_done(runner):
    assert call(runner, "lc_steer")["error_type"] == "bad_result"


def test_agents_tool_built_by_hand_works_until_it_uses_the_context(runner):
    assert call(runner, "oai_by_hand", {"a": 1}) == {"a": 1}
    assert "context.user needs the agent's own context" in call(runner, "oai_by_hand", {"user": 1})["error"]


def test_disabled_agents_tool_is_not_offered(runner):
    assert call(runner, "oai_disabled")["error_type"] == "unknown_tool"


@each_framework
def test_each_tool_that_needs_its_agent_is_refused_by_name(project, kind):
    write_modules(project, (kind, f"import = ['{kind}:REFUSED']"))

    validated = project.hermes("toolsets", "validate", kind)

    said = validated.stdout + validated.stderr
    assert (validated.returncode, "the agent's own context" in said) == (1, True), said
    assert [name for name in REFUSED[kind] if f" {name}" not in said] == []
