"""Approval through each framework's own pause. Its state is serialised, and resumed on a new runner."""

import asyncio
import base64
import json
import pickle

import pytest

from hermes_runner import adapters
from support import eventually

pytest.importorskip("agents", reason="the frameworks are not installed; .ci/checks/frameworks installs them")

import agents
import pydantic_ai as ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic_ai.models.function import FunctionModel

SHEET = b"PK\x03\x04\xff\x00 cells"
FILES = [{"name": "a.xlsx", "mime_type": "application/zip", "base64": base64.b64encode(SHEET).decode()}]
GUARDED = '[sandbox.delete]\nwrite = ["out"]\nenv = ["TOKEN"]\nfrom_session = ["TOKEN"]\n[tool.delete]\napprove = true'
THREAD = {"configurable": {"thread_id": "1"}}


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


class LangGraph:
    """In each of these, `start` gives what the pauses show, and only `stored` lasts until `resume`."""

    stored = None

    def start(self, session, arguments):
        turn = AIMessage("", tool_calls=[{"id": "call_1", "name": "delete", "args": arguments}])
        return self.run(session, {"messages": "Go."}, turn)

    def resume(self, session, answer):
        return self.run(session, Command(resume=answer))

    def run(self, session, given, *turns):
        saver = InMemorySaver()
        stores = (saver.writes, saver.blobs, saver.storage["1"])
        for store, saved in zip(stores, pickle.loads(self.stored) if self.stored else (), strict=False):
            store.update(saved)
        graph = self.graph(adapters.langchain_tools(session), turns, saver)
        shown = [each.value.get("arguments") for each in self.invoke(graph, given).get("__interrupt__", ())]
        self.stored = pickle.dumps([dict(store) for store in stores])
        results = [each for each in graph.get_state(THREAD).values["messages"] if each.type == "tool"]
        self.told, self.files = [each.text for each in results], [each.artifact for each in results]
        return shown

    def graph(self, tools, turns, saver):
        return create_agent(Model(messages=iter([*turns, "Done."])), tools, checkpointer=saver)

    def invoke(self, graph, given):
        return graph.invoke(given, THREAD)


class AsyncSubgraph(LangGraph):
    def graph(self, tools, turns, saver):
        inner = super().graph(tools, turns, None)
        return StateGraph(MessagesState).add_node("inner", inner).set_entry_point("inner").compile(saver)

    def invoke(self, graph, given):
        return asyncio.run(graph.ainvoke(given, THREAD))


class PydanticAI:
    def start(self, session, arguments):
        return self.run(session, [ai.ToolCallPart("delete", arguments, "call_1")], user_prompt="Go.")

    def resume(self, session, answer):
        history = ai.ModelMessagesTypeAdapter.validate_json(self.stored)
        results = ai.DeferredToolResults(approvals={"call_1": answer})
        return self.run(session, [], message_history=history, deferred_tool_results=results)

    def run(self, session, turns, **given):
        parts = iter([*turns, ai.TextPart("Done.")])
        model = FunctionModel(lambda *_: ai.ModelResponse([next(parts)]))
        agent = ai.Agent(model, tools=adapters.pydantic_ai_tools(session), output_type=[str, ai.DeferredToolRequests])
        run = asyncio.run(agent.run(**given))
        self.stored = run.all_messages_json()
        messages = ai.ModelMessagesTypeAdapter.validate_json(self.stored)
        results = [part for message in messages for part in message.parts if part.part_kind == "tool-return"]
        self.told, self.files = [each.model_response_str() for each in results], [each.metadata for each in results]
        return [] if run.output == "Done." else [each["arguments"] for each in run.output.metadata.values()]


