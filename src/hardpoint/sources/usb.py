"""USB devices by vendor, product, serial number or port."""

import os
from collections.abc import Iterable
from typing import Literal

from hardpoint.host.hardware import roles, usb_port
from hardpoint.host.sysfs import SysDevice, Sysfs
from hardpoint.model.hardware_ids import hex_id, subsystem_name
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import StrPath
from hardpoint.sdk.errors import UsageError
from hardpoint.sources.kernel import KernelSource, device_of
from hardpoint.sources.rules import Key, Selection, Texts, as_texts, first_match, nearest_miss, rules_of
from hardpoint.sources.usb_identity import UsbIdentities, port_id

Identity = Literal["serial", "port"]
_KEYS = {
    "vendor": Key(lambda device: [device.attribute("idVendor")], hex_id),
    "product": Key(lambda device: [device.attribute("idProduct")], hex_id),
    "serial": Key(lambda device: [device.attribute("serial")]),
    "port": Key(lambda device: [usb_port(device), device.name]),
}


def usb_devices(sysfs: Sysfs) -> list[SysDevice]:
    return [device for device in sysfs.subsystem("usb") if device.is_usb and not device.name.startswith("usb")]


def bus_node(device: SysDevice) -> str | None:
    numbers = [device.attribute("busnum") or "", device.attribute("devnum") or ""]
    return "/dev/bus/usb/" + "/".join(n.zfill(3) for n in numbers) if all(map(str.isdigit, numbers)) else device.node


class Usb(KernelSource):
    """Each key takes a value or a list. `any_of` holds whole alternatives, for a device that changes its IDs.

    With `subsystem`, containers get those child nodes in place of the bus node.
    """

    def __init__(
        self,
        *,
        vendor: Texts | None = None,
        product: Texts | None = None,
        serial: Texts | None = None,
        port: Texts | None = None,
        any_of: Iterable[Selection] = (),
        subsystem: Texts | None = None,
        identity: Identity | None = None,
        state_file: StrPath | None = None,
        host_root: StrPath = "/",
    ) -> None:
        super().__init__(host_root)
        if identity not in (None, "serial", "port"):
            raise UsageError(f"identity is 'serial' or 'port', not {identity!r}")
        common = {"vendor": vendor, "product": product, "serial": serial, "port": port}
        self._rules = rules_of([{**common, **choice} for choice in any_of] or [common], _KEYS)
        self._subsystems = [subsystem_name(name) for name in as_texts(subsystem)]
        selects_port = any(term.key == "port" for rule in self._rules for term in rule)
        self._by_port = identity == "port" or (identity is None and selects_port)
        self._identities = UsbIdentities(os.fspath(state_file) if state_file else None)

    def _concerns(self, event: dict[str, str]) -> bool:
        return "/usb" in event.get("DEVPATH", "")

    def _find(self, sysfs: Sysfs, notes: list[str]) -> list[Device]:
        candidates = usb_devices(sysfs)
        matched = [device for device in candidates if first_match(self._rules, device)]
        if not matched:
            notes.append(nearest_miss("USB", self._rules, candidates))
        ids = (
            {device: port_id(device) for device in matched}
            if self._by_port
            else self._identities.assign(matched, notes)
        )
        return [self._device(id, device) for device, id in ids.items()]

    def _device(self, id: str, device: SysDevice) -> Device:
        nodes: dict[str, str | None] = {}
        if (not self._subsystems or "usb" in self._subsystems) and (path := bus_node(device)):
            nodes[path] = "bus"
        if self._subsystems:
            wanted = [child for child in device.node_devices if child.subsystem in self._subsystems]
            nodes |= {child.node: role for child, role in roles(wanted).items() if child.node}
        if nodes:
            return device_of(id, device, nodes)
        others = sorted({child.subsystem for child in device.node_devices})
        has = f"only of {', '.join(others)}" if others else "and no other; is its driver loaded?"
        return device_of(
            id, device, nodes, f"it has no node of the subsystem {' or '.join(self._subsystems or ['usb'])}, {has}"
        )
