"""A request with very many values is parsed outside the server, and gets the answer that any other would."""

import asyncio
import json

import httpx
import psutil
import pytest

from hermes_runner.mcp.large_requests import has_many_values
from mcp_server.clients import BEARER, STATELESS, connect, parsed, start_http
from mcp_server.test_http import opening

MANY = [0] * 60_000


def post(url, arguments, more_headers=None):
    """Calls `echo` with arguments that are given as text."""
    body, headers = opening(STATELESS)
    body["params"]["arguments"] = "ARGUMENTS"
    headers |= {**BEARER, "Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    content = json.dumps(body).replace('"ARGUMENTS"', arguments)
    return httpx.post(url, content=content, headers=headers | (more_headers or {}), trust_env=False, timeout=60)


def test_arguments_arrive_whole_and_stay_with_their_own_call(project, revision):
    project.tool("echo", "return args")
    calls = [{"values": MANY, "odd": ["é\n😀", 2**70, 0.1, None, {}]}, {}, {"text": "a," * 60_000}, {"small": 1}]

    async def echoed():
        async with connect(project, "http", revision) as client:
            return [parsed(await client.call_tool("echo", arguments)) for arguments in calls]

    assert asyncio.run(echoed()) == calls


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells another process's peak memory")
def test_the_server_never_holds_the_values(project):
    project.tool("echo", "return {'count': len(args['values'])}")
    process, url = start_http(project)

    def peak_megabytes():
        with open(f"/proc/{process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

    post(url, '{"values": []}')
    before = peak_megabytes()
    assert "1000000" in post(url, json.dumps({"values": [{}] * 1_000_000})).text
    assert peak_megabytes() - before < 45  # as objects they take 70


def test_the_input_limit_counts_values_and_not_their_spelling(project):
    project.tool("echo", "return {'served': True}")
    project.configure('[sandbox.echo]\ninput = "200KB"')
    _, url = start_http(project)
    assert "served" in post(url, json.dumps({"values": MANY, "text": "é" * 30_000}, indent=2)).text
    assert "served" in post(url, json.dumps({"text": ",\n" * 90_000})).text
    assert "input limit" in post(url, json.dumps({"values": MANY * 2})).text


def test_a_bad_request_gets_the_same_answer_at_any_size(project):
    project.tool("echo")
    _, url = start_http(project)
    for arguments in ('{"values": %s,}', '{"values": %s, "n": NaN}', '{"values": %s, "text": "\\ud800"}', "%s"):
        small, large = post(url, arguments % [0]), post(url, arguments % MANY)
        assert "error" in small.text
        assert (large.status_code, large.text) == (small.status_code, small.text)


def test_headers_that_repeat_arguments_are_checked_at_any_size(project):
    parameters = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    project.tool("echo", "return {'served': True}", parameters=parameters)
    _, url = start_http(project)
    for values in ([0], MANY):
        arguments = json.dumps({"region": "north", "values": values})
        assert "served" in post(url, arguments, {"Mcp-Param-Region": "north"}).text
        assert post(url, arguments, {"Mcp-Param-Region": "south"}).status_code == 400
        assert post(url, arguments).status_code == 400


@pytest.mark.parametrize("text", ["a, ", '",[{', "\\", '\\",'])
def test_what_is_in_a_string_is_not_counted_as_values(text):
    for shift in range(5):  # so that an escape lies across the end of a chunk
        long = " " * shift + text * 200_000
        assert not asyncio.run(has_many_values(json.dumps([long, long]).encode()))
        assert asyncio.run(has_many_values(json.dumps([long, MANY]).encode()))
