"""A list of devices as ResourceSlices, and the writes that get the API server there. No I/O."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hardpoint.fronts.dra.names import device_name, slice_name
from hardpoint.model.device_list import Stock
from hardpoint.model.slots import slot_ids
from hardpoint.sdk.device import Attribute, Device
from hardpoint.sdk.errors import Error
from hardpoint.sdk.values import is_utf8

Object = dict[str, Any]
DEVICES_PER_SLICE = 128
MAX_DRA_IDS = 16_384
_MAX_ATTRIBUTES, _MAX_STRING_BYTES = 32, 64
_IDENTIFIER = re.compile("[A-Za-z_][A-Za-z0-9_]{0,31}")
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_STANDARD = "resource.kubernetes.io/"


class Slot(NamedTuple):
    id: str
    number: int
    device: Device


def slots_by_name(stock: Stock) -> dict[str, Slot]:
    if stock.count() > MAX_DRA_IDS:
        raise Error(
            f"{stock.count():,} IDs are over the limit of {MAX_DRA_IDS:,} for DRA; lower `slots`, or use larger units"
        )
    return {
        device_name(id): Slot(id, number, device)
        for device in stock
        for number, id in enumerate(slot_ids(device.id, device.slots))
    }


def entries(slots: Mapping[str, Slot], offered: Callable[[Device], bool], notes: list[str]) -> list[Object]:
    """Unhealthy devices are left out: before Kubernetes 1.36 a taint would be dropped silently."""
    shared: dict[str, Object] = {}
    listed = []
    for name, (_, number, device) in sorted(slots.items()):
        if device.healthy and offered(device):
            if device.id not in shared:
                shared[device.id] = _attributes(device, notes)
            listed.append({"name": name, "attributes": {**shared[device.id], "slot": {"int": number}}})
    return listed


def _attributes(device: Device, notes: list[str]) -> Object:
    typed: Object = {}
    for key, value in _candidates(device):
        name = key if key.startswith(_STANDARD) else re.sub("[-.]", "_", key)
        entry = _typed(value)
        if name in typed or name == "slot":
            notes.append(f"left the attribute {key!r} out: its name is taken")
        elif not _IDENTIFIER.fullmatch(name.removeprefix(_STANDARD)):
            notes.append(f"left the attribute {key!r} out: a name takes up to 32 letters, digits and underscores")
        elif entry is None:
            notes.append(f"left the attribute {key!r} out: a value takes up to {_MAX_STRING_BYTES} bytes of text")
        elif len(typed) == _MAX_ATTRIBUTES - 1:
            notes.append(f"left the attribute {key!r} out: a device takes up to {_MAX_ATTRIBUTES}")
        else:
            typed[name] = entry
    return typed


def _candidates(device: Device) -> Iterator[tuple[str, Attribute]]:
    own = device.attributes
    yield "id", device.id
    if len(device.numa_nodes) == 1 and device.numa_nodes[0] >= 0:
        yield from ((name, device.numa_nodes[0]) for name in ("numaNode", f"{_STANDARD}numaNode"))
    if "pcieRoot" in own:
        yield f"{_STANDARD}pcieRoot", own["pcieRoot"]
    if _PCI_ADDRESS.fullmatch(str(own.get("address"))):
        yield f"{_STANDARD}pciBusID", own["address"]
    yield from ((key, value) for key, value in own.items() if key != "sysPath")  # It seldom fits.


def _typed(value: Attribute) -> Object | None:
    if isinstance(value, bool):
        return {"bool": value}
    if isinstance(value, int) and abs(value) < 2**63:
        return {"int": int(value)}
    text = str(value)
    return {"string": text} if is_utf8(text) and len(text.encode()) <= _MAX_STRING_BYTES else None


@dataclass(frozen=True)
class Pool:
    node: str
    driver: str

    def slices(self, listed: list[Object], generation: int) -> dict[str, Object]:
        """An empty pool still has one slice, which shows that its driver runs."""
        chunks = [listed[i : i + DEVICES_PER_SLICE] for i in range(0, len(listed), DEVICES_PER_SLICE)] or [[]]
        pool = {"name": self.node, "generation": generation, "resourceSliceCount": len(chunks)}
        names = [slice_name(self.node, self.driver, index) for index in range(len(chunks))]
        return {
            name: {
                "apiVersion": "resource.k8s.io/v1",
                "kind": "ResourceSlice",
                "metadata": {"name": name},
                "spec": {
                    "driver": self.driver,
                    "nodeName": self.node,
                    "pool": pool,
                    **({"devices": chunk} if chunk else {}),
                },
            }
            for name, chunk in zip(names, chunks, strict=True)
        }

    def plan(
        self, listed: list[Object], specs: Mapping[str, Object], at_least: int
    ) -> tuple[list[str], dict[str, Object]]:
        """The slices to delete, and those to write. The generation rises unless one write is enough."""
        generation = max([at_least, *(spec["pool"]["generation"] for spec in specs.values())])
        wanted = self.slices(listed, generation)
        obsolete = [name for name in specs if name not in wanted]
        differing = {name: body for name, body in wanted.items() if specs.get(name) != body["spec"]}
        if len(differing) + len(obsolete) <= 1 or (not specs and at_least == 1):
            return obsolete, differing
        return obsolete, self.slices(listed, generation + 1)
