"""One look at resources' devices, with no kubelet."""

import asyncio
from collections.abc import Iterable

from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.resource import Resource
from hardpoint.ledger.host_files import HostPlaces
from hardpoint.log import current_resource
from hardpoint.tasks import background


async def scan_once(resources: Iterable[Resource], places: HostPlaces) -> list[Inventory]:
    return await asyncio.gather(*(_scan(resource, places) for resource in resources))


async def _scan(resource: Resource, places: HostPlaces) -> Inventory:
    current_resource.set(resource.name)
    inventory = Inventory(resource, places)
    async with background(inventory.run()):
        while inventory.stock is None and inventory.failure is None:
            await asyncio.sleep(0.005)
    return inventory
