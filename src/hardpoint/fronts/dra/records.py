"""What is prepared, on disk: for each claim a record, and the CDI spec that is made from it.

Records are a stored format, at version 1. They are flushed to the disk, so they outlast a crash and a reboot. Specs do
not, and are made again. During an upgrade two instances share the files, so each step here holds their lock. Steps run
on a thread, one at a time, and none of them calls a hook.
"""

import os
import re
from collections.abc import Callable
from typing import Literal, TypeVar

import msgspec

from hardpoint.host import files, lock
from hardpoint.host.walk import HostError, Walk
from hardpoint.ledger.cdi_specs import resolver
from hardpoint.ledger.host_files import HostPlaces
from hardpoint.log import Notes
from hardpoint.model import cdi
from hardpoint.model.names import resource_file_name
from hardpoint.sdk.edits import DeviceNode, Edits, Mount
from hardpoint.sdk.errors import DeviceError
from hardpoint.threads import Lane

T = TypeVar("T")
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
    def of(cls, edits: Edits, *, without: set[str]) -> "Given":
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


def check_uid(uid: str) -> None:
    """It becomes part of file names."""
    if not _UID.fullmatch(uid):
        raise DeviceError(f"{uid!r:.80} is not a claim's UID")


class ClaimStore:
    """One driver's records and specs, by the claims' UIDs. A damaged record is logged and costs only its own claim."""

    def __init__(self, resource: str, folder: str, places: HostPlaces) -> None:
        self.cdi_kind = cdi.kind_of(resource)
        self._folder = f"{folder}/claims"
        self._lock_path = f"{folder}/claims.lock"
        self._spec_prefix = f"{places.cdi_dir}/hardpoint-{resource_file_name(resource)}_"
        self._places = places
        self._lane = Lane()
        self._damage: dict[str, str] = {}
        self._notes = Notes()

    async def read(self, uid: str) -> ClaimRecord | None:
        return await self._locked(lambda: self._read(uid))

    async def reserve(self, uid: str, record: ClaimRecord) -> str | None:
        """Write the record, or return why another claim is in its way."""
        return await self._locked(lambda: self._reserve(uid, record))

    async def complete(self, uid: str, record: ClaimRecord) -> None:
        def write() -> None:
            self._write(uid, record)
            self._write_spec(uid, record)

        await self._locked(write)

    async def remove(self, uid: str) -> None:
        def remove() -> None:
            files.remove(self._spec_path(uid))
            files.remove(self._path(uid))
            self._damage.pop(uid, None)

        await self._locked(remove)

    async def write_all_specs(self) -> None:
        """Raises the first failure, once every spec is either current or removed."""

        def write() -> None:
            failures = []
            for uid, record in self._read_all().items():
                try:
                    self._write_spec(uid, record)
                except (OSError, HostError) as error:
                    failures.append(error)
            if failures:
                raise failures[0]

        await self._locked(write)

    async def boot_id(self) -> str:
        return await self._lane.run(Walk().read, "/proc/sys/kernel/random/boot_id") or "unknown"

    async def _locked(self, step: Callable[[], T]) -> T:
        def run() -> tuple[T, list[str]]:
            with lock.held_briefly(self._lock_path):
                return step(), list(self._damage.values())

        result, notes = await self._lane.run(run)
        self._notes.set(notes)
        return result

    # These run on a thread, under the lock.

    def _path(self, uid: str) -> str:
        return f"{self._folder}/{uid}.json"

    def _spec_path(self, uid: str) -> str:
        return f"{self._spec_prefix}{uid}.json"

    def _read(self, uid: str) -> ClaimRecord | None:
        """An error that may pass, such as a lack of descriptors, is raised: the devices must not read as free."""
        self._damage.pop(uid, None)
        try:
            with open(self._path(uid), "rb") as file:
                return msgspec.json.decode(file.read(), type=ClaimRecord)
        except FileNotFoundError:
            return None
        except (IsADirectoryError, PermissionError, ValueError, RecursionError, msgspec.DecodeError) as error:
            self._damage[uid] = f"ignoring the damaged record {self._path(uid)}: {error}"
            return None

    def _read_all(self) -> dict[str, ClaimRecord]:
        self._damage.clear()
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        uids = sorted(filter(_UID.fullmatch, (name.removesuffix(".json") for name in names)))
        return {uid: record for uid in uids if (record := self._read(uid))}

    def _reserve(self, uid: str, record: ClaimRecord) -> str | None:
        wanted = {entry.id for entry in record.held if not entry.admin_access}
        for other_uid, other in self._read_all().items():
            taken = [entry.id for entry in other.held if entry.id in wanted and not entry.admin_access]
            if taken and other_uid != uid:
                return f"device {taken[0]!r} is still held by the claim {other.claim} ({self._path(other_uid)})"
        self._write(uid, record)
        return None

    def _write(self, uid: str, record: ClaimRecord) -> None:
        files.ensure_content(self._path(uid), msgspec.json.encode(record), durable=True)

    def _write_spec(self, uid: str, record: ClaimRecord) -> None:
        """An outdated spec could give its containers another device, so it does not outlast a failure."""
        files.write_or_remove(self._spec_path(uid), lambda: self._ensure_spec(uid, record))

    def _ensure_spec(self, uid: str, record: ClaimRecord) -> None:
        on_host = resolver(self._places.root)

        def resolve(path: str) -> str:
            """The link of a device that is gone stays unresolved, so its container fails to start."""
            is_our_link = path.startswith(f"{self._places.run_dir}/")
            return on_host((is_our_link and Walk().link_target(path)) or path)

        devices = [(name, cdi.container_edits(given.edits(), resolve)) for name, given in record.cdi_devices.items()]
        if devices:
            files.ensure_content(self._spec_path(uid), b"".join(cdi.spec(self.cdi_kind, devices)))
