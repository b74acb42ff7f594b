"""Host paths that follow a device when its node is renumbered.

The kubelet replays its first answer at each restart of a container, and the runtime resolves a
link in it anew. Links stay at exit, so that containers restart while the daemon is down.
"""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace

from hardpoint.host import files
from hardpoint.log import Notes
from hardpoint.model.names import plain_name, resource_file_name
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import DeviceNode, Edits


class Links:
    def __init__(self, resource: str, run_dir: str) -> None:
        self._folder = os.path.join(run_dir, "links", resource_file_name(resource))
        self._notes = Notes()

    def sync(self, present: Iterable[Device]) -> None:
        wanted = {self._path(d, node): node.host_path for d in present for node in d.edits.nodes if node.link}
        try:
            for folder, _, names in os.walk(self._folder, topdown=False):
                for path in (os.path.join(folder, name) for name in names if not name.startswith(".")):
                    if path not in wanted:
                        files.remove(path)
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            for path, target in wanted.items():
                _ensure(path, target)
        except OSError as error:
            self._complain(error)
        else:
            self._notes.set([])

    def substitute(self, device: Device) -> Edits:
        if not any(node.link for node in device.edits.nodes):
            return device.edits
        return replace(device.edits, nodes=tuple(self._linked(device, node) for node in device.edits.nodes))

    def _linked(self, device: Device, node: DeviceNode) -> DeviceNode:
        if not node.link:
            return node
        path = self._path(device, node)
        try:
            _ensure(path, node.host_path)
        except OSError as error:
            self._complain(error)
            return node
        return replace(node, host_path=path, link=None)

    def _path(self, device: Device, node: DeviceNode) -> str:
        return f"{self._folder}/{plain_name(device.id)}/{plain_name(node.link or '')}"

    def _complain(self, error: OSError) -> None:
        note = f"cannot keep links in {self._folder}: {error.strerror}"
        self._notes.set([f"{note}; after a replug, a restarted container may get another device"])


def _ensure(path: str, target: str) -> None:
    with contextlib.suppress(OSError):
        if os.readlink(path) == target:
            return
    folder = os.path.dirname(path)
    os.makedirs(folder, 0o755, exist_ok=True)
    temporary = f"{folder}/.{os.urandom(8).hex()}"
    os.symlink(target, temporary)
    os.replace(temporary, path)
