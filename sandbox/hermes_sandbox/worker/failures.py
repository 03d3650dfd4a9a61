"""Names the cause of an exception that escaped the program."""

import errno
import os
import socket
import traceback

from hermes_sandbox.faults import Action, Cause, Denial, Fault, FaultError
from hermes_sandbox.worker.denials import Observer, resolve

_LIMITS_BY_ERRNO = {errno.ENOMEM: Cause.MEMORY, errno.EFBIG: Cause.DISK, errno.EMFILE: Cause.OPEN_FILES}
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EXDEV)
_FILE_ACTIONS = (Action.READ, Action.WRITE)
_LONGEST_CHAIN = 32


def explain(error: BaseException, denials: list[Denial], observer: Observer) -> Fault:
    if type(error) is FaultError:
        return error.fault
    summary, trace = summarise(error), _trace(error)
    chain = _chain(error)
    for link in chain:
        if isinstance(link, MemoryError):
            return Fault(Cause.MEMORY, summary, trace=trace)
        if isinstance(link, OSError) and type(link.errno) is int and link.errno in _LIMITS_BY_ERRNO:
            return Fault(_LIMITS_BY_ERRNO[link.errno], summary, trace=trace)
    for link in chain:
        refused, culprit = _refusal(link, denials, observer)
        if refused:
            return Fault(Cause.DENIED, summary, culprit=culprit, trace=trace)
    return Fault(Cause.RAISED, summary, missing_module=_missing_module(chain), trace=trace)


def raised(error: BaseException) -> Fault:
    """For where there is no sandbox to blame."""
    return Fault(Cause.RAISED, summarise(error), missing_module=_missing_module(_chain(error)), trace=_trace(error))


def summarise(error: BaseException) -> str:
    name = type(error).__name__
    try:
        text = str(error)[:2000]
    except BaseException:
        return f"{name} (whose message can't be printed)"
    return f"{name}: {text}" if text else name


def _trace(error: BaseException) -> str:
    """The traceback from the first frame that isn't the runner's."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(
        ("hermes_sandbox.", "hermes_runner.", "contextlib", "importlib", "_frozen_importlib", "asyncio.")
    ):
        frames = frames.tb_next
    try:
        return "".join(traceback.format_exception(type(error), error, frames, limit=-40))
    except BaseException:
        return summarise(error)


def _chain(error: BaseException) -> list[BaseException]:
    """The exception and those behind it. HTTP clients bury the kernel's error several deep."""
    chain = [error]
    for link in chain:  # grows as it is walked
        behind = [link.__cause__, link.__context__, *link.args[:4]]
        if isinstance(link, BaseExceptionGroup):
            behind += link.exceptions
        for other in behind:
            if isinstance(other, BaseException) and len(chain) < _LONGEST_CHAIN and not any(other is c for c in chain):
                chain.append(other)
    return chain


def _missing_module(chain: list[BaseException]) -> str:
    return next((link.name for link in chain if isinstance(link, ModuleNotFoundError) and link.name), "")


def _refusal(error: BaseException, denials: list[Denial], observer: Observer) -> tuple[bool, Denial | None]:
    """Whether the sandbox raised this, and over what, if that is known here. The keeper may know more."""

    def latest(*actions: Action) -> Denial | None:
        return next((denial for denial in reversed(denials) if denial.action in actions), None)

    if isinstance(error, socket.gaierror):
        return bool(culprit := latest(Action.NETWORK)), culprit
    if type(error).__module__ == "sqlite3" and "unable to open" in summarise(error):
        return bool(culprit := latest(Action.WRITE)), culprit
    if type(error) is ValueError and "not allowed to raise maximum limit" in summarise(error):
        return True, Denial(Action.OTHER, "raise its own limits")
    if not isinstance(error, OSError):
        return False, None
    if error.errno is None and f"[Errno {errno.EACCES}] Connect call failed" in summarise(error):
        return True, None  # asyncio joins the errors of several addresses as text
    if error.errno not in _REFUSALS:
        return False, None
    if _raised_in(error).endswith(("multiprocessing/synchronize.py", "multiprocessing/shared_memory.py")):
        return True, Denial(Action.SHARED_MEMORY, "")
    if _raised_in(error).endswith("/subprocess.py") and (culprit := latest(Action.SUBPROCESS)):
        return True, culprit
    names = [name for name in (error.filename2, error.filename) if isinstance(name, str | bytes | os.PathLike)]
    paths = [resolve(os.fsdecode(name)) for name in names]
    if not paths and _raised_in(error).endswith("/socket.py"):
        return True, latest(Action.NETWORK, Action.OTHER)
    if not paths:
        return True, latest(Action.NETWORK, Action.SUBPROCESS, Action.OTHER)
    if culprit := next((d for d in reversed(denials) if d.action in _FILE_ACTIONS and d.target in paths), None):
        return True, culprit
    if culprit := latest(Action.SUBPROCESS):
        return True, culprit
    outside = next((path for path in paths if not observer.allows(Action.WRITE, path)), None)
    if outside is None:  # ordinary permissions, in a folder of its own
        return False, None
    changing = error.errno == errno.EPERM or observer.allows(Action.READ, outside)
    return True, Denial(Action.WRITE if changing else Action.READ, outside)


def _raised_in(error: BaseException) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return frames[-1].f_code.co_filename if frames else ""
