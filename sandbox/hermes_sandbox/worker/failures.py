"""Names the cause of an exception that escaped the program. The sandbox or a limit is named only on evidence."""

import dis
import errno
import os
import socket
import traceback
from collections.abc import Iterator
from types import FrameType

from hermes_sandbox.faults import OPENING_TERMINAL, RAISING_LIMITS, Action, Cause, Denial, Fault, FaultError
from hermes_sandbox.worker.denials import Attempts, DenialObserver, Line, resolve

_LIMITS_BY_ERRNO = {errno.ENOMEM: Cause.MEMORY, errno.EFBIG: Cause.DISK, errno.EMFILE: Cause.OPEN_FILES}
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EXDEV)
_FILE_ACTIONS = (Action.READ, Action.WRITE)
_MISTAKES = (ValueError, KeyError, IndexError, ZeroDivisionError)
_LONGEST_CHAIN = 32
_RAISE = dis.opmap["RAISE_VARARGS"]


def explain(error: BaseException, attempts: Attempts, denials: list[Denial], observer: DenialObserver) -> Fault:
    """A fault that is RAISED and has a culprit holds only a suspicion, which the keeper's record may confirm."""
    if type(error) is FaultError:
        return error.fault
    summary, trace = summarise(error), _trace(error)
    chain = _chain(error)
    for link in chain:
        if isinstance(link, MemoryError) and not _was_raised_by_python(link):
            return Fault(Cause.MEMORY, summary, trace)
        if _kernel_errno(link) in _LIMITS_BY_ERRNO and _comes_from_kernel(link):
            return Fault(_LIMITS_BY_ERRNO[_kernel_errno(link)], summary, trace)
    for link in chain:
        culprit = _culprit(link, attempts, denials, observer)
        if culprit:
            return Fault(Cause.DENIED, summary, trace, culprit=culprit)
    suspect = next(filter(None, (_suspect(link, attempts) for link in chain)), None)
    return Fault(Cause.RAISED, summary, trace, missing_module=_missing_module(chain), culprit=suspect)


def raised(error: BaseException) -> Fault:
    """For where there is no sandbox to blame."""
    return Fault(Cause.RAISED, summarise(error), _trace(error), missing_module=_missing_module(_chain(error)))


def summarise(error: BaseException) -> str:
    name = type(error).__name__
    try:
        text = str(error)[:2000]
    except BaseException:
        return f"{name} (whose message can't be printed)"
    printed = getattr(error, "stderr", None) if name == "CalledProcessError" else None
    if isinstance(printed, str | bytes) and printed.strip():  # its own message has only the exit status
        # The runner masks even a short piece of a secret beside an ellipsis.
        start = text if len(text) <= 1500 else f"{text[:1500]}…"
        text = f"{start} It printed: {'…' if len(printed) > 400 else ''}{os.fsdecode(printed[-400:]).strip()}"
    return f"{name}: {text}" if text else name


def _trace(error: BaseException) -> str:
    """The traceback from the first frame that isn't the runner's."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(
        ("hermes_sandbox.", "hermes_runner.", "contextlib", "importlib", "_frozen_importlib", "asyncio.", "concurrent.")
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
        behind = [link.__cause__, None if _is_own_mistake(link) else link.__context__, *link.args[:4]]
        if isinstance(link, BaseExceptionGroup):
            behind += link.exceptions
        for other in behind:
            if isinstance(other, BaseException) and len(chain) < _LONGEST_CHAIN and not any(other is c for c in chain):
                chain.append(other)
    return chain


def _is_own_mistake(error: BaseException) -> bool:
    """As when a fallback fails. It may have come while another exception was handled, but it doesn't report that."""
    return type(error) in _MISTAKES and not _was_raised_by_python(error)


def _missing_module(chain: list[BaseException]) -> str:
    return next((link.name for link in chain if isinstance(link, ModuleNotFoundError) and link.name), "")


def _kernel_errno(error: BaseException) -> int:
    """0 unless the number is the kernel's. TLS errors have their own, and a tool can give any number its own words."""
    if isinstance(error, OSError) and type(error.errno) is int and 0 < error.errno < 200:
        return error.errno if str(error.strerror).startswith(os.strerror(error.errno)) else 0
    return 0


def _lines(error: BaseException) -> list[Line]:
    """The innermost last."""
    return list(traceback.walk_tb(error.__traceback__))


