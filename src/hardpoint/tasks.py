"""Owning tasks, and waiting in them.

Every task of the daemon is started here, by a `TaskGroup` or as a `Supervised` job, so none can die unseen: a
group's owner hears of a failure at once, and a supervised job's failure is logged before the job starts again.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

from hardpoint.log import log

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
            log.error("internal error in a task that was ending", exc_info=self._failure)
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
            log.error("internal error in a task that was ending", exc_info=failure)
            return
        self._failure = failure
        if not self._closing:
            self._interrupted = True
            self._owner.cancel()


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
    """Run a job for good. A bug in it must not leave a resource dead in a process that looks alive."""
    backoff = Backoff(0.1, 10)
    while True:
        try:
            await job()
        except (Exception, asyncio.CancelledError) as error:
            if not is_being_cancelled():
                log.exception("internal error; starting this part again")
            elif isinstance(error, asyncio.CancelledError):
                raise
            else:
                log.exception("internal error in a task that was ending")
                return
        await asyncio.sleep(backoff.next())


class Supervised:
    """A supervised job whose owner is an object and not a block, as when `add` starts it and `remove` stops it."""

    def __init__(self, job: Callable[[], Awaitable[None]], context: contextvars.Context | None = None) -> None:
        self._task = asyncio.create_task(supervise(job), context=context)

    def cancel(self) -> None:
        if not self._task.cancelling():  # A second cancellation would cut its clean-up short.
            self._task.cancel()

    async def stop(self) -> None:
        self.cancel()
        await asyncio.wait([self._task])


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

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for the condition, tested at each `notify`. False when the time runs out first."""
        if condition():
            return True
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    waiter = asyncio.get_running_loop().create_future()
                    self._waiters.add(waiter)
                    try:
                        await waiter
                    finally:
                        self._waiters.discard(waiter)
        except TimeoutError:
            return bool(condition())
        return True


async def stop(*tasks: "asyncio.Task[Any]") -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()


async def abandon(task: "asyncio.Task[Any]") -> None:
    if task.cancel():
        await asyncio.wait([task])
    if not task.cancelled():
        task.exception()
