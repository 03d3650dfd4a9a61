"""What may pass is tried again, never by running a tool again. The rest exits 1 with the server's own reason."""

import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from agent.mock_model import after, calling, hang_up, http, reply
from hermes_runner.agent import endpoint
from hermes_runner.agent.client import ModelClient, ModelError
from hermes_runner.config import reader

PASSING = {
    "429": http(429, {"error": {"message": "slow down"}}),
    "500": http(500, {"error": {"message": "oops"}}),
    "502_from_a_proxy": http(502, "<html>Bad Gateway</html>"),
    "503_with_a_useless_retry_after": http(503, "", {"Retry-After": "nan"}),
    "200_holding_a_502": http(200, {"error": {"code": 502, "message": "provider is down"}}),
    "200_with_a_failed_choice": http(200, {"choices": [{"error": {"code": 502}, "message": {"content": "Half"}}]}),
    "429_with_a_useless_retry_delay": http(429, {"error": {"details": [None, {"retryDelay": "soon"}]}}),
    "dropped_at_once": hang_up,
    "dropped_part_way": http(200, '{"choi', {"Content-Length": 1000}),
}


@pytest.mark.slow
@pytest.mark.parametrize("failure", PASSING.values(), ids=PASSING)
def test_a_passing_failure_repeats_the_request_and_not_the_tool(model, ask, failure):
    model.will(reply(None, calling("echo")), failure, reply(None, calling("echo")), reply("Done."))
    done = ask()
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert model.requests[1] == model.requests[2]
    assert [result["call"] for result in model.results()] == [1, 2]
    assert "try 2 of 5" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_obeyed(model, ask, status):
    model.will(http(status, "busy", {"Retry-After": "2"}), reply("Done."))
    assert ask().stdout == "Done.\n"
    assert model.times[1] - model.times[0] >= 2


def gemini_quota(delay):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": []},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    ]
    return {"error": {"code": 429, "message": "Quota exceeded", "status": "RESOURCE_EXHAUSTED", "details": details}}


@pytest.mark.slow
def test_a_retry_delay_in_the_body_is_obeyed(model, ask):
    model.will(http(429, [gemini_quota("1.5s")]), reply("Done."))
    assert ask().stdout == "Done.\n"
    assert model.times[1] - model.times[0] >= 1.5


@pytest.mark.slow
def test_a_retry_after_too_far_off_is_reported_rather_than_waited_for(model, ask):
    model.will(http(429, "busy", {"Retry-After": formatdate(time.time() + 4000, usegmt=True)}))
    done = ask()
    assert (done.returncode, len(model.requests)) == (1, 1)
    assert "a wait of 39" in done.stderr or "a wait of 4000s" in done.stderr


@pytest.mark.slow
def test_tries_run_out(model, ask):
    model.will(*[http(503, {"error": {"message": "Loading model"}})] * 9)
    done = ask()
    assert (done.returncode, len(model.requests)) == (1, 5)
    assert f"error: {model.url} answered HTTP 503: Loading model" in done.stderr


# The status, the body, and what is shown.
LASTING = {
    "200_with_an_error": (200, {"error": {"message": "No credit left"}}, "No credit left"),
    "200_with_no_choices": (200, {"choices": []}, '{"choices": []}'),
    "200_from_a_web_server": (200, "<html>It works</html>", "It works"),
    "full_context": (400, {"message": "maximum context length is 4096 tokens"}, "length is 4096 tokens"),
    "full_context_as_500": (500, {"error": {"message": "Context size has been exceeded."}}, "context is full"),
    "full_context_at_gemini": (
        400,
        [
            {
                "error": {
                    "message": "The input token count (134123) exceeds the maximum number of tokens allowed (131072)."
                }
            }
        ],
        "context is full",
    ),
    "long_retry_delay": (429, gemini_quota("4000s"), "a wait of 4000s"),
    "no_quota": (429, {"error": {"message": "Pay up", "code": "insufficient_quota"}}, "Pay up"),
    "no_key": (401, {"detail": "Who are you?"}, "Set OPENAI_API_KEY"),
    "wrong_path": (404, "404 page not found", "ends in /v1"),
    "error_in_a_list": (400, [{"error": {"message": "Bad signature"}}], "400: Bad signature"),
    "flood": (400, "no " * 100_000, "no no no"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("status", "body", "shown"), LASTING.values(), ids=LASTING)
def test_a_lasting_failure_exits_1_with_the_servers_reason(model, ask, status, body, shown):
    model.will(http(status, body), reply("Never asked for."))
    done = ask()
    assert (done.returncode, done.stdout, len(model.requests)) == (1, "", 1)
    assert shown in done.stderr and "Traceback" not in done.stderr and len(done.stderr) < 1500


@pytest.mark.slow
def test_a_redirect_is_reported_and_not_followed(model, ask):
    model.will(http(307, "", {"Location": f"{model.url}/elsewhere"}))
    assert f"redirects to {model.url}/elsewhere" in ask().stderr
    assert len(model.requests) == 1


@pytest.mark.slow
def test_a_server_that_is_not_running_fails_at_once(ask):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        done = ask("--base-url", f"http://127.0.0.1:{reserved.getsockname()[1]}/v1")
    assert done.returncode == 1 and "server is running" in done.stderr and "try 2" not in done.stderr


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_a_minutes_silence_is_waited_out(model, ask):
    model.will(after(lambda: model.closing.wait(62), reply("At last.")))
    assert ask(timeout=200).stdout == "At last.\n"
    assert len(model.requests) == 1


def test_silence_does_not_last_for_ever(project, model):
    model.will(after(model.closing.wait, reply("Too late.")))

    async def complete():
        client = ModelClient(endpoint.find(reader.load(project.path), "mock", model.url), pytest.fail, patience=0.5)
        try:
            await client.complete([{"role": "user", "content": "Go."}], [])
        finally:
            await client.close()

    with pytest.raises(ModelError, match=r"gave no reply: the wait ended after 0\.5s"):
        asyncio.run(complete())
