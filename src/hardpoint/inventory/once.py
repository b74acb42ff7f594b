"""One look at resources' devices, with no kubelet."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.resource import Resource
from hardpoint.ledger.account import Account
from hardpoint.ledger.host_files import HostPlaces
from hardpoint.ledger.ledger import Ledger
from hardpoint.log import current_resource
from hardpoint.tasks import background

T = TypeVar("T")


async def scan_once(resources: Iterable[Resource], places: HostPlaces, report: Callable[[Inventory], T]) -> list[T]:
    """`report` is called once all have a list, so that it sees the twins among them."""
    ledger = Ledger(places)
    inventories = [Inventory(resource, places, Account(ledger, resource.name)) for resource in resources]
    async with background(*map(_run, inventories)):
        for inventory in inventories:
            await inventory.published.until(lambda: inventory.publications)
        return list(map(report, inventories))


async def _run(inventory: Inventory) -> None:
    current_resource.set(inventory.resource.name)
    await inventory.run()
