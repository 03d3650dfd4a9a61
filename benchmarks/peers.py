"""The other ways to run a function in another process. None but sandlock confines it, and none validates."""

import asyncio
import contextlib
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor

import loky
import pebble
import work


@contextlib.contextmanager
def pools():
    """Each by name, as a function of (function, argument), with one warm worker."""
    with (
        pebble.ProcessPool(1) as pebbles,
        ProcessPoolExecutor(1) as executor,
        multiprocessing.Pool(1) as pool,
        loky.ProcessPoolExecutor(1) as lokys,
    ):
        yield {
            "pebble": lambda function, argument: pebbles.schedule(function, [argument]).result(),
            "ProcessPoolExecutor": lambda function, argument: executor.submit(function, argument).result(),
            "multiprocessing.Pool": lambda function, argument: pool.apply(function, [argument]),
            "loky": lambda function, argument: lokys.submit(function, argument).result(),
        }


@contextlib.contextmanager
def raw_pipe():
    """The floor for a warm call: the same work over two pipes, with no framing, deadline or check."""
    (requests, ask), (hear, replies) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        while argument := pickle.loads(os.read(requests, 65536)):
            os.write(replies, work.count(argument).encode())
        os._exit(0)

    def call(argument):
        os.write(ask, pickle.dumps(argument))
        return os.read(hear, 65536).decode()

    try:
        yield call
    finally:
        os.write(ask, pickle.dumps(None))
        os.waitpid(pid, 0)


# Run in a bare Python of its own, as a fork costs more the more there is to copy.
RAW_FORK = """
import json, os, sys, time
for line in sys.stdin:
    began = time.perf_counter()
    for _ in range(int(line)):
        reader, writer = os.pipe()
        if (pid := os.fork()) == 0:
            os.write(writer, json.dumps({"words": len("the quick brown fox".split())}).encode())
            os._exit(0)
        os.read(reader, 65536), os.waitpid(pid, 0), os.close(reader), os.close(writer)
    print(time.perf_counter() - began, flush=True)
"""


def sandlock_call(workspace):
    from sandlock.mcp import McpSandbox

    sandbox = McpSandbox(workspace=str(workspace))
    sandbox.add_tool("count", work.count_by_keyword)
    return lambda argument: asyncio.run(sandbox.call_tool("count", argument))
