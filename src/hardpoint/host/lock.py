import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Callable


@contextlib.asynccontextmanager
async def file_lock(path: str, poll: float, waiting: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
    """A lock between processes, which a `kill -9` releases. The kernel offers no event for it, so waiting polls."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                waiting()
                await asyncio.sleep(poll)
        yield
    finally:
        os.close(descriptor)
