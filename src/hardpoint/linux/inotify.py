"""One inotify instance for each event loop: Linux allows a user only 128 by default."""

import asyncio
import contextlib
import contextvars
import errno
from collections.abc import Callable
from weakref import WeakKeyDictionary

from asyncinotify import Inotify, Mask, Watch

from hardpoint.support.log import Notices, log

ENTRIES = Mask.CREATE | Mask.DELETE | Mask.MOVED_FROM | Mask.MOVED_TO | Mask.ONLYDIR | Mask.MASK_ADD
CONTENT = Mask.MODIFY | Mask.CLOSE_WRITE | Mask.MASK_ADD
_EVENTS_PER_TURN = 4096
_LIMITS = {errno.ENOSPC: "fs.inotify.max_user_watches", errno.EMFILE: "fs.inotify.max_user_instances"}

Listener = Callable[[str, str | None, Mask], None]
"""Takes the watched path, the entry's name (None for the path itself) and the event."""


class Hub:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._inotify: Inotify | None = None
        self._listeners: dict[Watch, set[tuple[Listener, str]]] = {}
        self._users = 0
        self._notices = Notices()

    @classmethod
    def acquire(cls) -> "Hub":
        loop = asyncio.get_running_loop()
        if loop not in _hubs:
            _hubs[loop] = cls()
        _hubs[loop]._users += 1
        return _hubs[loop]

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            del _hubs[self._loop]
            if self._inotify:
                self._loop.remove_reader(self._inotify.fd)
                self._inotify.close()

    def add(self, path: str, mask: Mask, listener: Listener) -> Watch:
        """Raises OSError where the path cannot be watched; a limit that is used up is also logged."""
        try:
            watch = self._open().add_watch(path, mask)
        except OSError as error:
            if limit := _LIMITS.get(error.errno or 0):
                notice = f"inotify's limit is used up, so changes are found by polling; raise the sysctl {limit}"
                contextvars.Context().run(self._notices.set, [notice])
            raise
        self._listeners.setdefault(watch, set()).add((listener, path))
        return watch

    def remove(self, watch: Watch, path: str, listener: Listener) -> None:
        listeners = self._listeners.get(watch)
        if listeners is None:
            return
        listeners.discard((listener, path))
        if not listeners and self._inotify:
            del self._listeners[watch]
            with contextlib.suppress(OSError):  # The kernel drops a watch with its file.
                self._inotify.rm_watch(watch)

    def _open(self) -> Inotify:
        if self._inotify is None:
            self._inotify = Inotify(cache_size=64, sync_timeout=0)
            contextvars.Context().run(self._loop.add_reader, self._inotify.fd, self._read, self._inotify)
        return self._inotify

    def _read(self, inotify: Inotify) -> None:
        for count, event in enumerate(inotify):
            if Mask.Q_OVERFLOW in event.mask:
                log.warning("the inotify event queue overflowed; looking at everything again")
                listeners = set().union(*self._listeners.values())
            else:
                listeners = set(self._listeners.get(event.watch, ())) if event.watch else set()
            name = str(event.name) if event.name else None
            for listener, path in listeners:
                listener(path, name, event.mask)
            if count == _EVENTS_PER_TURN:  # Let calls be answered during a flood.
                self._loop.call_soon(self._resume, inotify)
                return

    def _resume(self, inotify: Inotify) -> None:
        if self._users:
            self._read(inotify)


_hubs: WeakKeyDictionary[asyncio.AbstractEventLoop, Hub] = WeakKeyDictionary()
