"""Other instances that serve the same resource, as during an upgrade.

When the instance that registered last leaves, the kubelet stops the resource and tells the
other one nothing. So each holds an idle connection to the other, which ends even on `kill -9`.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterable

from hardpoint.host import sockets


class Siblings:
    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._loop = asyncio.get_running_loop()
        self._connections: dict[str, socket.socket] = {}
        self._any_left = False

    @property
    def all_left(self) -> bool:
        return self._any_left and not self._connections

    def meet(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self._connections:
                with contextlib.suppress(OSError):
                    self._connections[path] = sockets.connect(path)
                    self._loop.add_reader(self._connections[path], self._read, path)

    def expect(self, path: str) -> None:
        """This one came after us, so it counts even if it has left before we could meet."""
        self.meet([path])
        self._any_left |= path not in self._connections

    def close(self) -> None:
        for path in list(self._connections):
            self._drop(path)

    def _read(self, path: str) -> None:
        try:
            if self._connections[path].recv(4096):
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        self._drop(path)
        self._any_left = True
        self._changed()

    def _drop(self, path: str) -> None:
        connection = self._connections.pop(path)
        self._loop.remove_reader(connection)
        connection.close()
