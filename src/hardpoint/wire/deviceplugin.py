"""The device plugin API's methods, and our values in its messages."""

from functools import lru_cache

from google.protobuf.message import DecodeError

from hardpoint.model.device_list import Stock
from hardpoint.model.names import LIST_LIMIT, LIST_REMEDY, MAX_IDS, MAX_LIST_BYTES
from hardpoint.model.series import Series
from hardpoint.model.slots import equally_long, slot_id
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits
from hardpoint.sdk.errors import Error
from hardpoint.wire.generated import deviceplugin_pb2 as pb
from hardpoint.wire.rpc import STREAM, Method

VERSION = "v1beta1"
HEALTHY, UNHEALTHY = "Healthy", "Unhealthy"

REGISTER = Method("/v1beta1.Registration/Register", pb.RegisterRequest, pb.Empty)
OPTIONS = Method("/v1beta1.DevicePlugin/GetDevicePluginOptions", pb.Empty, pb.DevicePluginOptions)
LIST_AND_WATCH = Method("/v1beta1.DevicePlugin/ListAndWatch", pb.Empty, pb.ListAndWatchResponse, STREAM)
PREFER = Method(
    "/v1beta1.DevicePlugin/GetPreferredAllocation", pb.PreferredAllocationRequest, pb.PreferredAllocationResponse
)
ALLOCATE = Method("/v1beta1.DevicePlugin/Allocate", pb.AllocateRequest, pb.AllocateResponse)
PRE_START = Method("/v1beta1.DevicePlugin/PreStartContainer", pb.PreStartContainerRequest, pb.PreStartContainerResponse)


class ListTooLargeError(Error):
    def __init__(self, ids: int, size: int) -> None:
        super().__init__(
            f"the list of {ids:,} IDs takes about {size / 2**20:,.1f} MiB, over {LIST_LIMIT}, "
            f"so it is not sent; {LIST_REMEDY}"
        )


class ListEncoder:
    """Writes a ListAndWatchResponse. It is framed here because a message for each ID costs ten times the memory."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Device, int, bytes]] = {}

    def encode(self, stock: Stock) -> list[bytes]:
        """The message in parts, one for each device."""
        known, parts, size, done = {}, [], 0, 0
        for device, count in stock.kinds():
            entry = self._known.get(device.id)
            if entry is None or entry[0] is not device or entry[1] != count:
                entry = device, count, _entries(stock, device)
            if count > 1 or device.edits.nodes:  # Others are not worth their memory.
                known[device.id] = entry
            parts.append(entry[2])
            size, done = size + len(entry[2]), done + min(count, MAX_IDS)
            if size > MAX_LIST_BYTES or count > MAX_IDS:
                raise ListTooLargeError(stock.count(), size * stock.count() // done)
        self._known = {} if isinstance(stock.content, Series) else known
        return parts


def _entries(stock: Stock, device: Device) -> bytes:
    tail = _health_and_topology(device.healthy, device.numa_nodes)
    if isinstance(stock.content, Series):
        parts, runs = [], [(stock.content.prefix, numbers) for numbers in equally_long(0, len(stock))]
    else:
        id = device.id.encode()
        parts = [_head(len(id), len(tail)), id, tail]
        runs = [
            (slot_id(device.id, n[0]).removesuffix(str(n[0])), n) for n in equally_long(1, min(device.slots, MAX_IDS))
        ]
    for stem, numbers in runs:
        start = stem.encode()
        start = _head(len(start) + len(str(numbers[0])), len(tail)) + start
        parts += [start, (tail + start).join(map(b"%d".__mod__, numbers)), tail]
    return b"".join(parts)


@lru_cache(maxsize=256)
def _health_and_topology(healthy: bool, numa_nodes: tuple[int, ...]) -> bytes:
    topology = pb.TopologyInfo(nodes=[pb.NUMANode(ID=node) for node in numa_nodes]) if numa_nodes else None
    return pb.Device(health=HEALTHY if healthy else UNHEALTHY, topology=topology).SerializeToString()


@lru_cache(maxsize=1024)
def _head(id_size: int, tail_size: int) -> bytes:
    """The tags and lengths of `devices` and of its first field, `ID`."""
    id_head = b"\x0a" + _varint(id_size)
    return b"\x0a" + _varint(len(id_head) + id_size + tail_size) + id_head


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def decode_answer(data: bytes) -> pb.ContainerAllocateResponse:
    try:
        return pb.ContainerAllocateResponse.FromString(data)
    except DecodeError as error:
        raise ValueError(f"not a ContainerAllocateResponse: {error}") from None


def add_answer(response: pb.AllocateResponse, edits: Edits) -> None:
    answer = response.container_responses.add()
    for node in edits.nodes:
        answer.devices.add(host_path=node.host_path, container_path=node.container_path, permissions=node.permissions)
    for mount in edits.mounts:
        answer.mounts.add(host_path=mount.host_path, container_path=mount.container_path, read_only=mount.read_only)
    for name in edits.cdi_devices:
        answer.cdi_devices.add(name=name)
    if edits.env:
        answer.envs.update(edits.env)
    if edits.annotations:
        answer.annotations.update(edits.annotations)
