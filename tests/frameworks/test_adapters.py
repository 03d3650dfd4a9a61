"""Our tools in each framework's own agent loop, driven by a model that follows a script."""

import asyncio
import base64
import contextlib
import json
import sys
from dataclasses import dataclass, field

import pytest

from hermes_runner import adapters
from support import Project, eventually, is_running

PNG = b"\x89PNG\r\n\x1a\n and some pixels"
ECHO_SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "times": {"type": "integer"}},
    "required": ["text"],
}


@dataclass
class Result:
    """What the model was given for one call."""

    text: str
    failed: bool
    images: list = field(default_factory=list)


def need(module):
    return pytest.importorskip(module, reason=f"{module} is not installed. .ci/checks/frameworks installs it.")


class Loop:
    """The model makes one of `calls` in each turn, and then answers."""

    def __init__(self, runner, calls, **options):
        self.calls = [(f"call_{index}", name, arguments) for index, (name, arguments) in enumerate(calls)]
        self.offered = {}  # each tool's description and schema, as the model got them
        self.results = []
        self.build(runner, options)


class LangChain(Loop):
    def build(self, runner, options):
        create_agent = need("langchain.agents").create_agent
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.utils.function_calling import convert_to_openai_tool

        offered = self.offered

        class Model(GenericFakeChatModel):
            def bind_tools(self, tools, **_):
                for function in (convert_to_openai_tool(tool)["function"] for tool in tools):
                    offered[function["name"]] = (function["description"], function["parameters"])
                return self

        turns = [AIMessage("", tool_calls=[{"id": id, "name": name, "args": args}]) for id, name, args in self.calls]
        self.agent = create_agent(Model(messages=iter([*turns, "Done."])), adapters.langchain_tools(runner, **options))

    def run(self):
        return self.read(self.agent.invoke({"messages": "Go."})["messages"])

    async def arun(self):
        return self.read((await self.agent.ainvoke({"messages": "Go."}))["messages"])

    def read(self, messages):
        for message in messages:
            if message.type == "tool":
                images = [base64.b64decode(block["base64"]) for block in message.content_blocks if "base64" in block]
                self.results.append(Result(message.text, message.status == "error", images))
        return messages[-1].text


class PydanticAI(Loop):
    def build(self, runner, options):
        ai = need("pydantic_ai")
        from pydantic_ai.models.function import FunctionModel

        turns = iter([*(ai.ToolCallPart(name, args, id) for id, name, args in self.calls), ai.TextPart("Done.")])

        def model(_, info):
            self.offered = {tool.name: (tool.description, tool.parameters_json_schema) for tool in info.function_tools}
            return ai.ModelResponse([next(turns)])

        self.agent = ai.Agent(FunctionModel(model), tools=adapters.pydantic_ai_tools(runner, **options))

    def run(self):
        return self.read(self.agent.run_sync("Go."))

    async def arun(self):
        return self.read(await self.agent.run("Go."))

    def read(self, run):
        for part in (part for message in run.all_messages() for part in message.parts):
            if part.part_kind == "tool-return":
                text = part.model_response_str(wrap_if_error=False)
                self.results.append(Result(text, part.outcome == "failed", [file.data for file in part.files]))
        return run.output


class OpenAIAgents(Loop):
    def build(self, runner, options):
        self.sdk = need("agents")
        from agents.testing import ScriptedModel, assistant_message, function_call

        spans = self.spans = []

        class Spans(self.sdk.TracingProcessor):
            on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None

            def on_span_end(self, span):
                if span.span_data.type == "function":
                    spans.append(span)

        self.sdk.set_trace_processors([Spans()])  # in place of the one that sends traces to OpenAI
        turns = [[function_call(name, args, call_id=id)] for id, name, args in self.calls]
        self.model = ScriptedModel([*turns, [assistant_message("Done.")]])
        self.agent = self.sdk.Agent("Tester", model=self.model, tools=adapters.openai_agents_tools(runner, **options))

    def run(self):
        return self.read(self.sdk.Runner.run_sync(self.agent, "Go."))

    async def arun(self):
        return self.read(await self.sdk.Runner.run(self.agent, "Go."))

    def read(self, run):
        request = self.model.calls[-1]
        self.offered = {tool.name: (tool.description, tool.params_json_schema) for tool in request.tools}
        outputs = [item["output"] for item in request.input if item.get("type") == "function_call_output"]
        for output, span in zip(outputs, self.spans, strict=True):
            text, *images = [{"text": output}] if isinstance(output, str) else output
            images = [base64.b64decode(image["image_url"].removeprefix("data:image/png;base64,")) for image in images]
            self.results.append(Result(text["text"], span.error is not None, images))
        return run.final_output


@pytest.fixture(params=[LangChain, PydanticAI, OpenAIAgents])
def framework(request):
    return request.param


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.closing(Project(tmp_path_factory.mktemp("adapters"))) as project:
        yield project


