"""Answers what a call's program asks, while the call goes on waiting for its reply."""

import contextlib
import functools
from collections.abc import Iterator

from hermes_sandbox.parent.exchange import Exchange
from hermes_sandbox.parent.waiting import Lanes, Steps
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.protocol.replies import Ask, FaultReply, Result


def await_reply(worker: Worker, exchange: Exchange) -> Steps[Result | FaultReply]:
    """As `Worker.await_reply`. Work on an answer ends with the call, however that ends."""
    lanes, answerer = Lanes(), exchange.ticket.call.answerer

    def take(ask: Ask) -> None:
        if ask.number:
            lanes.add(_answer(worker, exchange, ask))
        elif answerer:
            answerer.hear(ask.body)

    exchange.on_ask = take
    try:
        return (yield from lanes.around(worker.await_reply(exchange)))
    finally:
        exchange.on_ask = None  # It would keep the call's data until the next garbage collection.


def _answer(worker: Worker, exchange: Exchange, ask: Ask) -> Steps[None]:
    answerer = exchange.ticket.call.answerer
    body = (yield from answerer.answer(ask.body, functools.partial(_clock_stopped, worker))) if answerer else b""
    worker.answer(exchange, ask.number, body)


@contextlib.contextmanager
def _clock_stopped(worker: Worker) -> Iterator[None]:
    """It stops for all the worker's calls, since a server doesn't say which of them a question holds up."""
    stopped = worker.stop_clocks()
    try:
        yield
    finally:
        worker.start_clocks(stopped)
