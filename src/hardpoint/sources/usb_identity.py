"""Which ID a USB device has. Cheap sticks share serial numbers, so who had one first is remembered."""

import json
import os
from collections.abc import Iterable

from hardpoint.host.files import write_atomically
from hardpoint.host.hardware import usb_port
from hardpoint.host.sysfs import SysDevice
from hardpoint.model.names import plain_name

REMEDY = "set `identity: port`, or select each by `port`"
_VERSION = 1


def port_id(device: SysDevice) -> str:
    return plain_name("port-" + usb_port(device).replace(":", "_"))


def _serial_id(serial: str) -> str:
    return plain_name(serial, identity=serial if serial.startswith("port-") else None)


class UsbIdentities:
    """`state_file` carries the memory over a restart of the daemon."""

    def __init__(self, state_file: str | None) -> None:
        self._file = state_file
        self._twins: dict[str, set[str]] = {}
        """By serial number, the ports whose device goes by its port."""
        self._owners: dict[str, str] = {}
        self._saved: object = None
        self._load()

    def assign(self, devices: Iterable[SysDevice], notes: list[str]) -> dict[SysDevice, str]:
        by_serial: dict[str, dict[str, SysDevice]] = {}
        for device in devices:
            serial = device.attribute("serial") or ""
            if serial or device.sysfs.walk.read(f"{device.path}/idVendor"):  # Else it vanished as we read it.
                by_serial.setdefault(serial, {})[usb_port(device)] = device
        ids = {device: port_id(device) for sticks in by_serial.values() for device in sticks.values()}
        by_serial.pop("", None)
        self._owners = {
            serial: port for serial, port in self._owners.items() if serial in by_serial or serial in self._twins
        }
        for serial, sticks in by_serial.items():
            if owner := self._owner(serial, set(sticks)):
                ids[sticks[owner]] = _serial_id(serial)
            if len(sticks) > 1:
                notes.append(
                    f"the devices on the ports {', '.join(sorted(sticks))} share the serial number {serial!r}, "
                    f"so {'all but the first' if owner else 'they'} go by their port; {REMEDY}"
                )
        self._save(notes)
        return ids

    def _owner(self, serial: str, ports: set[str]) -> str | None:
        candidates = ports - self._twins.get(serial, set())
        if self._owners.get(serial) not in candidates and len(candidates) == 1:
            (self._owners[serial],) = candidates
        owner = self._owners.get(serial)
        if later := candidates - {owner}:  # Of several that come at once, none is known to be the first.
            self._twins.setdefault(serial, set()).update(later)
        return owner if owner in ports else None

    def _state(self) -> dict[str, object]:
        twins = {serial: sorted(ports) for serial, ports in self._twins.items()}
        return {"version": _VERSION, "twins": twins, "owners": {s: p for s, p in self._owners.items() if s in twins}}

    def _load(self) -> None:
        try:
            with open(self._file or os.devnull, "rb") as file:
                state = json.load(file)
            self._twins = {str(serial): set(map(str, ports)) for serial, ports in state["twins"].items()}
            self._owners = {str(serial): str(port) for serial, port in state["owners"].items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            self._twins, self._owners = {}, {}  # Twins then all go by their port, which is never the wrong device.
        self._saved = self._state()

    def _save(self, notes: list[str]) -> None:
        state = self._state()
        if self._file and state != self._saved:
            try:
                os.makedirs(os.path.dirname(self._file), 0o755, exist_ok=True)
                write_atomically(self._file, json.dumps(state).encode())
                self._saved = state
            except OSError as error:
                notes.append(
                    f"cannot write {self._file}: {error.strerror}; a restart may rename devices that share a serial"
                )
