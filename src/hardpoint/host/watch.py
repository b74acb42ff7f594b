"""Learning that what a walk saw has changed."""

import asyncio
import os
from collections.abc import Callable
from typing import Self

from hardpoint.host.inotify import CONTENT, ENTRIES, Hub
from hardpoint.host.walk import Trail

POLL_INTERVAL = 0.25


class Watcher:
    """Calls `changed` when an entry on the trail comes or goes. Polls where inotify cannot help."""

    def __init__(self, changed: Callable[[], None], inspect: Callable[[str, int], None] | None = None) -> None:
        """`inspect` sees each event's path and kind first."""
        self._changed = changed
        self._inspect = inspect
        self._hub = Hub.acquire()
        self._trail = Trail()
        self._watches: dict[str, int] = {}
        self._poll: asyncio.TimerHandle | None = None
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.follow(Trail())
        self._closed = True
        self._hub.release()

    def follow(self, trail: Trail) -> bool:
        """Watch this trail in place of the last. True if a watch is new: the caller must then look again."""
        self._trail = trail
        wanted = dict.fromkeys([*trail.names, *trail.patterns], ENTRIES) | dict.fromkeys(trail.files, CONTENT)
        before, self._watches = self._watches, {}
        unwatched = raced = False
        for path, mask in wanted.items():
            try:
                self._watches[path] = self._hub.add(path, mask, self._on_event)
            except (FileNotFoundError, NotADirectoryError):
                raced = raced or path in before
            except PermissionError:  # An ancestor that we may pass through but not read rarely changes.
                unwatched = unwatched or path in trail.patterns or path in trail.files
            except OSError:
                unwatched = True
        for path, watch in before.items():
            if self._watches.get(path) != watch:
                self._hub.remove(watch, path, self._on_event)
        if self._poll:
            self._poll.cancel()
        self._poll = asyncio.get_running_loop().call_later(POLL_INTERVAL, self._on_poll) if unwatched else None
        return raced or any(before.get(path) != watch for path, watch in self._watches.items())

    @property
    def polling(self) -> bool:
        return self._poll is not None

    def _on_poll(self) -> None:
        self._poll = asyncio.get_running_loop().call_later(POLL_INTERVAL, self._on_poll)
        self._changed()

    def _on_event(self, path: str, name: str | None, mask: int) -> None:
        if self._closed:
            return
        if (
            name is None
            or name in self._trail.names.get(path, ())
            or any(pattern.fullmatch(name) for pattern in self._trail.patterns.get(path, ()))
        ):
            if self._inspect:
                self._inspect(os.path.join(path, name or ""), mask)
            self._changed()
