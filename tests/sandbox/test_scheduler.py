"""The scheduler as pure logic: workers that do nothing, a clock that the test moves, and seeded runs of operations."""

import collections
import itertools
import random
import sys

import pytest

from hermes_sandbox.faults import Cause, FaultError
from hermes_sandbox.parent import scheduler as scheduling
from hermes_sandbox.parent.call import Call
from hermes_sandbox.parent.scheduler import Queue, Scheduler, Ticket
from hermes_sandbox.policy import Limits, Policy

SEEDS = range(150)
FOR_EVER = 1e9


class Worker:
    def __init__(self, pool):
        self.pool, self.tickets, self.usable, self.since = pool, {}, True, pool.world.now
        self.jobs_end = 0.0

    @property
    def room(self):
        return self.pool.policy.concurrency - len(self.tickets) if self.usable else 0

    def admit(self, ticket):
        caller = ticket.call.request
        assert caller.pool is self.pool and self.room > 0
        assert caller.worker is None, "A call was served twice."
        self.pool.check_turn(caller)
        self.tickets[ticket], caller.worker = None, self
        self.pool.world.served.append(caller)

    def release(self, ticket):
        del self.tickets[ticket]
        self.since = self.pool.world.now

    def discard(self):
        assert not self.tickets, "A worker was ended in the middle of a call."
        self.usable = False
        self.pool.workers.remove(self)


class Pool:
    def __init__(self, world, sandbox, policy):
        self.world, self.sandbox, self.policy = world, sandbox, policy
        self.queue = Queue(sandbox, policy, self.new_worker)
        self.workers, self.waiting = [], []
        self.is_draining = self.is_closed = self.may_reorder = False

    def new_worker(self):
        assert self.policy.uncapped or not self.world.is_full(), "A worker was started beyond max_workers."
        assert sum(worker.usable for worker in self.workers) < self.policy.workers
        self.workers.append(Worker(self))
        return self.workers[-1]

    def check_turn(self, caller):
        assert not (self.is_closed or self.world.is_closed)
        firsts = {other.session: other for other in reversed(self.waiting)}
        assert self.may_reorder or firsts[caller.session] is caller, "A call overtook one of its own session."
        self.waiting.remove(caller)
        firsts.pop(caller.session).passed_by.clear()
        for first in firsts.values():
            assert caller.session not in first.passed_by, "A session had two turns while another had none."
            first.passed_by.add(caller.session)


class Caller:
    """It uses the scheduler as a real pool does. It is resumed only when woken, so a lost wake-up shows."""

    def __init__(self, pool, session, patience):
        self.pool, self.session, self.deadline = pool, session, pool.world.now + patience
        self.worker = self.outcome = self.steps = None
        self.passed_by = set()
        self.ticket = Ticket(Call("tool", self, Limits(), session))
        pool.waiting.append(self)
        if not pool.world.scheduler.take_idle(pool.queue, self.ticket):
            self.steps = pool.world.scheduler.wait(pool.queue, self.ticket, self.deadline)
            self.resume()

    @property
    def is_due(self):
        return self.steps and (self.ticket.is_set or self.pool.world.now >= self.deadline)

    def resume(self):
        try:
            next(self.steps)
        except StopIteration as stop:
            assert stop.value is self.worker
            self.steps, self.ticket.sent_at = None, self.pool.world.now
        except FaultError as error:
            self.end(error.fault.cause)

    def end(self, outcome):
        self.outcome, self.steps = outcome, None
        if self in self.pool.waiting:
            self.pool.waiting.remove(self)
        self.pool.world.scheduler.release(self.pool.queue, self.ticket)

    def cancel(self):
        self.pool.may_reorder = self.pool.policy.concurrency > 1
        self.pool.world.scheduler.note_cancelled(self.pool.queue, self.ticket)
        self.end("given up")


