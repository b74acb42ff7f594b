"""What the files on a node say is held: the kubelet's checkpoint, and the records of DRA claims.

Neither tells of a release by itself, so a holding here may be over. A file that cannot be read or understood keeps
what it said last, since its devices must not read as free. All of it blocks.
"""

import glob
import os
from collections.abc import Callable

import msgspec

from hardpoint.host import files
from hardpoint.model.names import STATE_FOLDER
from hardpoint.wire.deviceplugin import device_files_in

CHECKPOINT = "kubelet_internal_checkpoint"


class Holding(msgspec.Struct, frozen=True):
    """What one container or claim has of one resource."""

    holder: str
    """A pod's UID, a claim's namespace and name, or nothing for an answer that no file shows yet."""
    owner: str
    """The resource, or its DRA driver."""
    ids: tuple[str, ...]
    paths: tuple[str, ...] = ()
    """The device files in the answer that it got."""
    is_claim: bool = False


class _Container(msgspec.Struct):
    pod: str = msgspec.field(name="PodUID")
    resource: str = msgspec.field(name="ResourceName")
    ids_by_numa_node: dict[str, list[str]] | None = msgspec.field(name="DeviceIDs", default=None)
    answer: bytes | None = msgspec.field(name="AllocResp", default=None)


class _CheckpointData(msgspec.Struct):
    containers: list[_Container] | None = msgspec.field(name="PodDeviceEntries", default=None)


class _Checkpoint(msgspec.Struct):
    data: _CheckpointData = msgspec.field(name="Data")


class _ClaimedId(msgspec.Struct, rename="camel"):
    id: str
    admin_access: bool = False


class _ClaimEdits(msgspec.Struct):
    nodes: list[list[str]] = []


class _Claim(msgspec.Struct, rename="camel"):
    """As little of a record as will do, whatever its version."""

    claim: str
    held: list[_ClaimedId]
    cdi_devices: dict[str, _ClaimEdits] = {}


class HoldingFiles:
    """Reads only the files that have changed. Its methods must not run at the same time."""

    def __init__(self, plugin_dir: str, kubelet_root: str) -> None:
        self.checkpoint = f"{plugin_dir}/{CHECKPOINT}"
        self._records = f"{glob.escape(kubelet_root)}/{STATE_FOLDER}/*/claims/*.json"
        self._read: dict[str, tuple[object, list[Holding]]] = {}

    @property
    def checkpoint_stamp(self) -> object:
        """Differs for each version of the checkpoint. None if none has been read."""
        return self._read.get(self.checkpoint, (None,))[0]

    def read(self) -> list[Holding]:
        parsers: dict[str, Callable[[str, bytes], list[Holding]]] = {self.checkpoint: _in_checkpoint}
        parsers |= dict.fromkeys(sorted(glob.glob(self._records)), _in_claim_record)
        read = {}
        for path, parse in parsers.items():
            stamp, last = files.identity(path), self._read.get(path)
            try:
                read[path] = last if last and last[0] == stamp else (stamp, parse(path, _content(path)))
            except (OSError, ValueError, LookupError, RecursionError, msgspec.DecodeError):
                read |= {path: last} if last else {}
        self._read = read
        return [holding for _, holdings in read.values() for holding in holdings]


def _content(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read() or b""


def _in_checkpoint(_: str, content: bytes) -> list[Holding]:
    holdings = []
    for container in msgspec.json.decode(content, type=_Checkpoint).data.containers or ():
        ids = {id for ids in (container.ids_by_numa_node or {}).values() for id in ids}
        paths = device_files_in(container.answer or b"")
        holdings.append(Holding(container.pod, container.resource, tuple(sorted(ids)), paths))
    return holdings


def _in_claim_record(path: str, content: bytes) -> list[Holding]:
    record = msgspec.json.decode(content, type=_Claim)
    driver = os.path.basename(os.path.dirname(os.path.dirname(path)))
    ids = tuple(entry.id for entry in record.held if not entry.admin_access)
    paths = tuple(node[0] for edits in record.cdi_devices.values() for node in edits.nodes)
    return [Holding(record.claim, driver, ids, paths, is_claim=True)]
