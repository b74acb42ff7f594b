"""Following one path of our own tree: a file's content, or its deletion."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Callable
from functools import partial

from hardpoint.host import inotify
from hardpoint.host.readings import Reader
from hardpoint.host.view import Event
from hardpoint.host.walk import Walk
from hardpoint.tasks import forever

_QUIET, _QUIET_WHILE_OPEN = 0.005, 0.2
_MOST_DELAYS = 20


async def follow_file(path: str, changed: Callable[[], None]) -> None:
    """Call `changed` now, and whenever the file at this absolute path may have new content, however it is written."""
    stirred = asyncio.Event()
    writing = False

    def on_event(event: Event) -> bool:
        nonlocal writing
        writing = bool(event.mask & (inotify.MODIFY | inotify.CREATE))
        stirred.set()
        return False

    async def stirs_within(seconds: float) -> bool:
        stirred.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await stirred.wait()
        return stirred.is_set()

    with Reader("/") as reader:
        reader.start(partial(_stamp, path), lambda _: stirred.set(), title=path, absorb=on_event)
        await reader.settle()
        while True:
            stirred.clear()
            writing = False
            changed()
            await stirred.wait()
            for _ in range(_MOST_DELAYS):  # A half-written file can be valid and wrong: let the writer finish.
                if not await stirs_within(_QUIET_WHILE_OPEN if writing else _QUIET):
                    break


def _stamp(path: str, walk: Walk) -> object:
    """Changes with the content. It is all there is to go by where no events come."""
    found = walk.resolve(path)
    if found is None or found.file_type != stat.S_IFREG:
        return found
    if walk.trail:
        walk.trail.add_content(found.path)
    try:
        with open(os.open(found.path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())  # Unlike stat, opening makes NFS ask its server.
    except (FileNotFoundError, PermissionError):
        return None
    return found.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


async def until_gone(path: str) -> None:
    """Return once nothing is at this path."""
    gone = asyncio.Event()

    def take(exists: bool) -> None:
        if not exists:
            gone.set()

    with Reader("/") as reader:
        reader.start(lambda walk: walk.resolve(path) is not None, take, title=path)
        await gone.wait()


async def follow_deletions(path: str, deleted: Callable[[], None]) -> None:
    """Call `deleted` each time this very entry is deleted, however briefly it existed."""
    folder, name = os.path.split(path)
    real_folder, existed = folder, False

    def read(walk: Walk) -> tuple[str, bool, bool]:
        found = walk.resolve(folder)
        walk.resolve(path)
        polled = walk.trail is not None and walk.trail.poll_interval is not None
        return found.path if found else folder, walk.look(path) is not None, polled

    def on_read(state: tuple[str, bool, bool]) -> None:
        nonlocal real_folder, existed
        real_folder, exists, polled = state
        if polled and existed and not exists:
            deleted()
        existed = exists

    def on_event(event: Event) -> bool:
        nonlocal existed
        if event.mask & inotify.DELETE and (event.folder, event.name) == (real_folder, name):
            existed = False
            deleted()
        return False

    with Reader("/") as reader:
        reader.start(read, on_read, title=path, absorb=on_event)
        await forever()
