"""Waiting, retrying and ending tasks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

SAFETY_INTERVAL = 60.0


def until_safety_tick() -> float:
    """Seconds to the next whole minute of the loop's clock, so that all resources share one wake-up."""
    return SAFETY_INTERVAL - asyncio.get_running_loop().time() % SAFETY_INTERVAL


class Backoff:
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


async def forever() -> None:
    await asyncio.get_running_loop().create_future()


async def stop(*tasks: "asyncio.Task[Any]") -> None:
    """Cancel tasks and wait for them. Raises what any of them failed with."""
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()


async def abandon(task: "asyncio.Task[Any]") -> None:
    """Cancel a task and wait for it. Its error is not raised, so it cannot hide the caller's own cancellation."""
    if task.cancel():
        await asyncio.wait([task])
    if not task.cancelled():
        task.exception()


@contextlib.asynccontextmanager
async def running(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run jobs in the background for the length of a block."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        await stop(*tasks)