class OpenAIAgents:
    def start(self, session, arguments):
        return asyncio.run(self.run(self.agent(session, [function_call("delete", arguments, call_id="call_1")]), "Go."))

    def resume(self, session, answer):
        agent = self.agent(session)
        state = asyncio.run(agents.RunState.from_string(agent, self.stored))
        (state.approve if answer else state.reject)(*state.get_interruptions())
        return asyncio.run(self.run(agent, state))

    def agent(self, session, *turns):
        model = ScriptedModel([*turns, [assistant_message("Done.")]])
        return agents.Agent("Tester", model=model, tools=adapters.openai_agents_tools(session))

    async def run(self, agent, given):
        run = await agents.Runner.run(agent, given, run_config=agents.RunConfig(tracing_disabled=True))
        self.stored = run.to_state().to_string()
        results = [each for each in json.loads(self.stored)["generated_items"] if "output" in each["raw_item"]]
        self.told = [each["raw_item"]["output"] for each in results]
        self.files = [each.get("custom_data", {}).get("files") for each in results]
        return [json.loads(each.arguments) for each in run.interruptions]


@pytest.fixture(params=[LangGraph, AsyncSubgraph, PydanticAI, OpenAIAgents])
def app(request):
    return request.param()


class Host:
    def __init__(self, project):
        self.project, self.records, self.runner = project, [], None
        self.ran = project.write("out/ran", "")
        body = f"""
            with open({str(self.ran)!r}, "a") as file:
                file.write(f"{{args['row']}} {{os.environ['TOKEN']}};")
            return File({SHEET!r}, name="a.xlsx", mime_type="application/zip")
            """
        schema = {"type": "object", "properties": {"row": {"type": "integer", "minimum": 1}}}
        project.tool("delete", body, top="import os\nfrom hermes_runner import File", parameters=schema)

    def restart(self, config=GUARDED, session="ann", token="old-token", workspace=None, **options):
        self.log()
        self.project.configure(config)
        self.runner = self.project.runner(on_event=self.records.append, **options)
        return self.runner.session(session, {"TOKEN": token}, workspace=workspace)

    def log(self):
        if self.runner:
            self.runner.close()
        calls = [each for each in self.records if each["event"] == "call"]
        return [(each["outcome"], each.get("approval"), each.get("tool_call_id")) for each in calls]


@pytest.fixture
def host(project):
    return Host(project)


def test_yes_runs_once_with_a_refreshed_token_and_the_file_reaches_only_the_application(app, host):
    assert app.start(host.restart(), {"row": 7, "approved": True}) == [{"row": 7, "approved": True}]
    assert host.ran.read_text() == ""

    assert app.resume(host.restart(token="new-token"), True) == []

    assert host.ran.read_text() == "7 new-token;"
    assert host.log() == [("paused", "deferred", "call_1"), ("ok", "approved", "call_1")]
    assert app.files == [FILES]
    assert app.told == [f"[a file, a.xlsx (application/zip, {len(SHEET)} bytes), which can't be shown here]"]


def test_pause_that_is_resumed_twice_runs_once_and_says_why(app, host):
    app.start(host.restart(), {"row": 7})
    paused = app.stored
    app.resume(host.restart(), True)
    app.stored = paused

    assert app.resume(host.restart(), True) == []

    assert (host.ran.read_text(), "already used by an earlier resume" in app.told[0]) == ("7 old-token;", True)
    assert host.log()[-1] == ("not_approved", "used", "call_1")

    app.stored = None
    app.start(host.restart(), {"row": 7})
    app.resume(host.restart(), True)
    assert host.ran.read_text() == "7 old-token;" * 2


def test_standing_yes_runs_each_later_call(host):
    app = OpenAIAgents()
    app.start(host.restart(), {"row": 7})
    agent = app.agent(host.restart(), *([function_call("delete", {"row": n}, call_id=f"call_{n}")] for n in (8, 9)))
    state = asyncio.run(agents.RunState.from_string(agent, app.stored))
    state.approve(*state.get_interruptions(), always_approve=True)

    assert asyncio.run(app.run(agent, state)) == []
    assert host.ran.read_text() == "7 old-token;8 old-token;9 old-token;"