def _was_raised_by_python(error: BaseException) -> bool:
    """By a `raise` statement, and not by a function written in C."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last is not None and last.tb_frame.f_code.co_code[last.tb_lasti :][:1] == bytes([_RAISE])


def _comes_from_kernel(error: BaseException) -> bool:
    is_from_pool = type(error.__cause__).__name__.endswith("RemoteTraceback")  # which raises its child's error again
    return not _was_raised_by_python(error) or _is_from_ctypes(error) or is_from_pool


def _is_from_ctypes(error: BaseException) -> bool:
    """Those who call C through ctypes raise its errors themselves."""
    lines = _lines(error)
    return bool(lines) and "get_errno" in lines[-1][0].f_code.co_names


def _culprit(
    error: BaseException, attempts: Attempts, denials: list[Denial], observer: DenialObserver
) -> Denial | None:
    """What the sandbox refused, if that is sure to be what this exception is about."""
    lines = _lines(error)
    if type(error).__module__ == "sqlite3" and "unable to open" in summarise(error):
        return attempts.made_at(lines, denials, Action.WRITE)
    if type(error) is ValueError and "not allowed to raise maximum limit" in summarise(error):
        return RAISING_LIMITS
    if type(error) is OSError and error.args == ("out of pty devices",):  # the standard library's guess
        return OPENING_TERMINAL
    if isinstance(error, socket.gaierror):
        return attempts.made_at(lines, denials, Action.NETWORK)
    if not isinstance(error, OSError) or _kernel_errno(error) not in _REFUSALS:
        return None
    if lines and lines[-1][0].f_code.co_filename.endswith(("/synchronize.py", "/shared_memory.py")):
        return Denial(Action.SHARED_MEMORY, "")
    process = attempts.made_at(lines, denials, Action.SUBPROCESS)
    if process:
        return process
    names = [name for name in (error.filename2, error.filename) if isinstance(name, str | bytes | os.PathLike)]
    if names:
        return _refused_file(error, [resolve(os.fsdecode(name)) for name in names], denials, observer)
    if _was_raised_by_python(error):
        return None
    return attempts.made_at(lines[-1:], denials, Action.OTHER, *_FILE_ACTIONS) or _unnamed_file(
        lines, attempts, observer
    )


def _refused_file(error: OSError, paths: list[str], denials: list[Denial], observer: DenialObserver) -> Denial | None:
    for denial in reversed(denials):
        if denial.action in _FILE_ACTIONS and denial.target in paths:
            return denial
    outside = next((path for path in paths if not observer.allows(Action.WRITE, path)), None)
    if outside is None:  # ordinary permissions, in a folder of its own
        return None
    if error.errno == errno.EACCES and os.path.lexists(outside) and observer.is_unreadable(outside):
        return Denial(Action.READ, outside)
    return None if _was_raised_by_python(error) else Denial(Action.WRITE, outside)


def _unnamed_file(lines: list[Line], attempts: Attempts, observer: DenialObserver) -> Denial | None:
    """C code, such as OpenSSL's, doesn't say which file it couldn't open. Its caller's variables may hold just one."""
    if not lines or attempts.connected_at(lines[-1]):
        return None
    unreadable = {path for path in map(resolve, _file_names(lines[-1][0])) if observer.is_unreadable(path)}
    return Denial(Action.READ, unreadable.pop()) if len(unreadable) == 1 else None


def _file_names(frame: FrameType) -> Iterator[str]:
    named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
    values = [*frame.f_locals.values(), *frame.f_code.co_consts, *named]
    for value in list(values):
        if type(value) is dict and len(value) < 20:
            values += value.values()
    for value in values[:200]:
        if isinstance(value, str | os.PathLike) and len(os.fspath(value)) < 4096 and os.path.isfile(value):
            yield os.fsdecode(value)


def _suspect(error: BaseException, attempts: Attempts) -> Denial | None:
    """What the keeper would have seen, if the sandbox raised this."""
    if not isinstance(error, OSError):
        return None
    if f"[Errno {errno.EACCES}] Connect call failed" in summarise(error):  # asyncio's, of one address or several
        return Denial(Action.NETWORK, "")
    if _kernel_errno(error) not in _REFUSALS or error.filename:
        return None
    lines = _lines(error)
    if _was_raised_by_python(error):
        return Denial(Action.SYSTEM_CALL, "") if _is_from_ctypes(error) else None
    connection = attempts.connected_at(lines[-1]) if lines else None
    return connection or Denial(Action.OTHER, "")
