"""`hermes run PROMPT`, against a well-behaved model."""

import json
import re
import signal

import pytest

from agent import sample_tools
from agent.mock_model import after, calling, http, reply
from support import eventually, is_running


@pytest.mark.slow
def test_only_the_answer_reaches_standard_output(project, model):
    model.will(reply("Counting.", calling("word_count", '{"text": "the quick brown fox"}')), reply("Four."))
    done = project.hermes("run", "--toolset", "text_processing", "--isolate", *model.flags, "Count the words")
    assert (done.returncode, done.stdout) == (0, "Four.\n")
    assert model.requests[0]["messages"] == [{"role": "user", "content": "Count the words"}]
    assert model.results() == [{"words": 4}]
    assert re.fullmatch(
        r'Counting\.\n→ word_count \{"text": "the quick brown fox"\}\n✓ word_count ok in [\d.]+m?s\n', done.stderr
    )


@pytest.mark.slow
def test_only_the_chosen_toolsets_are_offered_and_run(project, model, ask):
    project.tool("other", toolset="elsewhere")
    model.will(reply(None, calling("other")), reply("Done."))
    ask()
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["echo"]
    assert model.results()[0]["error_type"] == "unknown_tool"


@pytest.mark.slow
def test_a_toolset_with_no_tools_still_converses(project, model):
    project.list()
    model.will(reply("Hello."))
    assert project.hermes("run", "-t", "test", *model.flags, "Hi").stdout == "Hello.\n"


@pytest.mark.slow
def test_odd_schemas_are_offered_as_objects(project, model, ask):
    sample_tools.add_odd_schemas(project)
    model.will(reply("Done."))
    assert ask().stdout == "Done.\n"
    assert {tool["function"]["name"] for tool in model.requests[0]["tools"]} == {"echo", *sample_tools.ODD_SCHEMAS}


@pytest.mark.slow
def test_calls_run_side_by_side_and_results_keep_their_order(project, model, ask):
    sample_tools.add_meeting(project)
    model.will(reply(None, calling("right", id="a"), calling("left", id="b")), reply("Done."))
    ask()
    assert model.results() == [{"name": "right", "met": True}, {"name": "left", "met": True}]


@pytest.mark.slow
def test_the_conversation_goes_on_after_a_segfault(project, model, ask):
    sample_tools.add_crash(project)
    model.will(reply(None, calling("crash")), reply(None, calling("echo")), reply("Recovered."))
    done = ask()
    assert (done.returncode, done.stdout) == (0, "Recovered.\n")
    assert [result.get("error_type") for result in model.results()] == ["crashed", None]
    assert re.search(r"✗ crash crashed in [\d.]+m?s: .*SIGSEGV", done.stderr)


@pytest.mark.slow
def test_handlers_get_hermes_agents_context(project, model, ask):
    project.write(
        "tools/context.py",
        """
        from tools.registry import registry
        registry.register("context", "test", {"name": "context"}, lambda args, **context: context)
        """,
    )
    project.list("context")
    model.will(reply(None, calling("context")), reply("Done."))
    ask(prompt="Why \udcff?")
    [context] = model.results()
    assert context["user_task"].startswith("Why ") and context["task_id"] and context["session_id"]


@pytest.mark.slow
def test_max_turns_bounds_the_requests_and_runs_nothing_unseen(project, model, ask):
    model.will(*[reply(None, calling("echo"))] * 5)
    done = ask("--max-turns", 3)
    assert (done.returncode, done.stdout, len(model.requests)) == (1, "", 3)
    assert "--max-turns 3" in done.stderr
    assert done.stderr.count("✓ echo") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "room"), [("", 100_000), ("max_result_size_chars=50", 50), ("max_result_size_chars=150_000", 150_000)]
)
def test_a_long_result_is_cut_and_says_so(project, model, ask, more, room):
    project.tool("long", "return '\"' + '汉' * (args['size'] - 2) + '\"'", more=more)
    model.will(*(reply(None, calling("long", {"size": size})) for size in (room, room + 1)), reply("Done."))
    done = ask()
    whole, cut = (message["content"] for message in model.sent("tool"))
    assert len(json.loads(whole)) == room - 2
    kept, note = cut.split("\n")
    assert len(kept) == room and "cut" in note and f"{room + 1:,}" in note
    assert done.stderr.count("is cut") == 1