@pytest.mark.parametrize(("is_async", "by_id", "retries"), [(False, False, 1), (True, False, 1), (False, True, 0)])
def test_node_that_is_run_again_for_its_own_questions_or_a_retry_gets_the_first_result(host, is_async, by_id, retries):
    troubles = [ConnectionError()] * retries

    class Asking(LangGraph):
        def graph(self, tools, turns, saver):
            call = {"type": "tool_call", "id": "call_1", "name": "delete", "args": {"row": 7}}

            def finish(before, result):
                if troubles:
                    raise troubles.pop()
                assert [before, interrupt({}), interrupt({})] == ["a", "b", "c"]
                return {"messages": [result]}

            async def on_loop(state):
                return finish(interrupt({}), await tools[0].ainvoke(call))

            node = on_loop if is_async else lambda state: finish(interrupt({}), tools[0].invoke(call))
            retry = RetryPolicy(initial_interval=0, jitter=False)
            graph = StateGraph(MessagesState).add_node("node", node, retry_policy=retry)
            return graph.set_entry_point("node").compile(saver)

        def invoke(self, graph, given):
            if by_id and isinstance(given, Command):
                given = Command(resume={graph.get_state(THREAD).interrupts[0].id: given.resume})
            return asyncio.run(graph.ainvoke(given, THREAD)) if is_async else graph.invoke(given, THREAD)

    app = Asking()
    app.run(host.restart(), {"messages": []})

    assert [app.resume(host.restart(), each) for each in ("a", True, "b", "c")] == [[{"row": 7}], [None], [None], []]
    assert (host.ran.read_text(), app.files) == ("7 old-token;", [FILES])


@pytest.mark.parametrize("change", ["session", "grants", "workspace", "approver"])
def test_yes_is_for_that_session_and_those_grants(app, host, change, tmp_path_factory):
    config = GUARDED.replace("write", "workspace = true\nwrite")
    app.start(host.restart(config), {"row": 7})
    changed = {
        "session": {"session": "bob"},
        "grants": {"config": config.replace("write", "subprocess = true\nwrite")},
        "workspace": {"workspace": tmp_path_factory.mktemp("other")},
        "approver": {"approve": lambda *_: False},
    }[change]

    app.resume(host.restart(**{"config": config, **changed}), True)

    assert ("not_approved" in app.told[0], host.ran.read_text()) == (True, "")


def test_no_holds_even_if_the_tool_no_longer_needs_approval(app, host):
    app.start(host.restart(), {"row": 7})
    app.resume(host.restart(GUARDED.replace("approve = true", "approve = false")), False)
    assert (len(app.told), host.ran.read_text()) == (1, "")


def test_invalid_arguments_give_their_error_with_no_pause(app, host):
    assert app.start(host.restart(), {"row": 0}) == []
    assert "invalid_arguments" in app.told[0]


def test_unavailable_tool_gives_its_error_with_no_pause(app, host):
    top = f"import os\nfrom tools.registry import no_cache_check_fn\nFLAG = {str(host.ran)!r}"
    host.project.tool("delete", top=top, more="check_fn=no_cache_check_fn(lambda: not os.path.getsize(FLAG))")
    session = host.restart()
    offered = session.definitions()
    session.definitions = lambda: offered
    host.ran.write_text("Gone.")
    assert app.start(session, {}) == []
    assert "unavailable" in app.told[0]


def test_runners_approver_is_asked_with_no_pause(app, host):
    assert app.start(host.restart(approve=lambda *_: True), {"row": 7}) == []
    assert host.ran.read_text() == "7 old-token;"


@pytest.mark.parametrize("app", [LangGraph, PydanticAI], indirect=True)
def test_pause_shows_repaired_arguments(app, host):
    assert app.start(host.restart(), {"row": "7"}) == [{"row": 7}]


@pytest.mark.parametrize("answer", ["no", 1, False])
def test_only_true_resumes_a_graph_with_a_yes(host, answer):
    app = LangGraph()
    app.start(host.restart(), {"row": 7})
    app.resume(host.restart(), answer)
    assert (json.loads(app.told[0])["error_type"], host.ran.read_text()) == ("not_approved", "")


