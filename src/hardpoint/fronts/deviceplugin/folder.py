"""The kubelet's plugin folder, watched once for all resources."""

import asyncio
import os
import re
import zlib
from collections.abc import Callable

from hardpoint.host import inotify, sockets
from hardpoint.host.walk import Walk
from hardpoint.host.watch import Watcher
from hardpoint.log import log
from hardpoint.model.names import PLUGIN_DIR
from hardpoint.tasks import Signal, until_safety_tick

_OUR_SOCKETS = re.compile(r"hp-.*([0-9a-f]{8})-[0-9a-f]{6}\.sock")


def _tag(resource: str) -> str:
    return f"{zlib.crc32(resource.encode()):08x}"


class PluginFolder:
    def __init__(self, path: str, kubelet_socket: str) -> None:
        self.path = os.path.abspath(path)
        self.kubelet_socket = os.path.abspath(kubelet_socket)
        self.kubelet = sockets.identity(self.kubelet_socket)
        """Differs for each run of the kubelet; None while there is no socket."""
        self.listeners: set[Callable[[], None]] = set()
        self._sockets: dict[str, list[str]] = {}
        self._newest: dict[str, str] = {}
        self._signal = Signal()
        self._stale = False
        self._seen_a_kubelet = self.kubelet is not None

    def fresh_socket(self, resource: str) -> str:
        """The path fits 107 bytes both here and where the kubelet usually sees the folder."""
        end = f"{_tag(resource)}-{os.urandom(3).hex()}.sock"
        room = sockets.MAX_PATH_BYTES - max(len(os.fsencode(self.path)), len(PLUGIN_DIR)) - len(f"/hp--{end}")
        readable = resource.partition("/")[2][: max(room, 0)]
        name = self._newest[_tag(resource)] = f"hp-{readable}-{end}" if readable else f"hp-{end}"
        return os.path.join(self.path, name)

    def newest_socket(self, resource: str) -> str:
        """The last one that anyone made for the resource since we first did. It may be gone."""
        return os.path.join(self.path, self._newest[_tag(resource)])

    def sockets_of(self, resource: str) -> list[str]:
        return self._sockets.get(_tag(resource), [])

    def remove_dead_sockets(self, resource: str) -> None:
        sockets.remove_if_dead(filter(sockets.is_socket, self.sockets_of(resource)))

    async def run(self) -> None:
        with Watcher(self._changed, self._on_event) as watcher:
            while True:
                self._stale = False
                while self._look(watcher):
                    pass
                for listener in list(self.listeners):
                    listener()
                await asyncio.sleep(0)
                await self._signal.until(lambda: self._stale, until_safety_tick())

    def _on_event(self, path: str, mask: int) -> None:
        match = _OUR_SOCKETS.fullmatch(os.path.basename(path))
        if match and mask & inotify.CREATE and match[1] in self._newest:
            self._newest[match[1]] = match[0]

    def _changed(self) -> None:
        self._stale = True
        self._signal.notify()

    def _look(self, watcher: Watcher) -> bool:
        walk = Walk()
        walk.resolve(self.kubelet_socket)
        folder = walk.resolve(self.path)
        self._sockets = {}
        for match in walk.list(folder.path, _OUR_SOCKETS) if folder else []:
            self._sockets.setdefault(match[1], []).append(os.path.join(self.path, match[0]))
        kubelet = sockets.identity(self.kubelet_socket)
        if kubelet and kubelet != self.kubelet:
            log.info(
                "the kubelet %s: %s is new", "restarted" if self._seen_a_kubelet else "started", self.kubelet_socket
            )
            self._seen_a_kubelet = True
        self.kubelet = kubelet
        return watcher.follow(walk.trail)
