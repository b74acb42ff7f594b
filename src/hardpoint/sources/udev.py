"""Devices of any subsystem, by the properties and attributes that udev rules use."""

import os
from collections.abc import Iterator, Mapping
from functools import partial

from hardpoint.host.hardware import roles
from hardpoint.host.sysfs import SysDevice, Sysfs
from hardpoint.model.hardware_ids import attribute_name, subsystem_name
from hardpoint.model.names import plain_name
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import StrPath
from hardpoint.sources.kernel import KernelSource, device_of
from hardpoint.sources.rules import Term, Texts, as_texts, first_match, nearest_miss
from hardpoint.sources.usb_identity import UsbIdentities

_HEX_KEYS = {
    "idVendor",
    "idProduct",
    "vendor",
    "device",
    "subsystem_vendor",
    "subsystem_device",
    "ID_VENDOR_ID",
    "ID_MODEL_ID",
}
_FROM_USB = {"ID_VENDOR_ID": "idVendor", "ID_MODEL_ID": "idProduct", "ID_SERIAL_SHORT": "serial"}


class Udev(KernelSource):
    """Each node of `subsystem` whose kernel `name`, `properties` and `attributes` match these globs.

    A property or attribute may belong to the device or to any of its parents.
    """

    def __init__(
        self,
        subsystem: str,
        *,
        name: Texts | None = None,
        properties: Mapping[str, Texts] | None = None,
        attributes: Mapping[str, Texts] | None = None,
        state_file: StrPath | None = None,
        host_root: StrPath = "/",
    ) -> None:
        super().__init__(host_root)
        self._subsystem = subsystem_name(subsystem)
        self._rule = [
            *([Term("name", tuple(as_texts(name)), lambda device: [device.name])] if name else []),
            *(Term(key, _patterns(key, texts), partial(_property, key)) for key, texts in (properties or {}).items()),
            *(
                Term(attribute_name(key), _patterns(key, texts), partial(_attribute, key))
                for key, texts in (attributes or {}).items()
            ),
        ]
        self._identities = UsbIdentities(os.fspath(state_file) if state_file else None)

    def _concerns(self, event: dict[str, str]) -> bool:
        return event.get("SUBSYSTEM") == self._subsystem or event.get("ACTION") in ("bind", "unbind")

    def _find(self, sysfs: Sysfs, notes: list[str]) -> list[Device]:
        candidates = [device for device in sysfs.subsystem(self._subsystem) if device.node]
        matched = [device for device in candidates if first_match([self._rule], device) is not None]
        if not matched:
            notes.append(nearest_miss(self._subsystem, [self._rule], candidates))
        sticks = self._identities.assign(dict.fromkeys(usb for device in matched if (usb := device.usb)), notes)
        devices: dict[str, Device] = {}
        for device in matched:
            id = _stable_id(device, sticks)
            link = "node" if id and id not in devices else None
            id = id if id and link else _positional_id(device)
            chosen = {term.key: term.value_of(device) for term in self._rule if term.key != "name"}
            devices[id] = device_of(id, device, {device.node or "": link}, **chosen)
        return list(devices.values())


def _stable_id(device: SysDevice, sticks: Mapping[SysDevice, str]) -> str | None:
    """An ID that outlasts renumbering, where the hardware allows one."""
    if (usb := device.usb) and usb in sticks:
        role = roles([other for other in usb.node_devices if other.subsystem == device.subsystem]).get(device)
        return plain_name(f"{sticks[usb]}-{role}" if role else sticks[usb])
    if wwid := next(filter(None, (above.attribute("wwid") for above in device.lineage)), None):
        return plain_name("-".join(filter(None, (wwid, device.attribute("partition")))))
    if (pci := device.pci) and pci in device.lineage[1:3]:
        role = roles([other for other in pci.node_devices if other.subsystem == device.subsystem]).get(device)
        return plain_name(f"{pci.name.replace(':', '_')}-{role}")
    return None


def _positional_id(device: SysDevice) -> str:
    return plain_name(device.name, identity=None if device.path.startswith("/sys/devices/virtual/") else device.path)


def _patterns(key: str, given: Texts) -> tuple[str, ...]:
    texts = list(map(str, as_texts(given)))
    if key not in _HEX_KEYS:
        return tuple(texts)
    return tuple(dict.fromkeys([*texts, *(text.lower().removeprefix("0x") for text in texts)]))


def _attribute(key: str, device: SysDevice) -> Iterator[str | None]:
    for above in device.lineage:
        value = above.link(key) if key in ("driver", "subsystem") else above.attribute(key)
        yield value
        if value and key in _HEX_KEYS:
            yield value.removeprefix("0x")


def _property(key: str, device: SysDevice) -> Iterator[str | None]:
    own = {"DEVNAME": device.node, "DEVPATH": device.path.removeprefix("/sys"), "SUBSYSTEM": device.subsystem}
    yield own.get(key)
    yield from (above.properties.get(key) for above in device.lineage)
    yield from _recorded_by_udev(key, device)
    if usb := device.usb:  # What udev would add, for hosts that have none.
        interface = device.nearest(lambda above: above.attribute("bInterfaceNumber"))
        yield usb.attribute(_FROM_USB[key]) if key in _FROM_USB else "usb" if key == "ID_BUS" else None
        yield interface.attribute("bInterfaceNumber") if interface and key == "ID_USB_INTERFACE_NUM" else None
        yield interface.link("driver") if interface and key == "ID_USB_DRIVER" else None


def _recorded_by_udev(key: str, device: SysDevice) -> Iterator[str]:
    walk, numbers = device.sysfs.walk, device.properties
    kind = "b" if device.subsystem == "block" else "c"
    record = walk.resolve(f"/run/udev/data/{kind}{numbers.get('MAJOR')}:{numbers.get('MINOR')}")
    for line in (walk.read(record.path) or "").split("\n") if record else ():
        if line.startswith(f"E:{key}="):
            yield line.partition("=")[2]
        elif key == "DEVLINKS" and line.startswith("S:"):
            yield f"/dev/{line[2:]}"
