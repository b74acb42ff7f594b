"""One inotify instance for each event loop: Linux allows a user only 128 by default."""

import asyncio
import contextvars
import ctypes
import errno
import os
import struct
from collections.abc import Callable
from weakref import WeakKeyDictionary

from hardpoint.log import Notes, log

MODIFY, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x8, 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _ONLY_FOLDER, _ADD_TO_MASK = 0x4000, 0x1000000, 0x20000000
ENTRIES = CREATE | DELETE | MOVED_FROM | MOVED_TO | _ONLY_FOLDER
CONTENT = MODIFY | CLOSE_WRITE
_EVENT = struct.Struct("iIII")
_LIMITS = {errno.ENOSPC: "fs.inotify.max_user_watches", errno.EMFILE: "fs.inotify.max_user_instances"}
_libc = ctypes.CDLL(None, use_errno=True)

Listener = Callable[[str, str | None, int], None]
"""Takes the watched path, the entry's name (None for the path itself) and the event's mask."""


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Hub:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._descriptor: int | None = None
        self._listeners: dict[int, set[tuple[Listener, str]]] = {}
        self._users = 0
        self._notes = Notes()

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
            if self._descriptor is not None:
                self._loop.remove_reader(self._descriptor)
                os.close(self._descriptor)

    def add(self, path: str, mask: int, listener: Listener) -> int:
        """Raises OSError where the path cannot be watched; a limit that is used up is also logged."""
        try:
            watch = _checked(_libc.inotify_add_watch(self._open(), os.fsencode(path), mask | _ADD_TO_MASK))
        except OSError as error:
            if limit := _LIMITS.get(error.errno or 0):
                note = f"inotify's limit is used up, so changes are found by polling; raise the sysctl {limit}"
                contextvars.Context().run(self._notes.set, [note])
            raise
        self._listeners.setdefault(watch, set()).add((listener, path))
        return watch

    def remove(self, watch: int, path: str, listener: Listener) -> None:
        listeners = self._listeners[watch]
        listeners.discard((listener, path))
        if not listeners:
            del self._listeners[watch]
            _libc.inotify_rm_watch(self._descriptor, watch)  # Fails if the kernel dropped it with its file.

    def _open(self) -> int:
        if self._descriptor is None:
            self._descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
            contextvars.Context().run(self._loop.add_reader, self._descriptor, self._read, self._descriptor)
        return self._descriptor

    def _read(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, 65536)
        except BlockingIOError:
            return
        end = 0
        while end < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, end)
            end += _EVENT.size + length
            name = os.fsdecode(data[end - length : end].rstrip(b"\0")) or None
            listeners = set(self._listeners.get(watch, ()))
            if mask & _OVERFLOW:
                log.warning("the inotify event queue overflowed; looking at everything again")
                listeners = listeners.union(*self._listeners.values())
            for listener, path in listeners:
                listener(path, name, mask)


_hubs: WeakKeyDictionary[asyncio.AbstractEventLoop, Hub] = WeakKeyDictionary()
