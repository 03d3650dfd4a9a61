"""A worker's states, and every way from one to another."""

from enum import StrEnum


class State(StrEnum):
    STARTING = "starting"  # it is being confined, or is loading its program
    IDLE = "idle"
    BUSY = "busy"
    DRAINING = "draining"  # it takes no more calls, and ends with the last that it has
    STOPPING = "stopping"  # its keeper has been told to kill it, and its callers are finding out
    DEAD = "dead"  # no caller has it. The monitor waits for its keeper to end.


class Change(StrEnum):
    LOADED = "loaded"
    GIVEN_CALL = "given a call"
    EMPTIED = "left with no call"
    RETIRED = "retired"
    KILLED = "killed"
    DISCARDED = "discarded"


_ENDINGS = {Change.KILLED: State.STOPPING, Change.DISCARDED: State.DEAD}

# Changes come from several threads, so one that isn't listed has come too late, and leaves the state as it is.
TRANSITIONS: dict[State, dict[Change, State]] = {
    State.STARTING: {Change.LOADED: State.BUSY, Change.EMPTIED: State.DRAINING, **_ENDINGS},
    State.IDLE: {Change.GIVEN_CALL: State.BUSY, Change.RETIRED: State.DRAINING, **_ENDINGS},
    State.BUSY: {Change.EMPTIED: State.IDLE, Change.RETIRED: State.DRAINING, **_ENDINGS},
    State.DRAINING: _ENDINGS,
    State.STOPPING: {Change.DISCARDED: State.DEAD},
    State.DEAD: {},
}
