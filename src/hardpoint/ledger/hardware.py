"""What hardware a device stands for, as keys that two devices can have in common.

A device file's key is its number, so every name and link of it gives the same one. Files that any number of programs
use at once give none. The functions here block.
"""

import os
import posixpath
import stat
from collections.abc import Iterable

from msgspec import Struct

from hardpoint.host.walk import Found, Walk

Key = str | tuple[int, int]
"""What a plugin declared, or a device file's type and number."""

_ENDLESS_NUMBERS = {
    (1, 3): "null",
    (1, 5): "zero",
    (1, 7): "full",
    (1, 8): "random",
    (1, 9): "urandom",
    (1, 11): "kmsg",
    (5, 0): "tty",
    (5, 2): "ptmx",
    (10, 196): "vfio/vfio",
    (10, 200): "net/tun",
    (10, 203): "cuse",
    (10, 223): "uinput",
    (10, 229): "fuse",
    (10, 232): "kvm",
    (10, 236): "mapper/control",
    (10, 237): "loop-control",
    (10, 238): "vhost-net",
    (10, 239): "uhid",
    (10, 241): "vhost-vsock",
    (108, 0): "ppp",
}
_ENDLESS_KEYS = {(stat.S_IFCHR, os.makedev(*number)) for number in _ENDLESS_NUMBERS}
# The kernel gives these another number at each boot.
_ENDLESS_PATHS = {"/dev/infiniband/rdma_cm", "/dev/sgx_enclave", "/dev/sgx_provision", "/dev/vsock"}


class Hardware(Struct, frozen=True):
    """It is false if it has no keys, and then it has no twins."""

    keys: tuple[Key, ...] = ()
    disks: tuple[Key, ...] = ()
    """The disks of which it has a partition."""
    files: tuple[Found, ...] = ()
    """The device files behind `keys`. A replug makes new ones, even with the same names and numbers."""
    is_shared: bool = False
    """Whether it is handed out in slots. Two such devices are no twins."""

    def __bool__(self) -> bool:
        return bool(self.keys)

    def includes(self, other: "Hardware") -> bool:
        return set(other.keys).issubset(self.keys)

    def overlaps(self, other: "Hardware") -> bool:
        return not set(self.keys).isdisjoint(other.keys)

    def together_with(self, other: "Hardware") -> "Hardware":
        """The keys, disks and files of both. `is_shared` is taken from this one alone."""
        return Hardware(
            tuple(dict.fromkeys((*self.keys, *other.keys))),
            tuple(dict.fromkeys((*self.disks, *other.disks))),
            tuple(dict.fromkeys((*self.files, *other.files))),
            self.is_shared,
        )


NO_HARDWARE = Hardware()


def hardware_of(walk: Walk, paths: Iterable[str], declared: Iterable[str] = (), *, is_shared: bool) -> Hardware:
    files = {
        (found.file_type, found.device_number): found
        for found in map(walk.resolve, paths)
        if found and found.is_device_file and found.path not in _ENDLESS_PATHS
    }
    files = {key: files[key] for key in sorted(files) if key not in _ENDLESS_KEYS}
    disks = filter(None, (_disk_of(walk, found) for found in files.values()))
    return Hardware((*files, *declared), tuple(disks), tuple(files.values()), is_shared) or NO_HARDWARE


def is_still_plugged(walk: Walk, hardware: Hardware) -> bool:
    return all(walk.look(found.path) == found for found in hardware.files)


def _disk_of(walk: Walk, file: Found) -> Key | None:
    if file.file_type != stat.S_IFBLK:
        return None
    marker = walk.resolve(f"/sys/dev/block/{os.major(file.device_number)}:{os.minor(file.device_number)}/partition")
    if marker is None:
        return None
    disk_folder = posixpath.dirname(posixpath.dirname(marker.path))
    major, _, minor = (walk.read(f"{disk_folder}/dev") or "").partition(":")
    return (stat.S_IFBLK, os.makedev(int(major), int(minor))) if major.isdecimal() and minor.isdecimal() else None
