"""A worker's states, and every way from one to another."""

from enum import StrEnum


class WorkerState(StrEnum):
    STARTING = "starting"  # it is being confined, or is loading its program
    IDLE = "idle"
    BUSY = "busy"
    DRAINING = "draining"  # it takes no more calls, and ends with the last that it has
    STOPPING = "stopping"  # its keeper has been told to kill it, and its callers are finding out
    DEAD = "dead"  # no caller has it. The monitor waits for its keeper to end.


class WorkerChange(StrEnum):
    LOADED = "loaded"
    GIVEN_CALL = "given a call"
    EMPTIED = "left with no call"
    RETIRED = "retired"
    KILLED = "killed"
    DISCARDED = "discarded"


_ENDINGS = {WorkerChange.KILLED: WorkerState.STOPPING, WorkerChange.DISCARDED: WorkerState.DEAD}

# Changes come from several threads, so one that isn't listed has come too late, and leaves the state as it is.
TRANSITIONS: dict[WorkerState, dict[WorkerChange, WorkerState]] = {
    WorkerState.STARTING: {
        WorkerChange.LOADED: WorkerState.BUSY,
        WorkerChange.EMPTIED: WorkerState.DRAINING,
        **_ENDINGS,
    },
    WorkerState.IDLE: {
        WorkerChange.GIVEN_CALL: WorkerState.BUSY,
        WorkerChange.RETIRED: WorkerState.DRAINING,
        **_ENDINGS,
    },
    WorkerState.BUSY: {WorkerChange.EMPTIED: WorkerState.IDLE, WorkerChange.RETIRED: WorkerState.DRAINING, **_ENDINGS},
    WorkerState.DRAINING: _ENDINGS,
    WorkerState.STOPPING: {WorkerChange.DISCARDED: WorkerState.DEAD},
    WorkerState.DEAD: {},
}
