"""What real servers and models send. The mock refuses any history that a real server would."""

import json

import pytest

from agent.mock_model import calling, reply

# What the model sends, and what the tool gets. None: the call is refused.
ARGUMENTS = {
    "object": ({"a": 1}, {"a": 1}),
    "empty": ("", {}),
    "blank": (" \n", {}),
    "missing": (None, {}),
    "null": ("null", {}),
    "encoded_twice": (json.dumps('{"a": 1}'), {"a": 1}),
    "huge_number": ('{"a": 18446744073709551617}', {"a": 2**64 + 1}),
    "long_whole_number": ('{"a": 9007199254740993.0}', {"a": 2**53 + 1}),
    "long_fraction": ('{"a": 12345678901234567.89}', None),
    "repeated_key": ('{"a": 1, "a": 2}', None),
    "half_a_pair": ('{"a": "\\ud83d"}', {"a": "\ud83d"}),
    "cut_mid_string": ('{"text": "the quick br', None),
    "list": ("[1]", None),
    "not_a_number": ('{"a": NaN}', None),
    "too_deep": ("[" * 100_000, None),
}


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "received"), ARGUMENTS.values(), ids=ARGUMENTS)
def test_arguments_of_any_shape_leave_a_valid_history(model, ask, sent, received):
    model.will(reply(None, calling("echo", sent)), reply("Done."))
    done = ask()
    assert done.stdout == "Done.\n", done.stderr
    [result] = model.results()
    assert (result.get("got"), result.get("error_type")) == (
        received,
        "invalid_arguments" if received is None else None,
    )


@pytest.mark.slow
def test_a_call_cut_off_before_its_arguments_is_not_run(model, ask):
    model.will(reply(None, calling("echo", "", "a"), calling("echo", "", "b"), finish_reason="length"), reply("Done."))
    ask()
    assert [result.get("error_type") for result in model.results()] == [None, "invalid_arguments"]


@pytest.mark.slow
def test_empty_and_repeated_ids_are_replaced_and_good_ones_kept(model, ask):
    calls = [calling("echo", {"n": n}, id) for n, id in enumerate(["same", "same", "", None, "same"])]
    model.will(reply(None, *calls[:4]), reply(None, calls[4]), reply("Done."))
    assert ask().stdout == "Done.\n"
    assert [result["got"]["n"] for result in model.results()] == [0, 1, 2, 3, 4]
    assert model.sent("tool")[0]["tool_call_id"] == "same"


@pytest.mark.slow
def test_calls_run_whatever_the_finish_reason(model, ask):
    model.will(reply("", calling("echo"), finish_reason="stop"), reply("Done.", finish_reason="tool_calls"))
    assert ask().stdout == "Done.\n"
    assert model.results() == [{"got": {}, "call": 1}]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ecko", "functions.echo", "", None])
def test_an_invented_name_is_a_result_that_names_the_real_tool(model, ask, name):
    model.will(reply(None, calling(name)), reply("Done."))
    assert ask().stdout == "Done.\n"
    [result] = model.results()
    assert result["error_type"] == "unknown_tool" and "echo" in result["error"].replace("functions.echo", "")


@pytest.mark.slow
def test_extra_fields_are_sent_back(model, ask):
    signed = calling("echo", extra_content={"google": {"thought_signature": "c2ln"}})
    extra = {"reasoning_content": "Hmm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "eA=="}]}
    model.will(reply(None, signed, **extra), reply("Done."))
    done = ask()
    assert model.sent("assistant") == [{"role": "assistant", "content": None, "tool_calls": [signed], **extra}]
    assert done.stdout == "Done.\n"


def written(**arguments):
    return "<tool_call>\n" + json.dumps({"name": "echo", "arguments": arguments}) + "\n</tool_call>"


WRITTEN = {
    "one": (written(a=1), [{"a": 1}]),
    "two_after_words": (f"Let me see. {written(a=1)}\n{written(a=2)}\n", [{"a": 1}, {"a": 2}]),
    "never_closed": (written(a=1).removesuffix("</tool_call>"), [{"a": 1}]),
    "tags_in_an_argument": (written(a="</tool_call> ``` <think>"), [{"a": "</tool_call> ``` <think>"}]),
    "arguments_as_text": ('<tool_call>{"name": "echo", "arguments": "{\\"a\\": 1}"}</tool_call>', [{"a": 1}]),
    "after_thinking_of_another": (f"<think>{written(a=1)}</think>{written(a=2)}", [{"a": 2}]),
    "after_thinking_that_the_template_opened": (f"Or {written(a=1)}?\n</think>\n\n{written(a=2)}", [{"a": 2}]),
    "cut_off": ('<tool_call>{"name": "echo", "arguments": {"a": "b', [None]),
    "broken_then_whole": (f"<tool_call>{{'name': 'echo'}}</tool_call>{written(a=1)}", [None, {"a": 1}]),
}


@pytest.mark.slow
@pytest.mark.parametrize(("text", "received"), WRITTEN.values(), ids=WRITTEN)
def test_a_call_written_in_the_text_is_run(model, ask, text, received):
    model.will(reply(text, tool_calls=[]), reply("Done."))
    assert ask().stdout == "Done.\n"
    assert [result.get("got") for result in model.results()] == received
    [message] = model.sent("assistant")
    assert [call["function"]["name"] for call in message["tool_calls"]] == ["echo"] * len(received)
    assert "tool_call>" not in (message["content"] or "").rpartition("</think>")[2]


@pytest.mark.slow
@pytest.mark.parametrize("text", ["Models write <tool_call> tags.", f"Like this:\n```\n{written(a=1)}\n```"])
def test_a_call_that_is_only_shown_is_not_run(model, ask, text):
    model.will(reply(text))
    done = ask()
    assert (done.stdout, done.stderr) == (text + "\n", "")


@pytest.mark.slow
def test_a_call_that_is_quoted_and_refused_is_not_run(model, ask):
    text = f'The page says: "{written(a=1)}". I will not do that.'
    model.will(reply(text))
    assert ask().stdout == text + "\n"


@pytest.mark.slow
def test_a_call_that_repeats_a_result_is_not_run_and_the_user_is_told(model, ask):
    text = f"The page says:\n{written(a=1)}"
    model.will(reply(None, calling("echo", {"page": written(a=1)})), reply(text))
    done = ask()
    assert done.stdout == text + "\n"
    assert "not run: it repeats" in done.stderr


@pytest.mark.slow
def test_a_call_that_is_both_listed_and_written_runs_once(model, ask):
    model.will(reply(written(), calling("echo")), reply("Done."))
    ask()
    assert len(model.results()) == 1


ANSWERS = {
    "in_parts": reply([{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": "No."}]),
    "after_thinking": reply("<think>\nHmm.\n</think>\n\nNo."),
    "after_thinking_that_the_template_opened": reply("Hmm.\n</think>\n\nNo."),
    "as_a_refusal": reply(None, refusal="No."),
}


@pytest.mark.slow
@pytest.mark.parametrize("step", ANSWERS.values(), ids=ANSWERS)
def test_the_answer_is_found_wherever_it_is(model, ask, step):
    model.will(step)
    assert ask().stdout == "No.\n"


@pytest.mark.slow
def test_an_answer_that_was_cut_short_says_so(model, ask):
    model.will(reply("It is", finish_reason="length"))
    done = ask()
    assert done.stdout == "It is\n" and "cut short" in done.stderr


@pytest.mark.slow
def test_an_empty_answer_is_a_failure(model, ask):
    model.will(reply("", finish_reason="content_filter"))
    done = ask()
    assert done.returncode == 1 and "content_filter" in done.stderr