def test_one_yes_in_a_node_with_two_calls_runs_only_the_one_that_was_shown(host):
    class OneNode(LangGraph):
        def graph(self, tools, turns, saver):
            return StateGraph(MessagesState).add_node("tools", ToolNode(tools)).set_entry_point("tools").compile(saver)

    app, calls = OneNode(), [{"id": f"call_{row}", "name": "delete", "args": {"row": row}} for row in (1, 2)]
    shown = app.run(host.restart(), {"messages": [AIMessage("", tool_calls=calls)]})

    assert app.resume(host.restart(), True) == []
    assert host.ran.read_text() == f"{shown[0]['row']} old-token;"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_call_beside_a_paused_one_in_the_same_node_runs_once(host, is_async, durability):
    class OneNode(LangGraph):
        def graph(self, tools, turns, saver):
            return StateGraph(MessagesState).add_node("tools", ToolNode(tools)).set_entry_point("tools").compile(saver)

        def invoke(self, graph, given):
            if is_async:
                return asyncio.run(graph.ainvoke(given, THREAD, durability=durability))
            return graph.invoke(given, THREAD, durability=durability)

    body = """
        time.sleep(0.3)
        with open(os.path.expanduser("~/sent"), "a") as file:
            return [file.tell(), file.write("x")]
        """
    host.project.tool("mail", body, top="import os, time")
    app, calls = OneNode(), [{"id": name, "name": name, "args": {"row": 7}} for name in ("mail", "delete")]
    app.run(host.restart(), {"messages": [AIMessage("", tool_calls=calls)]})

    assert app.resume(host.restart(), True) == []
    assert (json.loads(app.told[0]), host.ran.read_text()) == ([0, 1], "7 old-token;")


def test_files_of_a_failed_call_reach_the_application(app, host):
    body = f"return {{'error': 'Half done.', 'f': File({SHEET!r}, name='a.xlsx', mime_type='application/zip')}}"
    host.project.tool("delete", body, top="from hermes_runner import File")
    app.start(host.restart(approve=lambda *_: True), {})
    assert app.files == [FILES] and "Half done." in app.told[0]


def test_long_number_arrives_exactly_or_is_refused(app, host):
    written, session = '{"row": 9007199254740993.0}', host.restart(approve=lambda *_: True)
    if isinstance(app, LangGraph):  # LangChain parses the text before any tool is called.
        app.start(session, json.loads(written))
        assert "rounded" in app.told[0] and host.ran.read_text() == ""
    else:
        app.start(session, written)
        assert host.ran.read_text() == "9007199254740993 old-token;"


def test_yes_runs_a_call_that_has_no_id_and_whose_arguments_were_repaired(host):
    class ByHand(LangGraph):
        def graph(self, tools, turns, saver):
            graph = StateGraph(MessagesState).add_node("node", lambda _: {"messages": [tools[0].invoke({"row": "7"})]})
            return graph.set_entry_point("node").compile(saver)

    app = ByHand()

    assert (app.run(host.restart(), {"messages": []}), app.resume(host.restart(), True)) == ([{"row": 7}], [])
    assert host.ran.read_text() == "7 old-token;"


def test_without_a_checkpointer_the_error_says_what_to_do(host):
    [tool] = adapters.langchain_tools(host.restart())
    assert "checkpointer" in json.loads(tool.invoke({"row": 7}))["hint"]


def test_tool_that_a_reload_guards_does_not_run_from_an_older_list(app, host, monkeypatch):
    session = host.restart(GUARDED.replace("approve = true", "approve = false"), reload=True)
    for name in adapters.__all__:
        tools = getattr(adapters, name)(session)
        monkeypatch.setattr(adapters, name, lambda _, tools=tools: tools)
    host.project.configure(GUARDED)
    eventually(lambda: session.would_pause("delete"))

    assert app.start(session, {"row": 7}) == [{"row": 7}] or "not_approved" in app.told[0]
    assert host.ran.read_text() == ""
