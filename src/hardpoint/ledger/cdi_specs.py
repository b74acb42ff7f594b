"""One CDI spec for a resource. It stays at exit, so that containers restart while the daemon is down."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from hardpoint.host import files
from hardpoint.host.walk import Walk
from hardpoint.log import Notes
from hardpoint.model import cdi
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits


def resolver(host_root: str) -> Callable[[str], str]:
    walk = Walk(host_root)
    return lambda path: found.path if (found := walk.resolve(path)) else path


class CdiSpecs:
    def __init__(self, resource: str, path: str, host_root: str) -> None:
        self._kind = cdi.kind_of(resource)
        self._path = path
        self._root = host_root
        self._content: bytes | None = None
        self._notes = Notes()

    def sync(self, present: Iterable[Device]) -> None:
        """A device that is gone leaves the spec: its containers then fail to start instead of getting another."""
        resolve = resolver(self._root)
        # Variables stay out, since CDI would keep only the last device's value.
        devices = {
            cdi.device_name(d.id): cdi.container_edits(Edits(d.edits.nodes, d.edits.mounts), resolve) for d in present
        }
        self._content = json.dumps(cdi.spec(self._kind, devices)).encode() if devices else None
        self._write()

    def by_name(self, edits: Edits, parts: Mapping[str, Edits]) -> Edits:
        """Put CDI names in place of the devices' own edits. What merging or a hook altered stays as it is."""
        if self._notes.current or not os.path.exists(self._path):
            self._write()
        if self._notes.current:
            return edits
        given = {*edits.nodes, *edits.mounts}
        whole = {id: own for id, part in parts.items() if (own := {*part.nodes, *part.mounts}) <= given}
        named = set().union(*whole.values())
        return replace(
            edits,
            nodes=tuple(node for node in edits.nodes if node not in named),
            mounts=tuple(mount for mount in edits.mounts if mount not in named),
            cdi_devices=(*(f"{self._kind}={cdi.device_name(id)}" for id in whole), *edits.cdi_devices),
        )

    def _write(self) -> None:
        try:
            files.ensure_content(self._path, self._content) if self._content else files.remove(self._path)
        except OSError as error:
            self._notes.set([f"cannot write the CDI spec {self._path}: {error.strerror}; answering without CDI"])
        else:
            self._notes.set([])
