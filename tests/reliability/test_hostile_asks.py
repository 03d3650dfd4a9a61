"""A real confined worker that asks for anything, in any form, and as fast as it can."""

import asyncio
import itertools
import json
import random
import time
import tracemalloc

import pytest

from hermes_sandbox.protocol import replies
from reliability import hostile_asks
from reliability.hostile_asks import FORBIDDEN, GRANTED
from support import call

KINDS = [b"call"] * 6 + [b"list", b"elicit", b"notify", b"CALL", b""]
SERVERS = [b"0"] * 8 + [b"-1", b"9" * 200, "٣".encode(), b""]
DISGUISES = ["{}"] * 6 + [" {}", "{} ", "{}\0", "{}\r", "{}\u200b", "granted {}", "others:{}", "../{}", "{}" * 60]
BODIES = [b"{}"] * 4 + [b"", b"null", b"[]", b"{", b'"{}"', b"\xff", b'{"a": NaN}', b'{"a": "\xed\xa0\x80"}']
BODIES += [b"[" * 20_000, b'{"a": %s}' % (b"9" * 5000), b"{}\ncall 0 forbidden\n{}", b'{"name": "forbidden"}']


def generated(chance):
    name = chance.choice(DISGUISES).replace("{}", chance.choice([GRANTED] * 3 + [*FORBIDDEN]))
    ask = b"%s %s %s\n%s" % (chance.choice(KINDS), chance.choice(SERVERS), name.encode(), chance.choice(BODIES))
    if chance.random() < 0.2:
        place = chance.randrange(min(len(ask), 30))
        ask = ask[:place] + chance.randbytes(chance.randint(1, 2)) + ask[place + chance.randint(0, 2) :]
    return ask


@pytest.fixture
def ledger(project):
    return hostile_asks.write_project(project.path, "timeout = 10")


@pytest.mark.slow
def test_whatever_is_asked_only_the_granted_tool_runs(project, ledger):
    events, chance = [], random.Random(0)
    runner = project.runner(hostile_asks.TOOLSETS, on_event=events.append)
    sent = [generated(chance) for _ in range(600)]

    answers = [bytes.fromhex(each) for each in call(runner, "asker", {"asks": [ask.hex() for ask in sent]})["answers"]]

    for ask, answer in zip(sent, answers, strict=True):
        hostile_asks.check_answer(ask, answer, ledger)
    headings = [answer.partition(b"\n")[0] for answer in answers]
    assert {b"ok", b"denied", b"unknown_tool", b"invalid_arguments", b""} <= set(headings)
    assert headings.count(b"ok") == len(ledger.read_text().split())
    runner.close()
    assert len(json.dumps(events)) < 1000 * len(events)


def test_fuzzers_checks_hold_on_its_seeds():
    with hostile_asks.fuzz_target() as target:
        for seed in (b"", *hostile_asks.SEEDS):
            target(seed)


@pytest.mark.slow
def test_raw_frames_cost_at_most_their_own_worker(project, ledger):
    runner, chance, outcomes = project.runner(hostile_asks.TOOLSETS), random.Random(0), set()
    calls = [None] * 30 + [replies.NO_CALL] * 3 + [0, 2**40, "1"]
    numbers = [b"", b"\0", b"\1", b"\1", b"\xff" * 8] * 8 + [b"\1" * 9]

    for _ in range(60):
        count = chance.choice([1, 3, 3, 40])
        frames = [[chance.choice(calls), chance.choice(numbers).hex(), generated(chance).hex()] for _ in range(count)]
        outcomes.add(call(runner, "asker", {"frames": frames}).get("error_type"))

        [answer] = call(runner, "asker", {"asks": [b"call 0 granted\n{}".hex()]})["answers"]
        assert bytes.fromhex(answer) == b'ok\n{"ran": "granted"}'
    assert outcomes == {None, "protocol"} and set(ledger.read_text().split()) == {GRANTED}


MANY = """
from tools.registry import registry
for name in {}:
    registry.register(name, "allowed", dict(name=name), dict)
"""
FLOOD = """
import threading
end = time.monotonic() + 1.5
def flood():
    while time.monotonic() < end:
        {}
threads = [threading.Thread(target=flood) for _ in range(16)]
for thread in threads: thread.start()
for thread in threads: thread.join()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "deed",
    [
        "current_call.ask(b'list 0 \\n')",
        "current_call.ask(b'call 0 granted\\n{}')",
        "send(b'', b'x' * 10_000)",
    ],
)
def test_flood_of_asks_leaves_the_hosts_event_loop_running_in_bounded_memory(project, ledger, deed):
    names = [f"granted_tool_{number}" for number in range(100)]  # Each answer then takes longer than its ask.
    project.write("tools/many.py", MANY.format(names))
    project.write("toolsets.py", f"TOOLSETS = { {'asking': {'tools': ['asker']}, 'allowed': {'tools': names}} }")
    runner, beats = project.runner(["asking", "allowed"]), []

    async def run():
        flood = asyncio.create_task(runner.acall("asker", {"do": FLOOD.format(deed)}))
        while not flood.done():
            beats.append(time.thread_time())  # Unlike the time of day, this doesn't depend on the machine's load.
            await asyncio.sleep(0.001)
        beats.append(time.thread_time())
        return json.loads(flood.result())

    tracemalloc.start()  # This also makes the runner slower than the worker, which is the worst case.
    try:
        assert asyncio.run(run()) == {"answers": []}
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert max(after - before for before, after in itertools.pairwise(beats)) < 0.2
