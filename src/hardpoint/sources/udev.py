"""Devices of any subsystem, by the properties and attributes that udev rules use."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hardpoint.host.device_tables import Facts, Kind
from hardpoint.host.hardware import roles
from hardpoint.host.sysfs import SysDevice
from hardpoint.model.hardware_ids import attribute_name, subsystem_name
from hardpoint.model.names import plain_name
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits, StrPath
from hardpoint.sources.base import DeviceCache
from hardpoint.sources.kernel import KernelSource, device_of
from hardpoint.sources.rules import Rules, Term, Texts, as_texts
from hardpoint.sources.usb_identity import Stick, UsbIdentities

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


class _Finding(NamedTuple):
    device: Device
    """Under the ID of its position, which it keeps if it has no better one."""
    stick: Stick | None
    stable_id: str | None
    """An ID that outlasts renumbering. On a stick, only the part that follows the stick's own ID."""


class Udev(KernelSource[_Finding]):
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
        terms = [Term("name", as_texts(name), lambda device: [device.name])] if name else []
        for key, texts in (properties or {}).items():
            terms.append(Term(key, _patterns(key, texts), partial(_property, key), fact=f"property {key}"))
        for key, texts in (attributes or {}).items():
            read = partial(_attribute, attribute_name(key))
            terms.append(Term(key, _patterns(key, texts), read, fact=f"attribute {key}"))
        super().__init__(host_root, Kind(subsystem_name(subsystem), _has_device_file), Rules(subsystem, [terms]))
        self._identities = UsbIdentities(os.fspath(state_file) if state_file else None)
        self._device_cache = DeviceCache(_under_stable_id)

    def _describe_match(self, device: SysDevice, facts: Facts) -> _Finding:
        matched_on = {term.key: term.value_in(facts) for term in self._rules.terms if term.key != "name"}
        positional = device_of(_positional_id(device), device, {device.device_file or "": None}, **matched_on)
        if usb := device.usb:
            return _Finding(positional, Stick.of(usb), _role(device, usb))
        return _Finding(positional, None, _stable_id_off_usb(device))

    async def _combine_matches(self, findings: list[_Finding], notes: list[str], *, complete: bool) -> list[Device]:
        sticks = [finding.stick for finding in findings if finding.stick]
        stick_ids = await self._identities.assign(sticks, notes, complete=complete)
        self._device_cache.begin_scan()
        devices: dict[str, Device] = {}
        for device, stick, id in findings:
            if stick:
                id = plain_name(f"{stick_ids[stick]}-{id}" if id else stick_ids[stick])
            if id and id not in devices:
                devices[id] = self._device_cache.get(id, device, id)
            else:
                devices[device.id] = device
        return list(devices.values())


def _has_device_file(device: SysDevice) -> bool:
    return device.device_file is not None


def _under_stable_id(device: Device, id: str) -> Device:
    return replace(device, id=id, edits=Edits([replace(node, link="node") for node in device.edits.nodes]))


def _role(device: SysDevice, owner: SysDevice) -> str | None:
    return roles([other for other in owner.children_with_files if other.subsystem == device.subsystem]).get(device)


def _stable_id_off_usb(device: SysDevice) -> str | None:
    if wwid := next(filter(None, (above.attribute("wwid") for above in device.lineage)), None):
        return plain_name("-".join(filter(None, (wwid, device.attribute("partition")))))
    if (pci := device.pci) and pci in device.lineage[1:3]:
        return plain_name(f"{pci.name.replace(':', '_')}-{_role(device, pci)}")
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
        value = above.link(key) if key in ("driver", "subsystem") else above.attribute(key, may_refuse=True)
        yield value
        if value and key in _HEX_KEYS:
            yield value.removeprefix("0x")


def _property(key: str, device: SysDevice) -> Iterator[str | None]:
    own = {"DEVNAME": device.device_file, "DEVPATH": device.path.removeprefix("/sys"), "SUBSYSTEM": device.subsystem}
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
    if record is None:
        return
    if walk.trail:
        walk.trail.add_content(walk.local(record.path))
    for line in (walk.read(record.path) or "").split("\n"):
        if line.startswith(f"E:{key}="):
            yield line.partition("=")[2]
        elif key == "DEVLINKS" and line.startswith("S:"):
            yield f"/dev/{line[2:]}"
