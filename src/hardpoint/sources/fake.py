"""Hardware that a test cluster lacks. A file that turns bad keeps the last devices, with a note."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hardpoint.host.walk import ANY_NAME, Walk
from hardpoint.model.device_list import DeviceList
from hardpoint.model.names import check_count
from hardpoint.sdk import values
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import StrPath
from hardpoint.sdk.errors import UsageError
from hardpoint.sources.declared import DeclaredSource
from hardpoint.sources.fake_file import read_devices


class Fake(DeclaredSource):
    """A number of devices (`Dev-0`, `Dev-1`, …), a list of them, or those that `file` lists for this host.

    A device is Unhealthy while a file with its ID as the name exists in the folder `faults`.
    """

    def __init__(
        self, devices: int | Iterable[Device] = 0, *, file: StrPath | None = None, faults: StrPath | None = None
    ) -> None:
        super().__init__(file)
        self._faults = os.path.abspath(faults) if faults else None
        self._flipped: dict[str, bool] = {}
        self._devices: Sequence[Device]
        if file:
            self._devices = read_devices(os.fspath(file), self._host_names())
        elif isinstance(devices, int):
            self._devices = DeviceList.numbered("Dev-", check_count(devices), Device("Dev-0"))
        else:
            self._devices = values.tuple_of(devices, Device, "Fake devices")

    def _host_names(self) -> list[str]:
        return list(filter(None, (os.environ.get("NODE_NAME"), os.uname().nodename)))

    def set_healthy(self, id: str, healthy: bool) -> None:
        """Flip a device, from any thread."""
        if not any(device.id == id for device in self._devices):
            raise UsageError(f"there is no fake device {id!r}")
        self._flipped = {**self._flipped, id: healthy}
        self._read_again()

    def _read_host(self, walk: Walk, notes: list[str]) -> Sequence[Device]:
        if self._file:
            try:
                self._devices = read_devices(self._file, self._host_names())
            except UsageError as error:
                notes.append(f"{error}; keeping the last devices")
        reasons = {id: "" if healthy else "set_healthy() turned it off" for id, healthy in self._flipped.items()}
        if self._faults and (folder := walk.resolve(self._faults)):
            reasons |= {id: f"{self._faults}/{id} exists" for id in walk.names(folder.path, ANY_NAME)}
        if not reasons:
            return self._devices
        return [
            replace(d, healthy=not reasons[d.id], reason=reasons[d.id]) if d.id in reasons else d for d in self._devices
        ]
