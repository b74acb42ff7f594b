import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from hardpoint.host.walk import Walk
from hardpoint.host.watch import Watcher
from hardpoint.log import Notes
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import StrPath
from hardpoint.sdk.plugin import Plugin
from hardpoint.tasks import forever


class HostSource(Plugin):
    """A source that reads the host's files, and looks again when any entry that it looked at changes."""

    def __init__(self, host_root: StrPath) -> None:
        self._root = os.fspath(host_root)
        self._notes = Notes()
        self._watching: dict[Watcher, Callable[[], None]] = {}
        self._scanned = False

    def _scan(self, walk: Walk, notes: list[str]) -> Sequence[Device]:
        """Add to `notes` why something is not a device."""
        raise NotImplementedError

    async def discover(self) -> Sequence[Device]:
        walk = Walk(self._root)
        notes: list[str] = []
        devices = self._scan(walk, notes)
        self._scanned = True
        self._notes.set(notes + [f"cannot read {path}: {cause}" for path, cause in walk.unreadable.items()])
        for watcher, changed in self._watching.items():
            if watcher.follow(walk.trail):
                changed()
        return devices

    async def watch(self, changed: Callable[[], None]) -> None:
        with Watcher(changed) as watcher:
            self._watching[watcher] = changed
            try:
                if self._scanned:
                    changed()
                await forever()
            finally:
                del self._watching[watcher]


def numa_for_all_or_none(devices: list[Device]) -> list[Device]:
    """Strict topology policies never pick a device without a node from a list where others have one."""
    if all(device.numa_nodes for device in devices):
        return devices
    return [replace(device, numa_nodes=()) if device.numa_nodes else device for device in devices]
