"""An event loop on a thread of its own, with a clock that can be moved."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from hardpoint.daemon.process import DaemonThreads, finish, run_until_done

T = TypeVar("T")


class _MovableClockLoop(asyncio.SelectorEventLoop):
    offset = 0.0

    def time(self) -> float:
        return super().time() + self.offset


class Background:
    """Runs coroutines for callers on other threads, until `close`."""

    def __init__(self) -> None:
        self.loop = _MovableClockLoop()
        self.loop.set_default_executor(DaemonThreads())
        self._closed = self.loop.create_future()
        self._thread = threading.Thread(target=self._work, name="hardpoint-kubelet", daemon=True)
        self._thread.start()

    def run(self, job: Coroutine[Any, Any, T], timeout: float | None) -> T:
        """Raises TimeoutError, by the real clock."""
        future = asyncio.run_coroutine_threadsafe(job, self.loop)
        try:
            return future.result(timeout)
        finally:
            future.cancel()

    def call(self, function: Callable[[], T], timeout: float) -> T:
        async def job() -> T:
            return function()

        return self.run(job(), timeout)

    async def advance(self, seconds: float) -> None:
        self.loop.offset += seconds
        for _ in range(20):  # Let what is now due run, and what that wakes in turn.
            await asyncio.sleep(0)

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closed.cancel)
        self._thread.join(5)

    def _work(self) -> None:
        run_until_done(self.loop, self._closed)
        finish(self.loop)
