"""A request is held to the same bounds on both transports, and its arguments reach the tool as they were written."""

import asyncio
import json
import random

import httpx
import psutil
import pytest
from msgspec import Raw

from hermes_runner.mcp.messages import MAX_DEPTH, MAX_VALUES, Reader, RefusedMessageError
from mcp_clients import BEARER, STATELESS, Wire, connect, each_client, opening, parsed, start_http

MANY = [0] * 60_000


def post(url, arguments, more_headers=None):
    """Calls `echo` with arguments that are given as text."""
    body, headers = opening(STATELESS)
    body["params"]["arguments"] = "ARGUMENTS"
    headers |= {**BEARER, "Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    content = json.dumps(body).replace('"ARGUMENTS"', arguments)
    return httpx.post(url, content=content, headers=headers | (more_headers or {}), trust_env=False, timeout=60)


@pytest.mark.slow
@each_client
def test_arguments_arrive_whole_and_stay_with_their_own_call(project, transport, revision):
    project.tool("echo", "return args")
    calls = [{"values": MANY, "odd": ["é\n😀", 2**70, 0.1, None, {}]}, {}, {"text": "a," * 60_000}, {"small": 1}]

    async def echoed():
        async with connect(project, transport, revision) as client:
            return [parsed(await client.call_tool("echo", arguments)) for arguments in calls]

    assert asyncio.run(echoed()) == calls


class Client:
    """Sends `tools/call` with parts that are given as text, and its id last, as the TypeScript SDK does."""

    def __init__(self, project, transport):
        self._wire = Wire(project) if transport == "stdio" else None
        self.process, self._url = (self._wire.process, None) if self._wire else start_http(project)

    def call(self, arguments="{}", meta="0", is_cut=False):
        body, headers = opening(STATELESS)
        params = {"name": "echo", "arguments": "ARGUMENTS", "_meta": {"more": "META"}}
        params["_meta"] |= {} if self._wire else body["params"]["_meta"]
        members = [("method", "tools/call"), ("params", params), ("jsonrpc", "2.0"), ("id", 7)]
        text = json.dumps(dict(sorted(members) if is_cut else members))
        text = text.replace('"ARGUMENTS"', arguments).replace('"META"', meta)
        text = text[:-9] if is_cut else text
        if self._wire:
            self._wire.send(text)
            return self._wire.receive()
        headers |= {**BEARER, "Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
        return httpx.post(self._url, content=text, headers=headers, trust_env=False, timeout=60).json()

    def peak_megabytes(self):
        with open(f"/proc/{self.process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


@pytest.mark.slow
def test_numbers_keep_their_digits(project, transport):
    source = """
        from decimal import Decimal
        from hermes_runner import tool

        @tool(toolset="test")
        def echo(amount: Decimal, count: int, text: str = "") -> str:
            "Says what it was given."
            return f"{amount} {count}"
    """
    project.tool("echo")
    project.write("tools/echo.py", source)
    project.configure('[sandbox.echo]\ninput = "1KB"')
    client = Client(project, transport)
    for text in ("", "\\u00e9" * 300):  # the second fits only when it is spelt again
        answer = client.call(f'{{"amount": 12345678901234567.89, "count": 9007199254740993.0, "text": "{text}"}}')
        assert "12345678901234567.89 9007199254740993" in answer["result"]["content"][0]["text"]


@pytest.mark.slow
def test_a_request_over_a_bound_is_refused_with_its_id_wherever_its_bulk_is(project, transport):
    project.tool("echo", "return {'served': True}")
    project.configure('[limits]\ninput = "1MB"')
    client = Client(project, transport)
    many, deep = json.dumps([0] * MAX_VALUES), "[" * MAX_DEPTH + "]" * MAX_DEPTH
    for bulk, reason in ((many, "250,000 values"), (deep, "256 deep")):
        for parts in ({"arguments": f'{{"a": {bulk}}}'}, {"meta": bulk}, {"meta": bulk, "is_cut": True}):
            answer = client.call(**parts)
            assert answer["id"] == 7 and reason in answer["error"]["message"]
    for parts, reason in [
        ({"meta": json.dumps("a" * 200_000)}, "outside params.arguments"),
        ({"meta": json.dumps(MANY), "is_cut": True}, "not JSON"),
        ({"arguments": '{"a": 0.1}', "meta": "NaN"}, "not JSON"),
    ]:
        answer = client.call(**parts)
        assert answer["id"] == 7 and reason in answer["error"]["message"]
    assert "over 4MB" in client.call(json.dumps({"a": "a" * 5_000_000}))["error"]["message"].replace(" MB", "MB")
    assert "served" in str(client.call())


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells another process's peak memory")
def test_the_server_holds_neither_the_values_nor_what_it_refuses(project, transport):
    project.tool("echo", "return {'count': len(args['values'])}")
    client = Client(project, transport)
    client.call('{"values": []}')
    before = client.peak_megabytes()
    assert "240000" in str(client.call(json.dumps({"values": [{}] * 240_000})))
    assert "values" in client.call('{"values": [%s0]}' % ("{}," * 7_000_000))["error"]["message"]
    assert client.peak_megabytes() - before < 12  # as objects, the first take 17


@pytest.mark.slow
def test_the_input_limit_counts_values_and_not_their_spelling(project):
    project.tool("echo", "return {'served': True}")
    project.configure('[sandbox.echo]\ninput = "200KB"')
    _, url = start_http(project)
    assert "served" in post(url, json.dumps({"values": MANY, "text": "é" * 30_000}, indent=2)).text
    assert "served" in post(url, json.dumps({"text": ",\n" * 90_000})).text
    assert "input limit" in post(url, json.dumps({"values": MANY * 2})).text
    assert "invalid_arguments" in post(url, '{"a": 1, "a": 2%s}' % (" " * 300_000)).text


@pytest.mark.slow
def test_a_bad_request_gets_the_same_answer_at_any_size(project):
    project.tool("echo")
    _, url = start_http(project)
    for arguments in ('{"values": %s,}', '{"values": %s, "n": NaN}', '{"values": %s, "text": "\\ud80"}', "%s"):
        small, large = post(url, arguments % [0]), post(url, arguments % MANY)
        assert "error" in small.text
        assert (large.status_code, large.text) == (small.status_code, small.text)


@pytest.mark.slow
def test_headers_that_repeat_arguments_are_checked_at_any_size(project):
    parameters = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    project.tool("echo", "return {'served': True}", parameters=parameters)
    _, url = start_http(project)
    for values in ([0], MANY):
        arguments = json.dumps({"region": "north", "values": values})
        assert "served" in post(url, arguments, {"Mcp-Param-Region": "north"}).text
        assert post(url, arguments, {"Mcp-Param-Region": "south"}).status_code == 400
        assert post(url, arguments).status_code == 400


def random_value(rng, depth=0):
    """With how many values it has, and how deep it nests."""
    if depth > 3 or rng.random() < 0.4:
        return rng.choice([0, -1.5, None, "".join(rng.choices('\\"[]{}, é', k=rng.randrange(5)))]), 1, 0
    values, counts, depths = zip(
        (0, 1, 0), *(random_value(rng, depth + 1) for _ in range(rng.randrange(4))), strict=True
    )
    members = {f'{index}",[\\': value for index, value in enumerate(values[1:])}
    return rng.choice([members, values[1:]]), sum(counts), max(depths) + 1


@pytest.mark.parametrize("seed", range(5))
def test_the_bounds_are_exact_however_a_message_is_cut_into_pieces(monkeypatch, seed):
    def read(most_values, deepest):
        monkeypatch.setattr("hermes_runner.mcp.messages.MAX_VALUES", most_values)
        monkeypatch.setattr("hermes_runner.mcp.messages.MAX_DEPTH", deepest)
        reader, step = Reader(len(text)), rng.randint(1, 9)
        for start in range(0, len(text), step):
            reader.feed(text[start : start + step])
        return reader.finish()

    rng = random.Random(seed)
    for _ in range(100):
        value, count, depth = random_value(rng)
        arguments = json.dumps({"a": value}, indent=rng.choice([None, 1]), ensure_ascii=False).encode()
        text = b'{"params": {"arguments": %s}}' % arguments
        assert read(count + 3, depth + 3).params["arguments"] == Raw(arguments)
        for bounds in ((count + 2, depth + 3), (count + 3, depth + 2)):
            with pytest.raises(RefusedMessageError):
                read(*bounds)
