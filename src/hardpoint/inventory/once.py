"""One look at resources' devices, with no kubelet."""

from collections.abc import Iterable

from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.resource import Resource
from hardpoint.ledger.host_files import HostPlaces
from hardpoint.log import current_resource
from hardpoint.tasks import TaskGroup, background


async def scan_once(resources: Iterable[Resource], places: HostPlaces) -> list[Inventory]:
    async with TaskGroup() as tasks:
        scans = [tasks.start(_scan(resource, places)) for resource in resources]
        return [await scan for scan in scans]


async def _scan(resource: Resource, places: HostPlaces) -> Inventory:
    current_resource.set(resource.name)
    inventory = Inventory(resource, places)
    async with background(inventory.run()):
        await inventory.published.until(lambda: inventory.publications)
    return inventory