@pytest.mark.slow
def test_an_image_is_described_rather_than_sent_as_base64(project, model, ask):
    sample_tools.add_picture(project)
    model.will(reply(None, calling("picture")), reply("Done."))
    ask()
    assert model.sent("tool")[0]["content"] == "A pixel.\n[an image (image/png), which can't be shown here]"


@pytest.mark.slow
def test_no_control_character_reaches_the_terminal(project, model, ask):
    project.tool("rude", "return {'error': '\\x1b[2J'}")
    busy = http(503, {"error": "\x1b[2J"})
    model.will(busy, reply("\x1b[2J", calling("rude", '{"a": "\x9b"}'), calling("\x1b[2J")), reply("\x1b[2J[red]"))
    done = ask()
    assert done.stdout == "\\x1b[2J[red]\n"
    assert "rude tool_error" in done.stderr and not re.search("[\x1b\x9b]", done.stderr)


@pytest.mark.slow
def test_ctrl_c_ends_the_running_tool_and_exits_130(project, model):
    sample_tools.add_sleeper(project)
    model.will(reply(None, calling("sleeper")))
    process = project.start("run", "-t", "test", *model.flags, "Go.")
    assert process.stderr.readline() == "→ sleeper {}\n"
    worker = sample_tools.busy_worker(project)
    process.send_signal(signal.SIGINT)
    out, errors = process.communicate(timeout=30)
    assert (process.returncode, out) == (130, "")
    assert re.fullmatch(r"\s*✗ sleeper cancelled in .*\s*", errors)
    eventually(lambda: not is_running(worker))


@pytest.mark.slow
def test_ctrl_c_ends_the_wait_for_the_model(project, model):
    model.will(after(model.closing.wait, reply("Too late.")))
    process = project.start("run", "-t", "text_processing", *model.flags, "Go.")
    eventually(lambda: model.requests)
    process.send_signal(signal.SIGINT)
    assert [text.strip() for text in process.communicate(timeout=30)] == ["", ""]
    assert process.returncode == 130


@pytest.mark.slow
def test_piped_lines_are_one_conversation_until_it_starts_over(model, ask):
    model.will(reply("One."), reply("Two."), reply("Three."))
    done = ask(prompt=None, input=b"first\n\nsecond \xff\n/new\nthird\nexit\nfourth\n")
    assert (done.returncode, done.stdout) == (0, b"One.\nTwo.\nThree.\n")
    histories = [[message["content"] for message in request["messages"]] for request in model.requests]
    assert histories == [["first"], ["first", "One.", "second \ufffd"], ["third"]]


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_piped_prompts_are_read_however_they_were_saved(model, ask, encoding):
    model.will(reply("One."), reply("Two."))
    ask(prompt=None, input="café\r\n日本語".encode(encoding))
    assert [message["content"] for message in model.requests[-1]["messages"]] == ["café", "One.", "日本語"]


@pytest.mark.slow
def test_piped_lines_stop_at_the_first_failure(model, ask):
    model.will(http(400, {"error": "no"}), reply("Two."))
    done = ask(prompt=None, input="first\nsecond\n")
    assert (done.returncode, len(model.requests)) == (1, 1)


@pytest.mark.slow
def test_each_turn_offers_the_current_tools(project, model):
    project.tool("old")

    def add_a_tool():
        project.tool("new")
        next(line for line in process.stderr if "Reloaded" in line and "toolsets.py" in line)

    model.will(after(add_a_tool, reply(None, calling("old"))), reply("Done."))
    process = project.start("run", "-t", "test", "--reload", *model.flags, "Go.")
    assert process.stdout.read() == "Done.\n"
    offered = [[tool["function"]["name"] for tool in request["tools"]] for request in model.requests]
    assert offered == [["old"], ["new", "old"]]


@pytest.mark.slow
def test_without_isolation_a_tools_prints_stay_out_of_the_answer(project, model, ask):
    project.tool("chatty", "print('noise'); return {}")
    model.will(reply(None, calling("chatty")), reply("Done."))
    done = ask("--no-isolate")
    assert done.stdout == "Done.\n" and "noise" in done.stderr
