"""One resource as a DRA driver."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable

from hardpoint.fronts.dra import slices
from hardpoint.fronts.dra.access import Access
from hardpoint.fronts.dra.claims import Claims
from hardpoint.fronts.dra.names import driver_name
from hardpoint.fronts.dra.publisher import Publisher
from hardpoint.fronts.dra.service import CLAIM_TIMEOUT, Service
from hardpoint.host import sockets
from hardpoint.host.walk import trail_to
from hardpoint.host.watch import Watcher
from hardpoint.inventory.inventory import Inventory
from hardpoint.ledger.cdi_specs import resolver
from hardpoint.log import Notes
from hardpoint.model.device_list import Stock
from hardpoint.model.names import digest
from hardpoint.sdk.device import Device
from hardpoint.sdk.errors import Error
from hardpoint.tasks import Backoff, Signal


class DraFront:
    def __init__(
        self,
        inventory: Inventory,
        access: Access,
        kubelet_root: str,
        kubelet_socket: str,
        taken: Callable[[], set[str]],
    ) -> None:
        """`taken` gives the nodes that the device plugin API offers. The two APIs count separately."""
        self._inventory = inventory
        self._registry = f"{kubelet_root}/plugins_registry"
        self._kubelet_socket = kubelet_socket
        self._taken = taken
        self._signal = Signal()
        self._stock: Stock | None = None
        self._slots: dict[str, slices.Slot] = {}
        self._stale = True
        self._setbacks: dict[str, str | None] = {}
        self._notes = Notes()
        pool = slices.Pool(access.node, driver_name(inventory.resource.name))
        folder = f"{kubelet_root}/plugins/hardpoint/{pool.driver}"
        self._tag = digest(pool.driver)
        self._publisher = Publisher(access.client, pool, f"{folder}/slices.lock")
        self._claims = Claims(inventory, access.client, pool, folder, lambda: self._slots)
        self._service = Service(pool, self._claims, inventory.counters, lambda: self._slots, self._signal)

    @property
    def problem(self) -> str | None:
        if self._inventory.stock is None:
            return self._inventory.why_no_stock
        stopped = os.path.exists(self._kubelet_socket) and sockets.is_dead(self._kubelet_socket)
        problems = [*self._setbacks.values(), self._publisher.problem, self._service.problem]
        return next(filter(None, problems), "the kubelet is not running" if stopped else None)

    def neighbours_changed(self) -> None:
        self._mark_stale()

    def _mark_stale(self) -> None:
        self._stale = True
        self._signal.notify()

    async def withdraw(self) -> None:
        await self._publisher.withdraw()

    async def run(self) -> None:
        self._inventory.listeners.append(self._mark_stale)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_trying("slices", self._publisher.run))
                tasks.create_task(self._keep_trying("socket", self._serve))
                tasks.create_task(self._keep_trying("specs", self._restore_specs))
                await self._follow_stock()
        finally:
            self._inventory.listeners.remove(self._mark_stale)

    async def _keep_trying(self, part: str, job: Callable[[], Awaitable[None]]) -> None:
        backoff, notices = Backoff(0.1, 10), Notes()
        while True:
            try:
                self._setbacks[part] = None
                await job()
            except OSError as error:
                text = self._setbacks[part] = sockets.explain(error, "write to", error.filename or self._registry)
                notices.set([f"{text}; trying again"])
            await asyncio.sleep(backoff.next() if self._setbacks[part] else 0.01)

    async def _follow_stock(self) -> None:
        while True:
            await self._signal.until(lambda: self._stale and self._inventory.stock is not None)
            self._stale = False
            notes: list[str] = []
            try:
                if (stock := self._inventory.stock) is not None and stock is not self._stock:
                    self._slots, self._stock = slices.slots_by_name(stock), stock
                    self._signal.notify()
                self._publisher.publish(slices.entries(self._slots, self._offerer(notes), notes))
                self._setbacks["list"] = None
            except Error as error:
                self._setbacks["list"] = str(error)
                notes.append(str(error))
            self._notes.set(notes)

    def _offerer(self, notes: list[str]) -> Callable[[Device], bool]:
        taken, resolve = self._taken(), resolver(self._inventory.places.root)

        def offered(device: Device) -> bool:
            doubled = [node.host_path for node in device.edits.nodes if taken and resolve(node.host_path) in taken]
            notes.extend(
                f"device {device.id} is not published: the device plugin API offers {path}" for path in doubled
            )
            return not doubled

        return offered

    async def _restore_specs(self) -> None:
        """After each scan: a link can lead elsewhere while the list stays the same."""
        inventory = self._inventory
        seen = inventory.publications
        await self._claims.restore()
        await inventory.published.until(lambda: inventory.publications != seen)

    async def _serve(self) -> None:
        """Returns when the socket has been deleted. A restarted kubelet finds it again by itself."""
        sockets.remove_dead(self._registry, re.compile(rf"hp-{self._tag}-[0-9a-f]{{6}}-reg\.sock"))
        server = self._service.on(f"{self._registry}/hp-{self._tag}-{os.urandom(3).hex()}-reg.sock")
        await server.start()
        try:
            with Watcher(self._signal.notify) as watcher:
                watcher.follow(trail_to(server.path))
                await self._signal.until(lambda: not server.reachable)
        finally:
            await server.close(CLAIM_TIMEOUT)
