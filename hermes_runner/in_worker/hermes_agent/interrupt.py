"""`tools.interrupt`."""

from hermes_sandbox.worker import current_call


def is_interrupted() -> bool:
    """Only ever true with `concurrency`. Without it, a cancelled call's worker is ended."""
    return current_call.is_cancelled()
