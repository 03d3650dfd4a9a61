"""The event loop's default executor, where calls run side by side. A job belongs to the call that made it."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from hermes_sandbox.worker import current_call

T = TypeVar("T")

_jobs: contextvars.ContextVar[set[Future[Any]] | None] = contextvars.ContextVar("jobs", default=None)


class Executor(ThreadPoolExecutor):
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        # The context lets the job report progress.
        job = super().submit(contextvars.copy_context().run, fn, *args, **kwargs)
        jobs = _jobs.get()
        if jobs is not None:
            jobs.add(job)
            job.add_done_callback(jobs.discard)
        return job


@contextlib.asynccontextmanager
async def owning_jobs() -> AsyncIterator[None]:
    """A thread can't be stopped, so a call that is cancelled isn't over until its jobs have returned."""
    jobs: set[Future[Any]] = set()
    _jobs.set(jobs)
    try:
        yield
    finally:
        if jobs and current_call.is_cancelled():
            await asyncio.gather(*map(asyncio.wrap_future, jobs.copy()), return_exceptions=True)