class World:
    def __init__(self, max_workers):
        self.now, self.max_workers, self.is_closed = 1000.0, max_workers, False
        self.scheduler = Scheduler(max_workers)
        self.pools, self.callers, self.served = [], [], []

    def pool(self, sandbox=None, **policy):
        self.pools.append(Pool(self, sandbox or f"sandbox{len(self.pools)}", Policy(**policy)))
        return self.pools[-1]

    def call(self, pool, session=None, patience=FOR_EVER):
        self.callers.append(Caller(pool, session, patience))
        return self.callers[-1]

    def capped_workers(self):
        return [worker for pool in self.pools if not pool.policy.uncapped for worker in pool.workers]

    def is_full(self):
        return len(self.capped_workers()) >= self.max_workers

    def running(self):
        return [caller for caller in self.served if not caller.outcome]

    def settle(self):
        while due := [caller for caller in self.callers if caller.is_due]:
            due[0].resume()

    def finish_oldest(self):
        self.running()[0].end("done")
        self.settle()

    def check(self):
        idle = [worker for worker in self.capped_workers() if not worker.tickets]
        assert not idle or len(self.capped_workers()) <= self.max_workers
        assert not any(caller.steps for caller in self.running()), "A call has a worker, and wasn't woken."
        waiting = collections.Counter()
        for pool in self.pools:
            waiting[pool.sandbox] += len(pool.waiting)
            if self.is_closed or pool.is_closed:
                assert not pool.waiting
            if self.is_closed or pool.is_draining or pool.waiting:
                assert all(worker.tickets for worker in pool.workers), "A worker is idle that shouldn't be."
            if pool.waiting and len(pool.workers) < pool.policy.workers:
                assert self.is_full() and not pool.policy.uncapped, "A call waits, though a worker could start."
            if pool.waiting and not pool.workers:
                assert not idle, "A sandbox has no worker, while another keeps an idle one."
        assert {sandbox: self.scheduler.backlog(sandbox).calls for sandbox in waiting} == waiting


@pytest.fixture
def new_world(monkeypatch):
    def make(max_workers):
        world = World(max_workers)
        monkeypatch.setattr(scheduling, "monotonic", lambda: world.now)
        return world

    return make


def disturb(world, chance):
    """One operation, of any kind."""
    pool, running = chance.choice(world.pools), world.running()
    weights = {"call": 90, "finish": 60, "cancel": 12, "time": 12, "spoil": 12, "cap": 8, "drain": 2, "close": 1}
    match chance.choices(list(weights), weights.values())[0]:
        case "call":
            world.call(pool, chance.choice([None, "a", "a", "b"]), chance.choice([1, FOR_EVER, FOR_EVER]))
        case "finish" if running:
            chance.choice(running).end("done")
        case "cancel" if running or pool.waiting:
            chance.choice(running + pool.waiting).cancel()
        case "time":
            world.now += chance.choice([0.01, 0.3, 2, 100])
            world.scheduler.retire_idle()
        case "spoil" if pool.workers:
            worker = chance.choice(pool.workers)
            worker.usable = False
            world.scheduler.review(worker)
        case "cap":
            world.max_workers = chance.randint(1, 6)
            world.scheduler.set_max_workers(world.max_workers)
        case "drain":
            pool.is_draining = True
            world.scheduler.drain(pool.queue)
        case "close":
            pool.is_closed = pool.is_draining = True
            workers = list(pool.workers)
            assert world.scheduler.close_queue(pool.queue) == workers


def disturbed_world(new_world, seed):
    chance = random.Random(seed)
    world = new_world(chance.randint(1, 6))
    for _ in range(chance.randint(1, 6)):
        world.pool(
            chance.choice("xyz"),
            workers=chance.randint(1, 3),
            concurrency=chance.choice([1, 1, 3]),
            idle_timeout=chance.choice([None, 1]),
            uncapped=chance.random() < 0.15,
        )
    for _ in range(150):
        disturb(world, chance)
        world.settle()
        world.check()
    return world


def test_every_call_is_served_once_in_its_turn_and_within_the_caps_whatever_happens(new_world):
    for seed in SEEDS:
        world = disturbed_world(new_world, seed)
        while world.running():
            world.finish_oldest()
            world.check()

        for caller in world.callers:
            assert caller.outcome in ("done", "given up", Cause.BUSY, Cause.CANCELLED), seed
            assert caller.outcome is not Cause.BUSY or caller.deadline <= world.now, seed
            assert caller.outcome is not Cause.CANCELLED or caller.pool.is_closed, seed


