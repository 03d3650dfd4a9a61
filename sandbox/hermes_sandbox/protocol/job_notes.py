"""The note in which the parent says why a worker with jobs ended. It is a JSON object with `cause` and `detail`."""

from enum import StrEnum

FOLDER = ".hermes-jobs-v1"  # in the sandbox's home
VARIABLE = "HERMES_RUNNER_JOB_NOTE"  # It has the note's path, and is empty where no job can outlast its call.


class Dismissal(StrEnum):
    """Why a sound worker was ended. Any other note has the `Cause` of a fault."""

    CLOSED = "closed"
    REPLACED = "replaced"
    ROOM = "room"
