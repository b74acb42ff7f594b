"""`hardpoint scan -c`: one scan of each resource, writing nothing."""

import asyncio
import logging
from typing import Any

from hardpoint.cli import device_report, output
from hardpoint.config.load import load
from hardpoint.daemon.process import run_until_signalled
from hardpoint.inventory.handover import HostPlaces
from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.resource import Resource
from hardpoint.support.log import current_resource
from hardpoint.support.waiting import running


def report(path: str, host_root: str, *, as_json: bool) -> int:
    places = HostPlaces(host_root)
    resources = load(path, places)
    logging.getLogger("hardpoint").setLevel(logging.CRITICAL)  # The report holds what it would say.
    inventories = run_until_signalled(_scan_all(resources, places))
    if inventories is None:
        return 130
    results: list[dict[str, Any]] = [
        {
            "name": inventory.resource.name,
            "problem": inventory.failure,
            "devices": device_report.describe(inventory.stock or ()),
            "notes": inventory.notes,
        }
        for inventory in inventories
    ]
    if as_json:
        output.print_json({"resources": results})
    elif not results:
        output.line("The config has no resource for this host.")
    for result in () if as_json else results:
        device_report.show(result["name"], result["devices"], most=1000)
        for note in result["notes"]:
            output.line("  ", (note, "yellow"))
    return 1 if any(result["problem"] for result in results) else 0


async def _scan_all(resources: list[Resource], places: HostPlaces) -> list[Inventory]:
    return await asyncio.gather(*(_scan(resource, places) for resource in resources))


async def _scan(resource: Resource, places: HostPlaces) -> Inventory:
    current_resource.set(resource.name)
    inventory = Inventory(resource, places)
    async with running(inventory.run()):
        while inventory.stock is None and inventory.failure is None:
            await asyncio.sleep(0.005)
    return inventory
