"""Answering for a container, whichever API asks."""

import time
from collections.abc import Iterable, Sequence

from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.runner import PREPARE_TIMEOUT, HookError
from hardpoint.log import log
from hardpoint.model import placement
from hardpoint.model.merge import merge, override, oversized_variables
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits
from hardpoint.sdk.errors import DeviceError
from hardpoint.sdk.plugin import Choice, Request


def look_up(inventory: Inventory, ids: Sequence[str], *, healthy_only: bool = True) -> Request:
    name = inventory.resource.name
    devices: dict[str, Device] = {}
    for id in ids:
        device = inventory.stock.find(id) if inventory.stock else None
        if device is None:
            raise DeviceError(f"unknown device {id!r:.100}: {name} does not list it")
        if healthy_only and not device.healthy:
            raise DeviceError(f"device {id!r} of {name} is unhealthy" + (f": {device.reason}" if device.reason else ""))
        devices[device.id] = device
    return Request(tuple(devices.values()), tuple(ids), name)


async def allocate(inventory: Inventory, ids: Sequence[str]) -> Edits:
    """The answer in the device plugin API, which is replayed for the pod's life."""
    began, failed = time.monotonic(), True
    try:
        async with inventory.gate:
            edits = await _answer(inventory, look_up(inventory, ids))
        failed = False
        return edits
    finally:
        inventory.counters.count_allocation(time.monotonic() - began, failed=failed)


async def _answer(inventory: Inventory, request: Request) -> Edits:
    if not request.devices:
        return Edits()
    parts = {device.id: inventory.handover.edits_of(device) for device in request.devices}
    edits = await complete_edits(inventory, request, list(parts.values()))
    return inventory.handover.by_cdi_name(edits, parts) if inventory.resource.cdi else edits


async def complete_edits(inventory: Inventory, request: Request, parts: list[Edits]) -> Edits:
    shared = inventory.resource.shared
    edits = merge([*parts, shared()] if shared else parts)
    if inventory.hooks.has("on_allocate"):
        last_word = await inventory.hooks.call("on_allocate", request)
        if last_word is not None and not isinstance(last_word, Edits):
            raise HookError(f"on_allocate must return a hardpoint.Edits or None, not {type(last_word).__name__}")
        edits = override(edits, last_word) if last_word else edits
    if cut := oversized_variables(edits):
        log.warning("cut %s to Linux's limit of 128 KiB for a variable, so that the container starts", ", ".join(cut))
        edits = override(edits, Edits(env=cut))
    return edits


async def prepare(inventory: Inventory, ids: Sequence[str]) -> None:
    async with inventory.gate:
        if inventory.hooks.has("on_prepare"):
            await inventory.hooks.call(
                "on_prepare", look_up(inventory, ids, healthy_only=False), timeout=PREPARE_TIMEOUT
            )


def has_preference(inventory: Inventory) -> bool:
    return (
        inventory.resource.prefer is not None
        or inventory.hooks.has("on_prefer")
        or (inventory.stock is not None and inventory.stock.count() > len(inventory.stock))
    )


async def prefer(inventory: Inventory, available: Sequence[str], must_include: Sequence[str], size: int) -> list[str]:
    """Never fails, since the kubelet would reject the pod."""
    if not has_preference(inventory):
        return list(dict.fromkeys([*must_include, *available[:size]]))[: max(size, len(must_include))]
    stock = inventory.stock
    devices = {id: device for id in (*must_include, *available) if stock and (device := stock.find(id))}
    choice = Choice(tuple(available), tuple(must_include), size, devices)
    wanted: Iterable[str] = ()
    strategy = inventory.resource.prefer
    if strategy is None and inventory.hooks.has("on_prefer"):
        try:
            wanted = _ids(await inventory.hooks.call("on_prefer", choice))
        except DeviceError as error:
            log.warning("%s; choosing without it", error)
    return placement.choose(choice, strategy or "spread", wanted)


def _ids(answer: object) -> list[str]:
    if answer is None:
        return []
    if isinstance(answer, Iterable) and not isinstance(answer, str):
        ids = [item.id if isinstance(item, Device) else item for item in answer]
        if all(isinstance(id, str) for id in ids):
            return ids
    raise HookError(f"on_prefer must return a list of IDs, not {answer!r:.80}")
