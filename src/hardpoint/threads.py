"""Running what may block on threads, so that the event loop never waits for a disk, a driver or a fork.

Work goes in through a `Lane`, which bounds how many threads its owner can tie up. Behind all lanes is one pool for
the process. It runs jobs one after another on a single thread, which is fastest under the GIL, and adds a thread
only while the running jobs make no progress. So a job that hangs delays other lanes by milliseconds.
All threads are daemon threads: one that is stuck does not delay the exit.
"""

import asyncio
import contextlib
import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
_Job = Callable[[], None]

# Waiting jobs get another thread once no job has begun for this long, times the number that run.
_STALL, _LONGEST_STALL = 0.005, 0.1


class Lane:
    """One owner's jobs. They begin in order, and at most `width` run at once."""

    def __init__(self, width: int = 1) -> None:
        self._free = width
        self._backlog: deque[_Job] = deque()
        self._lock = threading.Lock()

    def run(self, function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """A call whose future is cancelled before its turn never runs. One that has begun runs to its end."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.submit(partial(call_for, future, partial(contextvars.copy_context().run, function, *arguments)))
        return future

    def submit(self, job: _Job) -> None:
        """From any thread, for a job that raises nothing and whose end nobody awaits."""
        with self._lock:
            if not self._free:
                self._backlog.append(job)
                return
            self._free -= 1
        _pool.put(partial(self._run_and_pass_on, job))

    def _run_and_pass_on(self, job: _Job) -> None:
        try:
            job()
        finally:
            with self._lock:
                following = self._backlog.popleft() if self._backlog else None
                self._free += following is None
            if following:  # To the back of the pool's queue, so that lanes take turns.
                _pool.put(partial(self._run_and_pass_on, following), by_a_worker=True)


def call_for(future: "asyncio.Future[T]", function: Callable[[], T]) -> None:
    """Call a function on this thread, unless the future is cancelled, and hand its outcome to the future's loop."""
    if future.cancelled():
        return
    try:
        settle = partial(future.set_result, function())
    except StopIteration as error:  # A future refuses this one.
        settle = partial(future.set_exception, RuntimeError(repr(error)))
    except BaseException as error:
        settle = partial(future.set_exception, error)
    with contextlib.suppress(RuntimeError):  # The loop has closed in the meantime.
        future.get_loop().call_soon_threadsafe(_settle_unless_cancelled, future, settle)


def _settle_unless_cancelled(future: "asyncio.Future[Any]", settle: _Job) -> None:
    if not future.cancelled():
        settle()


class _Pool:
    """The threads. Each either runs a job or is the one spare, which watches the queue. When idle, only it is left."""

    def __init__(self) -> None:
        self._queue: deque[_Job] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._running = 0
        self._last_begun = 0.0
        self._has_spare = False
        self._spare_sleeps = False

    def put(self, job: _Job, *, by_a_worker: bool = False) -> None:
        with self._changed:
            self._queue.append(job)
            if not by_a_worker:  # That one is about to look at the queue itself.
                self._alert_spare()

    def _alert_spare(self) -> None:
        if self._spare_sleeps:
            self._spare_sleeps = False
            self._changed.notify()
        elif not self._has_spare:
            # At the limit of threads, the jobs wait for a running one or for the next attempt.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._work, name="hardpoint-io", daemon=True).start()
                self._has_spare = True

    def _work(self) -> None:
        with self._changed:
            job: _Job | None = self._wait_as_spare()
        while job:
            try:
                job()
            except BaseException as error:
                threading.excepthook(threading.ExceptHookArgs([type(error), error, error.__traceback__, None]))
            job = None  # What it refers to must not live on while we sleep.
            job = self._next()

    def _next(self) -> _Job | None:
        with self._changed:
            self._running -= 1
            if self._queue:
                return self._begin()
            if self._has_spare:
                return None
            self._has_spare = True
            return self._wait_as_spare()

    def _wait_as_spare(self) -> _Job:
        while True:
            if not self._queue:
                self._spare_sleeps = True
                self._changed.wait()
                continue
            patience = self._last_begun + min(_STALL * self._running, _LONGEST_STALL) - time.monotonic()
            if patience <= 0:
                self._has_spare = False
                return self._begin()
            self._changed.wait(patience)

    def _begin(self) -> _Job:
        job = self._queue.popleft()
        self._running += 1
        self._last_begun = time.monotonic()
        if self._queue:
            self._alert_spare()
        return job


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
os.register_at_fork(after_in_child=_start_afresh)  # A child has none of the threads.
