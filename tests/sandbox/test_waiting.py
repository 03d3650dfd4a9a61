"""The blocking driver spins for quick replies, and sleeps for slow ones."""

import os

import pytest

from hermes_sandbox.parent.waiting import Wait


class CountingPoller:
    def __init__(self, poller):
        self.poller, self.timeouts = poller, []

    def poll(self, timeout):
        self.timeouts.append(timeout)
        return self.poller.poll(timeout)


@pytest.fixture
def pipe():
    ends = os.pipe()
    yield ends
    for fd in ends:
        os.close(fd)


def first_timeouts(wait, times):
    """Of each `block`. It is 0 where that began without sleeping."""
    poller, firsts = wait.poller, []
    for _ in range(times):
        wait.poller = wait._spinner._poller = CountingPoller(poller)
        wait.block()
        firsts.append(wait.poller.timeouts[0])
    return firsts


def test_wait_whose_replies_are_slow_seldom_spins(pipe):
    firsts = first_timeouts(Wait(0.001, readable=pipe[0]), 200)

    assert firsts.count(0) < len(firsts) / 10


def test_wait_whose_replies_become_quick_stops_sleeping(pipe):
    wait = Wait(0.001, readable=pipe[0])
    first_timeouts(wait, 100)
    os.write(pipe[1], b"reply")

    assert set(first_timeouts(wait, 300)[-100:]) == {0}
