"""Names for PCI and USB IDs, from the machine's own database if it has one."""

import contextlib
from functools import cached_property

from hardpoint.host.walk import Walk

_FOLDERS = ("/usr/share/hwdata", "/usr/share/misc", "/usr/share", "/var/lib/usbutils")
PCI_CLASSES = {
    "01": "storage controller",
    "02": "network controller",
    "03": "display controller",
    "04": "multimedia controller",
    "07": "communication controller",
    "0b": "co-processor",
    "0c": "serial bus controller",
    "0d": "wireless controller",
    "10": "encryption controller",
    "11": "signal processor",
    "12": "accelerator",
}


class Database:
    def __init__(self, walk: Walk, file_name: str) -> None:
        self._paths = [
            path for folder in _FOLDERS for path in (walk.local(f"{folder}/{file_name}"), f"{folder}/{file_name}")
        ]

    def name(self, vendor: str, product: str) -> str:
        return " ".join(filter(None, (self._names.get(vendor), self._names.get(f"{vendor}:{product}"))))

    @cached_property
    def _names(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for path in self._paths:
            with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
                vendor = ""
                for line in file:
                    if line[4:6] == "  " and line[0] not in "#\t":
                        vendor = line[:4]
                        names[vendor] = line[6:].strip()
                    elif line[0] == "\t" and line[5:7] == "  ":
                        names.setdefault(f"{vendor}:{line[1:5]}", line[7:].strip())
                break
        return names