@pytest.fixture(scope="module")
def runner(shared, tmp_path_factory):
    shared.tool("echo", parameters=ECHO_SCHEMA)
    shared.tool("anything", parameters={"type": "object"})
    shared.tool("refuse", "return {'error': 'no such ticket'}")
    shared.tool("crash", "os._exit(3)", top="import os")
    shared.tool("wait", "open(args['file'], 'wb', 0).write(b'%d' % os.getpid())\ntime.sleep(60)", top="import os, time")
    shared.tool(
        "files",
        f"""
        return [
            File({PNG!r}, name="chart.png", mime_type="image/png"),
            File(b"II*\\0", name="scan.tiff", mime_type="image/tiff"),
            File(b"id,title", name="tickets.csv", mime_type="text/csv"),
        ]
        """,
        top="from hermes_runner import File",
    )
    (shared.path / "out").mkdir()
    shared.configure('[sandbox.wait]\nwrite = ["out"]')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HERMES_RUNNER_HOME", str(tmp_path_factory.mktemp("state")))
        return shared.runner()


@pytest.fixture(scope="module")
def notebook(runner, shared, tmp_path_factory):
    need("matplotlib")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HERMES_RUNNER_HOME", str(tmp_path_factory.mktemp("state")))
        return shared.runner(code_mode=True).session("one")


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_failures_are_marked_and_the_agent_goes_on(framework, runner, mode):
    calls = [("crash", {}), ("echo", {}), ("echo", {"text": 7}), ("refuse", {}), ("echo", {"text": "雪", "times": "2"})]
    loop = framework(runner, calls)
    assert (loop.run() if mode == "sync" else asyncio.run(loop.arun())) == "Done."
    assert [result.failed for result in loop.results] == [True, True, True, True, False]
    *failures, refused, echoed = (json.loads(result.text) for result in loop.results)
    assert [failure["error_type"] for failure in failures] == ["crashed", "invalid_arguments", "invalid_arguments"]
    assert (refused, echoed) == ({"error": "no such ticket"}, {"text": "雪", "times": 2})


def test_model_is_offered_the_schema_with_its_optional_arguments_optional(framework, runner):
    loop = framework(runner, [])
    loop.run()
    assert loop.offered["echo"] == ("The echo tool.", ECHO_SCHEMA)
    assert sorted(loop.offered) == ["anything", "crash", "echo", "files", "refuse", "wait"]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_arguments_named_like_a_frameworks_own_reach_the_tool(framework, runner, mode):
    arguments = dict.fromkeys(["self", "config", "run_manager", "callbacks", "ctx", "name", "arguments"], "mine")
    loop = framework(runner, [("anything", arguments)])
    loop.run() if mode == "sync" else asyncio.run(loop.arun())
    assert json.loads(loop.results[0].text) == arguments


@pytest.mark.parametrize("images", [True, False])
def test_files_reach_the_model_as_images_or_text_and_never_as_base64(framework, runner, images):
    loop = framework(runner, [("files", {})], images=images)
    loop.run()
    [result] = loop.results
    assert (result.images, result.failed) == ([PNG] if images else [], False)
    chart, *others = result.text.splitlines()
    assert "image/png" in chart and ("can't be shown" in chart) != images
    assert others == [
        "[a file, image.tiff (image/tiff, 4 bytes), which can't be shown here]",
        "[a file, tickets.csv (text/csv, 8 bytes):]",
        "id,title",
    ]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_code_calls_tools_and_its_figures_reach_the_model(framework, notebook, mode):
    draw = "import matplotlib.pyplot as plt\nfrom hermes_tools import echo\nplt.title(kept := echo('kept')['text']);"
    cells = [{"code": code} for code in (draw, "print(repr(kept)); plt.plot([1]); echo()")]
    loop = framework(notebook, [("search_tools", {"query": "echo"}), *(("execute_code", cell) for cell in cells)])

    assert (loop.run() if mode == "sync" else asyncio.run(loop.arun())) == "Done."

    searched, drawn, failed = loop.results
    assert sorted(loop.offered) == ["execute_code", "search_tools"] and "echo(text: str" in searched.text
    assert [image[:4] for image in drawn.images] == [PNG[:4]] and not drawn.failed and len(drawn.text) < 200
    assert failed.failed and "ToolError" in failed.text and "'kept'" in failed.text and len(failed.text) < 1500


def test_cancelling_the_agent_ends_the_running_tool(framework, runner, shared):
    file = shared.path / "out" / framework.__name__
    loop = framework(runner, [("wait", {"file": str(file)})])

    async def cancel():
        task = asyncio.create_task(loop.arun())
        pid = await asyncio.to_thread(eventually, lambda: file.exists() and file.read_text())
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return int(pid)

    pid = asyncio.run(cancel())
    eventually(lambda: not is_running(pid))


def test_importing_the_adapters_imports_no_framework(project):
    program = "import sys, hermes_runner.adapters; print({'langchain_core', 'pydantic_ai', 'agents'} & {*sys.modules})"
    assert project.start("-c", program, command=[sys.executable]).communicate(timeout=100) == ("set()\n", "")
