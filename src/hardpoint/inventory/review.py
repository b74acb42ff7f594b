"""Checking what `discover` returned."""

from collections.abc import Iterable, Iterator

from hardpoint.model.device_list import Stock
from hardpoint.model.series import Series
from hardpoint.model.slots import SEPARATOR
from hardpoint.sdk.device import Device
from hardpoint.sdk.errors import UsageError


def by_id(result: object, notes: list[str]) -> dict[str, Device] | Series:
    if isinstance(result, Series):
        return result
    if isinstance(result, str | bytes | dict) or not isinstance(result, Iterable):
        raise UsageError(f"discover must return a list of hardpoint.Device, not {type(result).__name__}")
    devices: dict[str, Device] = {}
    for device in result:
        if not isinstance(device, Device):
            raise UsageError(
                f"discover must return a list of hardpoint.Device, but one item is {type(device).__name__} "
                f"{device!r:.80}; wrap it in Device(...)"
            )
        if device.id in devices:
            notes.append(f"discover repeated the ID {device.id!r}; only the first counts. Give each device a unique ID")
        else:
            devices[device.id] = device
    return devices


def without_slot_clashes(devices: dict[str, Device], notes: list[str]) -> dict[str, Device]:
    stock = Stock(devices)
    clashes = {id for id in devices if SEPARATOR in id and stock.find_by_later_slot(id)}
    notes += [f"skipped {id!r}: it repeats the ID of another device's slot; rename it" for id in sorted(clashes)]
    return {id: device for id, device in devices.items() if id not in clashes} if clashes else devices


def numa_notes(stock: Stock, machine_nodes: frozenset[int]) -> Iterator[str]:
    kinds = {device.numa_nodes for device, _ in stock.kinds()}
    if () in kinds and len(kinds) > 1:
        yield "only some devices have NUMA nodes; strict topology policies never pick the others"
    for node in sorted({node for nodes in kinds for node in nodes}):
        if node not in machine_nodes:
            yield f"NUMA node {node} does not exist on this machine; strict topology policies never pick its devices"
