"""The kubelet's plugin folder, watched once for all resources.

It says which run of the kubelet is there, and which sockets each resource has, ours and other instances'. An event for
one socket wakes only its resource. The folder is read on the event loop: it is on the kubelet's own disk, where our
sockets are bound too, and a restarted kubelet leaves little time.
"""

import asyncio
import contextlib
import os
import re
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator

from hardpoint.host import files, inotify, sockets
from hardpoint.host.view import POLL_INTERVAL, Event, HostView, Trail
from hardpoint.host.walk import HostError, Walk
from hardpoint.log import log
from hardpoint.model.names import PLUGIN_DIR
from hardpoint.tasks import Signal, until_safety_tick
from hardpoint.wire.client import Client

_OUR_SOCKETS = re.compile(r"hp-.*([0-9a-f]{8})-[0-9a-f]{6}\.sock")
_REGISTRATIONS_AT_ONCE = 32


def _tag(resource: str) -> str:
    return f"{zlib.crc32(resource.encode()):08x}"


class PluginFolder:
    """The daemon runs it, and each device plugin front subscribes to it."""

    def __init__(self, path: str, kubelet_socket: str) -> None:
        self.path = os.path.abspath(path)
        self.kubelet_socket = os.path.abspath(kubelet_socket)
        self.kubelet = files.identity(self.kubelet_socket)
        """Differs for each run of the kubelet. None while there is no socket."""
        self._seen_a_kubelet = self.kubelet is not None
        self._subscribers: dict[str, set[Callable[[], None]]] = {}
        self._sockets: dict[str, set[str]] = {}
        self._newest: dict[str, str] = {}
        self._signal = Signal()
        self._outdated = False
        self._turns = asyncio.Semaphore(_REGISTRATIONS_AT_ONCE)
        self._dialing = asyncio.Lock()
        self._client: tuple[Client, object] | None = None
        self._client_users: Counter[Client] = Counter()

    @contextlib.contextmanager
    def subscription(self, resource: str, changed: Callable[[], None]) -> Iterator[None]:
        """`changed` is called when the kubelet's socket or one of this resource's may have come or gone."""
        subscribers = self._subscribers.setdefault(_tag(resource), set())
        subscribers.add(changed)
        try:
            yield
        finally:
            subscribers.discard(changed)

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
        return [os.path.join(self.path, name) for name in self._sockets.get(_tag(resource), ())]

    def remove_dead_sockets(self, resource: str) -> None:
        sockets.remove_if_dead(filter(sockets.is_socket, self.sockets_of(resource)))

    def has_live_socket(self, resource: str) -> bool:
        return not all(map(sockets.is_dead, self.sockets_of(resource)))

    @contextlib.asynccontextmanager
    async def kubelet_client(self) -> AsyncIterator[Client]:
        """Resources that register at the same time share one connection. Raises OSError if nothing listens."""
        async with self._turns:
            async with self._dialing:
                if self._client is None or self._client[1] != self.kubelet:
                    kubelet = self.kubelet
                    self._client = await Client.connect(self.kubelet_socket), kubelet
                client = self._client[0]
            self._client_users[client] += 1
            failed = True
            try:
                yield client
                failed = False
            finally:
                self._client_users[client] -= 1
                unused = not self._client_users[client]
                if (failed or unused) and self._client and self._client[0] is client:
                    self._client = None
                if unused:
                    del self._client_users[client]
                    client.close()

    async def run(self) -> None:
        view = HostView.acquire()
        trail = Trail(view, self._take_event)
        try:
            while True:
                self._outdated = False
                trail, before = Trail(view, self._take_event), trail
                with contextlib.closing(before):
                    self._look(trail)
                await asyncio.sleep(0)
                await self._signal.until(lambda: self._outdated, trail.poll_interval or until_safety_tick())
        finally:
            trail.close()
            view.release()

    def _look(self, trail: Trail) -> None:
        walk = Walk("/", trail)
        try:
            walk.resolve(self.kubelet_socket)
            folder = walk.resolve(self.path)
            names = walk.names(folder.path, _OUR_SOCKETS) if folder else []
        except HostError:
            trail.poll(POLL_INTERVAL)
            return
        self._sockets = {}
        for match in filter(None, map(_OUR_SOCKETS.fullmatch, names)):
            self._sockets.setdefault(match[1], set()).add(match[0])
        kubelet = files.identity(self.kubelet_socket)
        if kubelet and kubelet != self.kubelet:
            verb = "restarted" if self._seen_a_kubelet else "started"
            log.info("the kubelet %s: %s is new", verb, self.kubelet_socket)
            self._seen_a_kubelet = True
        self.kubelet = kubelet
        for tag in self._subscribers:
            self._notify(tag)

    def _take_event(self, event: Event) -> None:
        match = _OUR_SOCKETS.fullmatch(event.name or "")
        if match is None:
            self._outdated = True
            self._signal.notify()
            return
        name, tag = match[0], match[1]
        if event.mask & (inotify.CREATE | inotify.MOVED_TO):
            self._sockets.setdefault(tag, set()).add(name)
            if tag in self._newest:
                self._newest[tag] = name
        else:
            self._sockets.get(tag, set()).discard(name)
        self._notify(tag)

    def _notify(self, tag: str) -> None:
        for changed in self._subscribers.get(tag, ()):
            changed()
