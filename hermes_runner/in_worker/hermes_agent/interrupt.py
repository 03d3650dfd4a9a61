"""`tools.interrupt`."""

from hermes_sandbox.worker import current_call


def is_interrupted() -> bool:
    """Whether the call was cancelled. That shows only with `concurrency`, since otherwise the worker is ended."""
    return current_call.is_cancelled()
