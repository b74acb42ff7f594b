"""Following one file."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from hardpoint.host import inotify
from hardpoint.host.walk import trail_to
from hardpoint.host.watch import Watcher
from hardpoint.tasks import until_safety_tick

_QUIET, _QUIET_WHILE_OPEN = 0.005, 0.2
_MOST_DELAYS = 20


async def follow_file(path: str | os.PathLike[str], changed: Callable[[], None]) -> None:
    """Call `changed` now, and whenever the file may have new content, however it is written."""
    event = asyncio.Event()
    writing = False

    def inspect(_: str, mask: int) -> None:
        nonlocal writing
        writing = bool(mask & (inotify.MODIFY | inotify.CREATE))

    async def event_within(seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
        happened = event.is_set()
        event.clear()
        return happened

    with Watcher(event.set, inspect) as watcher:
        while True:
            while watcher.follow(trail_to(os.fspath(path), content=True)):
                pass
            writing = False
            changed()
            if not await event_within(until_safety_tick()):
                continue
            for _ in range(_MOST_DELAYS):  # A half-written file can be valid and wrong: let the writer finish.
                watcher.follow(trail_to(os.fspath(path), content=True))
                if not await event_within(_QUIET_WHILE_OPEN if writing else _QUIET):
                    break


async def follow_deletions(path: str, deleted: Callable[[], None]) -> None:
    """Call `deleted` each time this very entry is deleted, however briefly it existed."""
    event = asyncio.Event()
    existed = False

    def inspect(where: str, mask: int) -> None:
        folder, name = os.path.split(path)
        if mask & inotify.DELETE and where == os.path.join(os.path.realpath(folder), name):
            deleted()

    with Watcher(event.set, inspect) as watcher:
        while True:
            event.clear()
            watcher.follow(trail_to(path))
            exists = os.path.lexists(path)
            if watcher.polling and existed and not exists:
                deleted()
            existed = exists
            await event.wait()