def test_close_cancels_waiting_and_later_calls_and_leaves_no_worker(new_world):
    for seed in SEEDS[:30]:
        world = disturbed_world(new_world, seed)
        waiting = [caller for pool in world.pools for caller in pool.waiting]

        world.is_closed = True
        assert set(world.scheduler.close()) == {caller.worker for caller in world.running()}
        world.settle()
        later = [world.call(pool) for pool in world.pools]
        while world.running():
            world.finish_oldest()

        assert {caller.outcome for caller in waiting + later} == {Cause.CANCELLED}, seed
        assert not any(pool.workers for pool in world.pools), seed


@pytest.mark.slow
def test_no_backlog_holds_up_another_sandbox(new_world):
    for seed in SEEDS[:40]:
        chance = random.Random(seed)
        world = new_world(chance.randint(1, 6))
        pools = [world.pool(workers=chance.randint(1, 6)) for _ in range(chance.randint(2, 8))]
        for pool in pools:
            for _ in range(60):
                world.call(pool)
        world.settle()
        start, one_round = len(world.served), len(pools) + world.max_workers
        for _ in range(50):
            world.finish_oldest()

        order = [caller.pool for caller in world.served[start:]]
        for first in range(len(order) - one_round):
            assert set(order[first : first + one_round]) == set(pools), seed


@pytest.mark.parametrize(("sandboxes", "max_workers"), [(2, 4), (2, 5), (3, 7), (4, 8)])
def test_busy_sandboxes_come_to_share_the_workers_evenly(new_world, sandboxes, max_workers):
    world = new_world(max_workers)
    pools = [world.pool(workers=max_workers) for _ in range(sandboxes)]
    for pool, _ in itertools.product(pools, range(50)):
        world.call(pool)
    for _ in range(2 * max_workers):
        world.finish_oldest()

    shares = [len(pool.workers) for pool in pools]
    assert sum(shares) == max_workers and max(shares) - min(shares) <= 1


def test_shared_worker_that_is_never_idle_still_makes_room_for_another_sandbox(new_world):
    world = new_world(1)
    shared, other = world.pool(concurrency=3), world.pool()
    for _ in range(50):
        world.call(shared)
    latecomer = world.call(other)
    for _ in range(10):
        world.now += 0.1
        world.finish_oldest()

    assert latecomer.outcome == "done"


def test_places_to_wait_are_counted_over_all_of_a_sandboxs_queues_and_no_session_takes_them_all(new_world, monkeypatch):
    monkeypatch.setattr(scheduling, "MAX_WAITING", 200)
    world = new_world(1)
    world.call(world.pool())
    pools = [world.pool("crowded") for _ in range(20)]

    greedy = [world.call(pool, "greedy") for _ in range(15) for pool in pools]
    assert [caller.outcome for caller in greedy] == [None] * 200 + [Cause.BUSY] * 100
    others = [world.call(world.pool("crowded"), f"session{number}") for number in range(300)]
    assert [caller.outcome for caller in others] == [None] * 200 + [Cause.BUSY] * 100
    assert world.call(world.pool("quiet")).outcome is None

    others[0].cancel()
    assert [world.call(pools[0], "late").outcome for _ in range(2)] == [None, Cause.BUSY]


def lines_run(action):
    """How many of the scheduler's lines the action runs."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += event == "line"
        return trace if frame.f_code.co_filename == scheduling.__file__ else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize("crowd", ["queues", "sessions", "calls"])
def test_a_step_takes_no_more_work_for_there_being_more_that_wait(new_world, crowd):
    def work(size):
        world = new_world(3)
        first = world.pool("crowded", workers=3)
        for number in range(size):
            pool = world.pool("crowded") if crowd == "queues" else first
            world.call(pool, str(number) if crowd == "sessions" else None)

        def steps():
            for _ in range(10):
                world.now += 1
                world.call(pool).cancel()
                world.finish_oldest()
                world.scheduler.retire_idle()
                world.scheduler.backlog("crowded")

        return lines_run(steps)

    assert 0 < work(1000) <= work(20)
