"""`--jsonl`: calls in, results out in the same order, in bounded memory however many there are."""

import asyncio
import contextlib
import itertools
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from hermes_runner import strict_json
from hermes_runner.calls.caller import Approver, Caller
from hermes_runner.cli import approval_prompt, lines
from hermes_runner.config.values import show_size
from hermes_runner.errors import ConfigError, did_you_mean
from hermes_runner.results.outcome import ErrorType, Failure, dumps
from hermes_runner.runner import Runner
from hermes_sandbox.policy import KB

_RESULTS_HELD = 4  # Each job may run this many calls ahead of a slow one.
_KEYS = ("id", "name", "arguments")
_SHAPE = 'Each line is one object, such as {"id": 1, "name": "word_count", "arguments": {"text": "a b"}}.'


def stream(runner: Runner, jobs: int | None, out: TextIO) -> None:
    with _progress(out) as (advance, pause), contextlib.nullcontext(jobs) if jobs else runner.batch() as width:
        # Calls and answers can't both come from the terminal.
        approve = None if sys.stdin.isatty() else approval_prompt.approver(pause)
        asyncio.run(_stream(runner, width, out, advance, approve))


async def _stream(
    runner: Runner, jobs: int, out: TextIO, advance: Callable[[int], None], approve: Approver | None
) -> None:
    # Room for arguments at their limit with every character escaped. Their own limit is checked with the call.
    longest = 6 * runner.largest_input + 64 * KB
    pending: asyncio.Queue[tuple[asyncio.Task[str], int] | None] = asyncio.Queue(jobs * _RESULTS_HELD)
    running = asyncio.Semaphore(jobs)

    async def start_calls() -> None:
        try:
            async for line in lines.read(sys.stdin.fileno(), longest):
                await running.acquire()
                call = asyncio.create_task(_answer(runner, line, longest, approve))
                call.add_done_callback(lambda _: running.release())
                await pending.put((call, line.offset))
        except OSError as error:
            await pending.put(None)
            raise ConfigError(f"Standard input can't be read: {error.strerror}.") from None
        await pending.put(None)

    reader = asyncio.create_task(start_calls())
    while item := await pending.get():
        out.write(await item[0])
        out.flush()
        advance(item[1])
    await reader


async def _answer(runner: Runner, line: lines.Line, longest: int, approve: Approver | None) -> str:
    call_id = None
    name = ""
    try:
        if line.text is None:
            raise ValueError(f"it is over {show_size(longest)}")
        request = _parse(line.text)
        call_id = request.get("id")
        name = request.get("name", "")
        if (stray := next((key for key in request if key not in _KEYS), None)) is not None:
            raise ValueError(f"it has the unknown key {stray[:50]!r}. {did_you_mean(stray.lower(), _KEYS)}".strip())
        if not isinstance(name, str) or not name:
            raise ValueError('it has no "name"')
    except ValueError as error:
        failure = Failure(ErrorType.INVALID_ARGUMENTS, f"Line {line.number} can't be used: {error}", _SHAPE)
        result = failure.outcome(name if isinstance(name, str) else "").text
    else:
        result = (await runner.aoutcome(name, request.get("arguments"), Caller(approver=approve))).text
    # In strict JSON a line break can only be white space.
    one_line = result.replace("\n", " ").replace("\r", " ")
    return f'{{"id": {dumps(call_id)}, "result": {one_line}}}\n'


def _parse(text: str) -> dict[str, Any]:
    if lines.UNDECODABLE in text:
        raise ValueError("it is not UTF-8")
    try:
        request = _read(text)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg} at column {error.colno})") from None
    if not isinstance(request, dict):
        raise ValueError("it is not a JSON object")
    try:
        json.dumps(request.get("id"), allow_nan=False)
    except (ValueError, RecursionError):
        raise ValueError('its "id" is not a value that JSON can carry') from None
    return request


def _read(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return strict_json.loads_unrounded(text)
    # NaN or a long number in the arguments is the worker's to judge, so it must see what was written.
    request = json.loads(text, parse_float=strict_json.with_digits, object_pairs_hook=strict_json.without_repeats)
    if isinstance(request, dict) and isinstance(request.get("arguments"), dict):
        request["arguments"] = strict_json.as_written(request["arguments"])
    return request


@contextlib.contextmanager
def _progress(out: TextIO) -> Iterator[tuple[Callable[[int], None], approval_prompt.Pause]]:
    """Gives a function to call with how far into the input each finished call was, and one that stills the bar."""
    if not sys.stderr.isatty() or out.isatty() or sys.stdin.isatty():
        yield (lambda _: None), contextlib.nullcontext
        return
    from rich import progress

    from hermes_runner.text.display import console

    columns = (progress.BarColumn(), progress.TextColumn("{task.fields[calls]} calls"), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("", total=lines.size(sys.stdin.fileno()), calls=0)
        calls = itertools.count(1)

        @contextlib.contextmanager
        def pause() -> Iterator[None]:
            bar.stop()
            try:
                yield
            finally:
                bar.start()

        yield (lambda offset: bar.update(task, completed=offset, calls=next(calls))), pause
