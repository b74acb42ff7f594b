import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence

from hardpoint.compat.generic_device_plugin import usb
from hardpoint.compat.generic_device_plugin.grouping import DeviceSet, Member, devices_of, path_sets
from hardpoint.compat.generic_device_plugin.specs import Group
from hardpoint.host.walk import Walk
from hardpoint.model.merge import Entry
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits
from hardpoint.sdk.plugin import Request
from hardpoint.sdk.values import is_utf8
from hardpoint.sources.host import HostSource
from hardpoint.tasks import background

_POLL_INTERVAL = 5.0  # The original's.


class GenericDevices(HostSource):
    """The groups of one spec."""

    linger = 0

    def __init__(self, groups: Sequence[Group], host_root: str) -> None:
        super().__init__(host_root)
        self.allocations = 0
        self._groups = groups
        self._has_usb = any(group.usb for group in groups)
        self._sets: list[DeviceSet] = []
        self._devices: list[Device] = []

    def _scan(self, walk: Walk, notes: list[str]) -> Sequence[Device]:
        sets = []
        for found in self._find(walk):
            if is_utf8(found.identity):
                sets.append(found)
            else:
                notes.append(f"skipped {found.identity!r:.200}: the kubelet takes only paths that are UTF-8")
        if sets != self._sets:
            self._devices, self._sets = devices_of(sets), sets
        return self._devices

    def _find(self, walk: Walk) -> Iterator[DeviceSet]:
        for group in self._groups:
            yield from path_sets([(spec, spec.glob.matches(walk)) for spec in group.paths], group.copies)
        attached = usb.attached(walk) if self._has_usb else []
        for group in self._groups:
            if nodes := usb.selected(group.usb, attached):
                yield DeviceSet(tuple(map(Member, nodes)), group.copies)

    async def watch(self, changed: Callable[[], None]) -> None:
        """The kernel's own trees send no events, and a pod that selects USB devices need not see the host's /dev."""
        patterns = (spec.glob.text for group in self._groups for spec in group.paths)
        if self._has_usb or any(pattern.startswith(("/sys/", "/proc/")) for pattern in patterns):
            async with background(_poll(changed)):
                await super().watch(changed)
        else:
            await super().watch(changed)

    async def on_allocate(self, request: Request) -> Edits:
        """Of the original's entries for one container path the kubelet keeps the first; a merge would widen it."""
        self.allocations += 1
        parts = [device.edits for device in request.devices]
        return Edits(
            _first_at_each_path(node for part in parts for node in part.nodes),
            _first_at_each_path(mount for part in parts for mount in part.mounts),
        )


def _first_at_each_path(entries: Iterable[Entry]) -> list[Entry]:
    first: dict[str, Entry] = {}
    for entry in entries:
        first.setdefault(entry.container_path, entry)
    return list(first.values())


async def _poll(changed: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    while True:
        await asyncio.sleep(_POLL_INTERVAL - loop.time() % _POLL_INTERVAL)  # One wake-up for all resources.
        changed()
