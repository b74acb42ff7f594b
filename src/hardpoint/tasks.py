"""Owning tasks, and waiting in them.

Every task of the daemon is started here, by a `TaskGroup` or as a `Supervised` job, so none can die unseen: a
group's owner hears of a failure at once, and a supervised job's failure is logged before the job starts again.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

from hardpoint.log import log
from hardpoint.sdk.errors import Error

T = TypeVar("T")
SAFETY_INTERVAL = 60.0


class TaskGroup:
    """Tasks that last no longer than a block of `async with`.

    A child that fails interrupts the block, which then raises the child's error. At the block's end, the children
    that still run are cancelled and awaited. asyncio's own group differs in both: it waits for its children, which
    here mostly run for good, and it wraps their errors in a group that no caller's `except` would match.
    """

    def __init__(self) -> None:
        self._children: set[asyncio.Task[Any]] = set()
        self._failure: BaseException | None = None
        self._closing = False
        self._interrupted = False

    async def __aenter__(self) -> Self:
        self._owner = _current_task()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._closing = True
        if self._interrupted:
            self._owner.uncancel()
        cancelled = isinstance(error, asyncio.CancelledError) and self._owner.cancelling() > 0
        for child in self._children:
            child.cancel()
        while self._children:
            try:
                await asyncio.wait(self._children)
            except asyncio.CancelledError:  # The children's own clean-up still has to end first.
                cancelled = True
        if self._failure and (cancelled or isinstance(error, Exception)):
            _log_superseded(self._failure)
        elif self._failure:
            raise self._failure from self._failure.__cause__
        if cancelled:
            raise asyncio.CancelledError

    def start(self, job: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        child = asyncio.create_task(job)
        self._children.add(child)
        child.add_done_callback(self._child_ended)
        if self._closing:
            child.cancel()
        return child

    def _child_ended(self, child: "asyncio.Task[Any]") -> None:
        self._children.discard(child)
        failure = _failure_of(child)
        if failure is None:
            return
        if self._failure:
            _log_superseded(failure)
            return
        self._failure = failure
        if not self._closing:
            self._interrupted = True
            self._owner.cancel()


def _log_superseded(failure: BaseException) -> None:
    """For a failure that cannot be raised, since its owner is already ending for another cause."""
    if isinstance(failure, Error):  # Foreseen, as when an outage fails two calls at once.
        log.debug("a task that was ending failed: %s", failure)
    else:
        log.error("internal error in a task that was ending", exc_info=failure)


def _failure_of(task: "asyncio.Task[Any]") -> BaseException | None:
    if not task.cancelled():
        return task.exception()
    if task.cancelling():
        return None
    return RuntimeError(f"{task.get_coro()!r} ended by a cancellation that was not meant for it")


def _current_task() -> "asyncio.Task[Any]":
    task = asyncio.current_task()
    assert task is not None
    return task


def is_being_cancelled() -> bool:
    return _current_task().cancelling() > 0


@contextlib.asynccontextmanager
async def background(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run jobs beside a block, as the children of a `TaskGroup`."""
    async with TaskGroup() as tasks:
        for job in jobs:
            tasks.start(job)
        yield


async def supervise(job: Callable[[], Awaitable[None]]) -> None:
    """Run a job to its end, and again after a failure.

    A bug in it must not leave a resource dead in a process that looks alive.
    """
    backoff = Backoff(0.1, 10)
    while True:
        try:
            return await job()
        except (Exception, asyncio.CancelledError) as error:
            if not is_being_cancelled():
                log.exception("internal error; starting this part again")
            elif isinstance(error, asyncio.CancelledError):
                raise
            else:
                log.exception("internal error in a task that was ending")
                return None
        await asyncio.sleep(backoff.next())


class Supervised:
    """A supervised job whose owner is an object and not a block, as when `add` starts it and `remove` stops it."""

    def __init__(self, job: Callable[[], Awaitable[None]], context: contextvars.Context | None = None) -> None:
        self._task = asyncio.create_task(supervise(job), context=context)

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    def cancel(self) -> None:
        if not self._task.cancelling():  # A second cancellation would cut its clean-up short.
            self._task.cancel()

    async def wait(self) -> None:
        await asyncio.wait([self._task])

    async def stop(self) -> None:
        self.cancel()
        await self.wait()


async def isolated(job: Coroutine[Any, Any, T]) -> T:
    """Await a job in a task of its own, for a library that cancels the calling task to report its errors."""
    task = asyncio.create_task(job)
    try:
        await asyncio.wait([task])
    finally:
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # Raised below. If we were cancelled, that must not be hidden.
    return task.result()


async def forever() -> None:
    await asyncio.get_running_loop().create_future()


def until_safety_tick() -> float:
    """Seconds to the next whole minute of the loop's clock, so that all resources share one wake-up."""
    return SAFETY_INTERVAL - asyncio.get_running_loop().time() % SAFETY_INTERVAL


class Backoff:
    """Pauses that double, from `first` up to `cap` seconds."""

    def __init__(self, first: float, cap: float) -> None:
        self._first, self._cap = first, cap
        self._next = first

    def next(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._cap)
        return delay

    def reset(self) -> None:
        self._next = self._first


class Signal:
    """Wakes all who wait for some state to change."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def next(self) -> None:
        """Wait for the next `notify`."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            self._waiters.discard(waiter)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for the condition, tested at each `notify`. False when the time runs out first."""
        if condition():
            return True
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    await self.next()
        except TimeoutError:
            return bool(condition())
        return True


class Debouncer:
    """Turns any number of reports of a change, from any thread, into few wake-ups of one task.

    A report is answered at the loop's next turn. In a storm it waits for a moment of quiet, but an endless storm still
    gets two wake-ups a second.
    """

    _QUIET_IN_A_STORM, _LONGEST_DELAY = 0.03, 0.5
    _CALM_BURST, _CALM_RATE = 10, 40  # More reports than this at once, or in a second, are a storm.

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._signal = Signal()
        self._pending = False
        self._on_its_way = False
        self._last_report = self._loop.time()
        self._credit: float = self._CALM_BURST

    def report(self) -> None:
        if threading.get_ident() == self._thread:
            self._take_report()
        elif not self._on_its_way:
            self._on_its_way = True
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._take_report)

    def _take_report(self) -> None:
        now = self._loop.time()
        earned = (now - self._last_report) * self._CALM_RATE
        self._credit = max(min(self._credit + earned, self._CALM_BURST) - 1, 0)
        self._last_report = now
        self._on_its_way = False
        self._pending = True
        self._signal.notify()

    async def wait(self, timeout: float) -> None:
        """Return when a burst of reports is over, or after the timeout if none comes."""
        if await self._signal.until(lambda: self._pending, timeout):
            latest = self._loop.time() + self._LONGEST_DELAY
            while True:
                await asyncio.sleep(0)  # Take the reports that other threads have already sent.
                quiet = 0 if self._credit else self._QUIET_IN_A_STORM
                remaining = min(self._last_report + quiet, latest) - self._loop.time()
                if remaining <= 0:
                    break
                await asyncio.sleep(remaining)
        self._pending = False
