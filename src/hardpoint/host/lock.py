"""Locks between processes, for two instances that overlap during an upgrade. A `kill -9` releases them."""

import asyncio
import contextlib
import fcntl
import io
import os
from collections.abc import AsyncIterator, Callable, Iterator

from hardpoint.threads import Lane


def _open(path: str) -> io.FileIO:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    return io.FileIO(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))


@contextlib.contextmanager
def held_briefly(path: str) -> Iterator[None]:
    """For a few reads and writes on a thread. It blocks until the lock is free."""
    with _open(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextlib.asynccontextmanager
async def held_for_long(path: str, poll: float, waiting: Callable[[], None]) -> AsyncIterator[None]:
    """For a task. The kernel offers no event for a lock, so waiting polls, and calls `waiting` each time."""
    with await Lane().run(_open, path) as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                waiting()
                await asyncio.sleep(poll)
        yield
