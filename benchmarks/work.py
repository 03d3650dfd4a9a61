"""What every contestant runs. It is also copied into the benchmark's project, as a library of its tools."""

import json
import os
import time

NAP = 0.1


def count(args):
    return json.dumps({"words": len(args["text"].split())})


def count_by_keyword(text):
    return count({"text": text})


def echo(args):
    return json.dumps(args)


def burn(args):
    return json.dumps({"sum": sum(range(args["n"]))})


async def nap(args):
    import asyncio  # here, so that the other tools' workers do without it

    await asyncio.sleep(NAP)
    return "{}"


def fill_then_spin(args):
    """Adds `n` files to the home, and keeps a core busy for a millisecond."""
    until = time.perf_counter() + 0.001
    if "n" in args:
        folder = os.path.expanduser(f"~/{time.time_ns()}")
        os.mkdir(folder)
        for number in range(args["n"]):
            os.close(os.open(f"{folder}/{number}", os.O_CREAT | os.O_WRONLY))
    while time.perf_counter() < until:
        pass
    return "{}"
