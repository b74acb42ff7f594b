"""One CDI spec for a resource. It stays at exit, so that containers restart while the daemon is down.

A device that is gone leaves the spec. Its containers then fail to start, instead of getting another device.
For the same reason, a spec that cannot be brought up to date is removed.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from hardpoint.host import files
from hardpoint.host.walk import HostError, Walk
from hardpoint.model import cdi
from hardpoint.model.device_list import NO_DEVICES, DeviceList
from hardpoint.sdk.edits import Edits


def resolver(host_root: str) -> Callable[[str], str]:
    """Gives a host path with no link left in it, or the path itself if it leads nowhere. It blocks."""
    walk = Walk(host_root)
    return lambda path: found.path if (found := walk.resolve(path)) else path


class CdiSpec:
    """Its methods block, and must not run at the same time."""

    def __init__(self, resource: str, path: str, host_root: str) -> None:
        self.path = path
        self.note: str | None = None
        """Set while the file could not be written."""
        self.met_shortage = False
        """Whether that failure may pass by itself."""
        self._kind = cdi.kind_of(resource)
        self._root = host_root
        self._devices = NO_DEVICES
        self._real_paths: dict[str, str] = {}
        """How the file resolves each host path."""
        self._written: object = None

    def write(self, devices: DeviceList) -> None:
        self._devices = devices
        try:
            files.write_or_remove(self.path, self._write_file)
        except (OSError, HostError) as error:
            cause = getattr(error, "strerror", error)
            self.note = f"cannot write the CDI spec {self.path}: {cause}; answering without CDI"
            self.met_shortage = isinstance(error, HostError) or files.is_shortage(error)
        else:
            self.note, self.met_shortage, self._written = None, False, files.identity(self.path)

    def refresh(self) -> None:
        """Write the file again if it is not the one we wrote, or if a device's link leads elsewhere now."""
        resolve = resolver(self._root)
        try:
            current = all(resolve(path) == real for path, real in self._real_paths.items())
        except HostError:
            return
        if not current or files.identity(self.path) != self._written:
            self.write(self._devices)

    def with_names(self, edits: Edits, own_edits: Mapping[str, Edits]) -> Edits:
        """CDI names in place of the devices' own files and mounts. What merging or a hook altered stays as it is."""
        if self.note or not os.path.exists(self.path):
            self.write(self._devices)
        if self.note:
            return edits
        given = {*edits.nodes, *edits.mounts}
        whole = {id: own for id, part in own_edits.items() if (own := {*part.nodes, *part.mounts}) <= given}
        named = set().union(*whole.values())
        return replace(
            edits,
            nodes=tuple(node for node in edits.nodes if node not in named),
            mounts=tuple(mount for mount in edits.mounts if mount not in named),
            cdi_devices=(*(f"{self._kind}={cdi.device_name(id)}" for id in whole), *edits.cdi_devices),
        )

    def _write_file(self) -> None:
        self._real_paths = {}
        entries = self._entries()
        if first := next(entries, None):
            os.makedirs(os.path.dirname(self.path), 0o755, exist_ok=True)
            files.write_atomically(self.path, cdi.spec(self._kind, chain([first], entries)))
        else:
            files.remove(self.path)

    def _entries(self) -> Iterator[tuple[str, dict[str, Any]]]:
        resolve = resolver(self._root)

        def resolve_and_remember(path: str) -> str:
            self._real_paths[path] = resolve(path)
            return self._real_paths[path]

        for entry in self._devices.present_entries():
            for device in self._devices.devices_of(entry):
                # Variables stay out, since CDI would keep only the last device's value.
                edits = Edits(device.edits.nodes, device.edits.mounts)
                yield cdi.device_name(device.id), cdi.container_edits(edits, resolve_and_remember)
