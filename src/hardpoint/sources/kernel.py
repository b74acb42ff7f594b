"""What the sources that read sysfs share."""

import os
from collections.abc import Callable, Mapping, Sequence

from hardpoint.host.hardware import attributes_of
from hardpoint.host.sysfs import SysDevice, Sysfs
from hardpoint.host.uevents import follow_uevents
from hardpoint.host.walk import ANY_NAME, Walk
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import DeviceNode, Edits
from hardpoint.sources.host import HostSource, numa_for_all_or_none
from hardpoint.tasks import background


class KernelSource(HostSource):
    def _find(self, sysfs: Sysfs, notes: list[str]) -> list[Device]:
        raise NotImplementedError

    def _concerns(self, event: dict[str, str]) -> bool:
        raise NotImplementedError

    def _scan(self, walk: Walk, notes: list[str]) -> Sequence[Device]:
        if dev := walk.resolve("/dev"):  # For a pod in a user namespace, which gets no kernel events.
            walk.list(dev.path, ANY_NAME)
        return numa_for_all_or_none(self._find(Sysfs(walk), notes))

    async def watch(self, changed: Callable[[], None]) -> None:
        async with background(follow_uevents(self._concerns, changed)):
            await super().watch(changed)


def device_of(
    id: str, hardware: SysDevice, nodes: Mapping[str, str | None], fault: str = "", /, **attributes: str
) -> Device:
    """`nodes` maps each path to the name of the link that follows it."""
    missing = [path for path in nodes if not _exists(hardware.sysfs.walk, path)]
    fault = fault or (f"{missing[0]} does not exist; is the host's /dev mounted?" if missing else "")
    path = next(iter(nodes), None)
    first = {"path": path, "name": os.path.basename(path)} if path else {"name": hardware.name}
    return Device(
        id,
        edits=Edits(nodes=[DeviceNode(path, link=link) for path, link in nodes.items()]),
        healthy=not fault,
        reason=fault,
        numa_nodes=[] if hardware.numa_node is None else [hardware.numa_node],
        attributes={**first, **attributes_of(hardware), **attributes},
    )


def _exists(walk: Walk, path: str) -> bool:
    return walk.resolve(path) is not None or os.path.lexists(walk.local(path))
