"""The kubelet's checkpoint file, in the real kubelet's format, so that each can read the other's.

This module encodes and decodes; the device manager does the I/O. The checksum covers the data as Go prints it, where
a nil list differs from an empty one. So the structs here keep None and empty apart.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec

from hardpoint.sdk.errors import Error
from hardpoint.wire.deviceplugin import decode_answer

NAME = "kubelet_internal_checkpoint"
NO_NUMA_NODE = -1


class CheckpointError(Error):
    pass


@dataclass(frozen=True)
class Assignment:
    """One container's devices of one resource, and the answer that is replayed at each of its starts."""

    pod_uid: str
    container: str
    resource: str
    ids_by_numa_node: Mapping[int, list[str]]
    answer: bytes

    @property
    def ids(self) -> list[str]:
        return list(dict.fromkeys(id for ids in self.ids_by_numa_node.values() for id in ids))


class _Entry(msgspec.Struct):
    PodUID: str
    ContainerName: str
    ResourceName: str
    DeviceIDs: dict[int, list[str] | None] | None
    AllocResp: bytes | None


class _Data(msgspec.Struct):
    PodDeviceEntries: list[_Entry] | None
    RegisteredDevices: dict[str, list[str] | None] | None


class _File(msgspec.Struct):
    Data: _Data
    Checksum: int


def encode(records: Iterable[Assignment], healthy: Mapping[str, list[str]]) -> bytes:
    entries = [_Entry(r.pod_uid, r.container, r.resource, dict(r.ids_by_numa_node), r.answer) for r in records]
    data = _Data(entries or None, dict(healthy))
    return msgspec.json.encode(_File(data, _checksum(data)))


def decode(content: bytes) -> tuple[list[Assignment], list[str]]:
    """The records, and the names of the registered resources."""
    try:
        file = msgspec.json.decode(content, type=_File)
        if file.Checksum != _checksum(file.Data):
            raise ValueError("its checksum does not match")
        records = [
            Assignment(
                e.PodUID,
                e.ContainerName,
                e.ResourceName,
                {n: ids or [] for n, ids in (e.DeviceIDs or {}).items()},
                e.AllocResp or b"",
            )
            for e in file.Data.PodDeviceEntries or ()
        ]
        for record in records:
            decode_answer(record.answer)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise CheckpointError(str(error)) from None
    return records, list(file.Data.RegisteredDevices or ())


def _checksum(data: _Data) -> int:
    """32-bit FNV-1a of the data as Go's debug printer writes it."""
    entries = None if data.PodDeviceEntries is None else map(_entry, data.PodDeviceEntries)
    text = (
        f"(checkpoint.checkpointData){{PodDeviceEntries:([]checkpoint.PodDevicesEntry){_list(entries)} "
        f"RegisteredDevices:(map[string][]string){_map(data.RegisteredDevices)}}}"
    )
    value = 2166136261
    for byte in text.encode():
        value = (value ^ byte) * 16777619 & 0xFFFFFFFF
    return value


def _entry(entry: _Entry) -> str:
    answer = None if entry.AllocResp is None else map(str, entry.AllocResp)
    return (
        f"{{PodUID:(string){entry.PodUID} ContainerName:(string){entry.ContainerName} "
        f"ResourceName:(string){entry.ResourceName} DeviceIDs:(checkpoint.DevicesPerNUMA){_map(entry.DeviceIDs)} "
        f"AllocResp:([]uint8){_list(answer)}}}"
    )


def _list(items: Iterable[str] | None) -> str:
    return "<nil>" if items is None else f"[{' '.join(items)}]"


def _map(pairs: Mapping[int, list[str] | None] | Mapping[str, list[str] | None] | None) -> str:
    return "<nil>" if pairs is None else "map" + _list(f"{key}:{_list(ids)}" for key, ids in sorted(pairs.items()))
