"""A plugin's own thread, for hooks that block."""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Any

_Job = tuple[str, Callable[[], Any], "asyncio.Future[Any]", contextvars.Context]


class Worker:
    """Runs jobs one at a time. It is a daemon thread, so one that is stuck does not delay the exit."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] | None = None
        self.busy_with: str | None = None

    def submit(self, name: str, job: Callable[[], Any]) -> "asyncio.Future[Any]":
        """A job whose future is cancelled before its turn never runs."""
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            threading.Thread(target=self._work, args=[self._jobs], name="hardpoint-hooks", daemon=True).start()
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((name, job, future, contextvars.copy_context()))
        return future

    def close(self) -> None:
        if self._jobs:
            self._jobs.put(None)
        self._jobs = None

    def _work(self, jobs: "queue.SimpleQueue[_Job | None]") -> None:
        for name, job, future, context in iter(jobs.get, None):
            if future.cancelled():
                continue
            self.busy_with = name
            outcome = context.run(job)
            self.busy_with = None
            with contextlib.suppress(RuntimeError):  # The loop has closed in the meantime.
                future.get_loop().call_soon_threadsafe(_deliver, future, outcome)


def _deliver(future: "asyncio.Future[Any]", outcome: object) -> None:
    if not future.done():
        future.set_result(outcome)
