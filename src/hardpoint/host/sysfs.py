"""The kernel's tree of devices. Any of them can vanish while it is read, and then reads as empty."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from functools import cached_property

from hardpoint.host.walk import ANY_NAME, Walk
from hardpoint.sdk.values import is_utf8

PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_USB_DEVICE = re.compile(r"usb[0-9]+|[0-9]+-[0-9]+(\.[0-9]+)*")
_MAX_DEPTH = 12


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts ttyUSB9 before ttyUSB10."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split("([0-9]+)", text)]


class Sysfs:
    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self._devices: dict[str, SysDevice] = {}

    def at(self, path: str) -> "SysDevice":
        if path not in self._devices:
            self._devices[path] = SysDevice(self, path)
        return self._devices[path]

    def behind(self, link: str) -> "SysDevice | None":
        try:
            return self.at(os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(self.walk.local(link)))))
        except OSError:
            return self.at(link) if os.path.isdir(self.walk.local(link)) else None

    def subsystem(self, name: str) -> list["SysDevice"]:
        folders = filter(None, map(self.walk.resolve, (f"/sys/class/{name}", f"/sys/bus/{name}/devices")))
        links = [f"{folder.path}/{match[0]}" for folder in folders for match in self.walk.list(folder.path, ANY_NAME)]
        return sorted(filter(None, map(self.behind, filter(is_utf8, links))), key=lambda device: natural(device.name))

    def of_node(self, status: os.stat_result) -> "SysDevice | None":
        kind = "block" if stat.S_ISBLK(status.st_mode) else "char"
        return self.behind(f"/sys/dev/{kind}/{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}")


class SysDevice:
    def __init__(self, sysfs: Sysfs, path: str) -> None:
        self.sysfs = sysfs
        self.path = path
        self.name = os.path.basename(path)
        self._attributes: dict[str, str | None] = {}

    def attribute(self, name: str) -> str | None:
        if name not in self._attributes:
            self._attributes[name] = self.sysfs.walk.read(f"{self.path}/{name}")
        return self._attributes[name]

    def link(self, name: str) -> str | None:
        """The name of what a link such as `driver` leads to."""
        try:
            return os.path.basename(os.readlink(self.sysfs.walk.local(f"{self.path}/{name}")))
        except OSError:
            return None

    def names_in(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.sysfs.walk.local(f"{self.path}/{folder}")), key=natural)
        except OSError:
            return []

    @cached_property
    def properties(self) -> dict[str, str]:
        lines = (line.partition("=") for line in (self.attribute("uevent") or "").split("\n"))
        return {key: value for key, equals, value in lines if equals}

    @cached_property
    def subsystem(self) -> str:
        return self.link("subsystem") or os.path.basename(os.path.dirname(self.path))

    @cached_property
    def node(self) -> str | None:
        name = self.properties.get("DEVNAME")
        return f"/dev/{name.removeprefix('/dev/')}" if name and ".." not in name.split("/") else None

    @cached_property
    def lineage(self) -> list["SysDevice"]:
        """Itself, then each folder above it."""
        above = os.path.dirname(self.path)
        return [self, *(self.sysfs.at(above).lineage if above.count("/") > 2 else ())]

    @cached_property
    def is_usb(self) -> bool:
        return bool(_USB_DEVICE.fullmatch(self.name) and self.attribute("idVendor"))

    @property
    def is_pci(self) -> bool:
        return PCI_ADDRESS.fullmatch(self.name) is not None

    def nearest(self, test: Callable[["SysDevice"], object]) -> "SysDevice | None":
        return next(filter(test, self.lineage), None)

    @property
    def usb(self) -> "SysDevice | None":
        return self.nearest(lambda device: device.is_usb)

    @property
    def pci(self) -> "SysDevice | None":
        return self.nearest(lambda device: device.is_pci)

    @property
    def numa_node(self) -> int | None:
        pci = self.pci
        text = (pci.attribute("numa_node") if pci else None) or ""
        return int(text) if text.isascii() and text.isdigit() and len(text) < 6 else None

    @cached_property
    def node_devices(self) -> list["SysDevice"]:
        """The devices with a node that drivers made for it, but not those of other USB or PCI devices behind it."""
        return sorted(self._node_devices(_MAX_DEPTH), key=lambda device: natural(device.path))

    def _node_devices(self, depth: int) -> Iterator["SysDevice"]:
        try:
            with os.scandir(self.sysfs.walk.local(self.path)) as entries:
                names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        except OSError:
            return
        for name in names:
            child = self.sysfs.at(f"{self.path}/{name}")
            if name in ("power", "queue", "queues", "mq") or not is_utf8(name) or child.is_pci or child.is_usb:
                continue
            if child.node:
                yield child
            if depth:
                yield from child._node_devices(depth - 1)
