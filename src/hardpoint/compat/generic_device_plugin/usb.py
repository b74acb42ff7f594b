"""The USB devices that sysfs lists."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from hardpoint.compat.generic_device_plugin.specs import UsbSelector
from hardpoint.host.walk import Walk

_DEVICES = "/sys/bus/usb/devices"
_NODES = "/dev/bus/usb"
_ANY = re.compile(".+", re.DOTALL)
_NO_INTERFACE = re.compile("[^:]+")


class UsbDevice(NamedTuple):
    node: str
    vendor: int
    product: int
    serial: bytes


def attached(walk: Walk) -> list[UsbDevice]:
    """Sorted by node. An entry that cannot be read is skipped."""
    for bus in _folders(walk, _NODES, _ANY):  # sysfs sends no inotify events, but these folders do.
        walk.list(bus, _ANY)
    return sorted(filter(None, (_device(walk.local(entry)) for entry in _folders(walk, _DEVICES, _NO_INTERFACE))))


def selected(selectors: Sequence[UsbSelector], devices: Sequence[UsbDevice]) -> list[str]:
    return [
        device.node
        for vendor, product, serial in selectors
        for device in devices
        if (vendor, product) == (device.vendor, device.product) and serial.encode() in (b"", device.serial)
    ]


def _folders(walk: Walk, path: str, names: re.Pattern[str]) -> list[str]:
    parent = walk.resolve(path)
    children = [walk.child(parent.path, match.string) for match in walk.list(parent.path, names)] if parent else []
    return [child.path for child in children if child and child.is_folder]


def _device(folder: str) -> UsbDevice | None:
    try:
        # The bus and device numbers are decimal; read and written as hexadecimal, their digits stay.
        vendor, product, bus, number = (
            int(_read(f"{folder}/{name}"), 16) for name in ("idVendor", "idProduct", "busnum", "devnum")
        )
        serial = _read(f"{folder}/serial") if os.path.exists(f"{folder}/serial") else b""
    except (OSError, ValueError):
        return None
    return UsbDevice(f"{_NODES}/{bus:03x}/{number:03x}", vendor, product, serial)


def _read(path: str) -> bytes:
    """Unlike Walk.read it keeps spaces, which count in a serial."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, 4096).removesuffix(b"\n")
    finally:
        os.close(descriptor)
