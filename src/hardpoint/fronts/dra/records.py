"""What is prepared, on disk: one file for each claim, which outlasts a crash and a reboot."""

import os
import re
from typing import Literal

import msgspec

from hardpoint.host import files
from hardpoint.log import Notes
from hardpoint.sdk.edits import DeviceNode, Edits, Mount
from hardpoint.sdk.errors import DeviceError

_UID = re.compile("[A-Za-z0-9][A-Za-z0-9-]{0,127}")


class Held(msgspec.Struct, rename="camel"):
    id: str
    device_id: str
    admin_access: bool


class Given(msgspec.Struct):
    """The edits of one CDI device, with links still unresolved."""

    nodes: list[tuple[str, str, str]]
    mounts: list[tuple[str, str, bool]]
    env: dict[str, str]

    @classmethod
    def of(cls, edits: Edits, without: set[str]) -> "Given":
        return cls(
            [(n.host_path, n.container_path, n.permissions) for n in edits.nodes if n.host_path not in without],
            [(m.host_path, m.container_path, m.read_only) for m in edits.mounts if m.host_path not in without],
            dict(edits.env),
        )

    def edits(self) -> Edits:
        return Edits(
            [DeviceNode(host, container_path=inside, permissions=mode) for host, inside, mode in self.nodes],
            [Mount(host, container_path=inside, read_only=mode) for host, inside, mode in self.mounts],
            self.env,
        )

    def __post_init__(self) -> None:
        self.edits()


class ClaimRecord(msgspec.Struct, rename="camel"):
    version: Literal[1]
    claim: str
    held: list[Held]
    cdi_devices: dict[str, Given]
    prepared_in_boot: str = ""


class ClaimRecords:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._notes = Notes()

    def path(self, uid: str) -> str:
        if not _UID.fullmatch(uid):
            raise DeviceError(f"{uid!r:.80} is not a claim's UID")
        return f"{self._folder}/{uid}.json"

    def all(self) -> dict[str, ClaimRecord]:
        """A damaged record is logged and passed over, so that it costs only its own claim."""
        records, notes = {}, []
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        for uid in sorted(filter(_UID.fullmatch, (name.removesuffix(".json") for name in names))):
            try:
                with open(self.path(uid), "rb") as file:
                    records[uid] = msgspec.json.decode(file.read(), type=ClaimRecord)
            except (OSError, ValueError, msgspec.DecodeError) as error:
                notes.append(f"ignoring the damaged record {self.path(uid)}: {error}")
        self._notes.set(notes)
        return records

    def save(self, uid: str, record: ClaimRecord) -> None:
        files.ensure_content(self.path(uid), msgspec.json.encode(record), durable=True)

    def remove(self, uid: str) -> None:
        files.remove(self.path(uid))
