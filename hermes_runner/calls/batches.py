"""Runs many calls on one thread: side by side as far as each sandbox allows, and otherwise in order."""

from collections.abc import Iterable, Iterator
from typing import Any

from hermes_runner.calls.caller import Caller
from hermes_runner.calls.dispatcher import Dispatcher
from hermes_runner.catalog.sandbox import Pool
from hermes_sandbox.parent import waiting


def run(dispatcher: Dispatcher, calls: Iterable[tuple[str, Any]], caller: Caller) -> list[str]:
    calls = list(calls)
    results = [""] * len(calls)
    tools = dispatcher.runtime.catalog.tools
    by_pool: dict[Pool | None, list[int]] = {}
    for index, (name, _) in enumerate(calls):
        tool = tools.get(name) if isinstance(name, str) else None
        by_pool.setdefault(tool.sandbox.pool if tool else None, []).append(index)

    def call_each(indexes: Iterator[int]) -> waiting.Steps[None]:
        for index in indexes:
            results[index] = (yield from dispatcher.call(*calls[index], caller)).text

    lanes: list[waiting.Steps[None]] = []
    for pool, indexes in by_pool.items():
        queue = iter(indexes)
        lanes += (call_each(queue) for _ in indexes[: pool.max_calls if pool else 1])
    with dispatcher.runtime.backend.batch(dispatcher.runtime.catalog):
        waiting.run_together(lanes)
    return results
