"""Keeping one resource's list current."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from hardpoint.host.numa import machine_nodes
from hardpoint.inventory import review
from hardpoint.inventory.changes import changes
from hardpoint.inventory.gate import Gate
from hardpoint.inventory.presence import Presence
from hardpoint.inventory.resource import Resource
from hardpoint.inventory.runner import Hooks
from hardpoint.inventory.shaping import Shaping
from hardpoint.inventory.tally import Counters
from hardpoint.inventory.trigger import Trigger
from hardpoint.ledger.host_files import HostFiles, HostPlaces
from hardpoint.log import Notes, log, log_some, note_board
from hardpoint.model.device_list import Stock
from hardpoint.model.series import Series
from hardpoint.sdk.device import Device
from hardpoint.sdk.errors import Error, describe
from hardpoint.tasks import Backoff, Signal, background, stop, until_safety_tick

if TYPE_CHECKING:
    from hardpoint.inventory.health import Monitor

FAILURE_GRACE = 60.0
_VERDICTS_GATHERED_FOR = 0.02
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10.0


class Inventory:
    def __init__(self, resource: Resource, places: HostPlaces) -> None:
        self.places = places
        self.handover = HostFiles(resource.name, places)
        self.resource = resource
        self.hooks = Hooks(resource.plugin)
        self.stock: Stock | None = None
        """None until the first scan succeeds."""
        self.failure: str | None = None
        self.listeners: list[Callable[[], None]] = []
        self.published = Signal()
        """After each scan, whereas `listeners` hear only of changes."""
        self.publications = 0
        self.counters = Counters()
        self.gate = Gate()
        self._wanted = resource
        self._published_for = resource
        self._signal = Signal()
        self._board: dict[Notes, None] = {}
        self._loop = asyncio.get_running_loop()
        self._trigger = Trigger()
        self._presence = Presence()
        self._shaping = Shaping()
        self._monitor: Monitor | None = None
        self._republish: asyncio.TimerHandle | None = None
        self._failing_since = 0.0
        self._scan_notes: list[str] = []
        self._notes = Notes()

    @property
    def why_no_stock(self) -> str:
        return self.failure or "the first scan has not finished"

    @property
    def notes(self) -> list[str]:
        """What is amiss now, as the log has said once."""
        return [
            *([self.failure] if self.failure else []),
            *(text for notices in self._board for text in notices.current),
        ]

    def reconfigure(self, resource: Resource) -> None:
        """The last list stays until the new config gives one."""
        self._wanted = resource
        self._signal.notify()

    async def run(self) -> None:
        note_board.set(self._board)
        while True:
            life = asyncio.create_task(self._live())
            life.add_done_callback(lambda _: self._signal.notify())
            try:
                await self._follow_config(life)
                await self.gate.close()
            finally:
                try:
                    await stop(life)
                finally:
                    await self._stop_monitor()
                    await self.hooks.close()
            self.resource, self.hooks = self._wanted, Hooks(self._wanted.plugin)
            self._presence.forget_vanished()
            self._board.clear()
            self._notes = Notes()

    async def _follow_config(self, life: "asyncio.Task[None]") -> None:
        """Returns when the plugin itself has to be replaced."""
        while True:
            await self._signal.until(lambda: life.done() or self._wanted is not self.resource)
            if life.done() or self._wanted.plugin is not self.resource.plugin:
                return
            self.resource = self._wanted
            self._trigger.changed()

    async def _live(self) -> None:
        await self._start()
        async with background(self._watch()):
            for _ in range(2):  # Let `watch` begin first, so that no change falls between it and the scan.
                await asyncio.sleep(0)
            await self._keep_scanning()

    async def _start(self) -> None:
        backoff = Backoff(_FIRST_RETRY, _LONGEST_RETRY)
        while not self.hooks.started:
            try:
                await self.hooks.call("on_start")
            except Error as error:
                self._fail(error)
                self._publish()
                self.gate.open()
                await asyncio.sleep(backoff.next())

    async def _watch(self) -> None:
        backoff = Backoff(_FIRST_RETRY, _LONGEST_RETRY)
        notices = Notes(logging.ERROR)
        while True:
            began = self._loop.time()
            try:
                await self.hooks.call_without_deadline("watch", self._trigger.changed)
                return
            except Error as error:
                if self._loop.time() - began > _LONGEST_RETRY:
                    backoff.reset()
                    notices.set([])
                notices.set([f"{error}; starting the watch again"])
            await asyncio.sleep(backoff.next())
            self._trigger.changed()

    async def _keep_scanning(self) -> None:
        backoff = Backoff(_FIRST_RETRY, _LONGEST_RETRY)
        while True:
            await self._scan()
            await self._start_monitor()
            self._publish()
            if self._wanted.plugin is self.hooks.plugin:
                self.gate.open()
            now = self._loop.time()
            if self.failure is None:
                backoff.reset()
                pause = until_safety_tick()
            else:
                grace_left = self._failing_since + FAILURE_GRACE - now
                pause = min(backoff.next(), grace_left if grace_left > 0 else _LONGEST_RETRY)
            await self._trigger.wait(min(pause, self._presence.next_expiry - now))

    async def _scan(self) -> None:
        notes: list[str] = []
        self.counters.scans += 1
        try:
            found = review.by_id(await self.hooks.call("discover"), notes)
            self._presence.update(found, self._loop.time(), self.hooks.plugin.linger)
        except Exception as error:  # What `discover` returns is the author's code too.
            self.counters.scan_errors += 1
            self._fail(error)
            return
        if self.failure:
            log.info("the plugin works again")
        self.failure = None
        self._scan_notes = notes

    async def _start_monitor(self) -> None:
        """The first list waits for the first checks: the kubelet admits pods by it."""
        if self._monitor and self._monitor.check != self.resource.health:
            await self._stop_monitor()
        if self.resource.health and self._monitor is None and not self.failure:
            from hardpoint.inventory.health import Monitor

            monitor = self._monitor = Monitor(self.resource.health, self.places.root, self.stock)
            if self.stock is None:
                self._listed([])
                await monitor.first_results()
            monitor.changed = self._publish_soon

    async def _stop_monitor(self) -> None:
        monitor, self._monitor = self._monitor, None
        if self._republish:
            self._republish.cancel()
            self._republish = None
        if monitor:
            await monitor.close()

    def _publish_soon(self) -> None:
        def publish() -> None:
            self._republish = None
            self._publish()

        self._republish = self._republish or self._loop.call_later(_VERDICTS_GATHERED_FOR, publish)

    def _fail(self, error: Exception) -> None:
        if self.failure is None:
            self._failing_since = self._loop.time()
        if self.failure != describe(error):
            log.error("%s; trying again", describe(error))
        self.failure = describe(error)

    def _publish(self) -> None:
        if self.stock is None and self.failure:
            return
        notes = list(self._scan_notes)
        devices = self._listed(notes)
        old, stock = self.stock, Stock(devices)
        present = (
            devices if isinstance(devices, Series) else [d for d in stock if not self._presence.has_vanished(d.id)]
        )
        self.handover.sync(present, cdi=self.resource.cdi)
        changed = old is None or old.content != devices
        if changed or self._published_for is not self.resource:
            self.stock, self._published_for = stock, self.resource
            for listener in self.listeners:
                listener()
        self.publications += 1
        self.published.notify()
        if changed:
            log_some(logging.INFO, list(changes(old, stock)))
        self._notes.set([*notes, *review.numa_notes(stock, machine_nodes(self.places.root))])

    def _listed(self, notes: list[str]) -> dict[str, Device] | Series:
        now = self._loop.time()
        devices = self._shaping.apply(self.resource.shape, self._presence.listed(now))
        if self._monitor:
            devices = self._monitor.apply(devices)
        if self.failure and (self._presence.inherited or now - self._failing_since >= FAILURE_GRACE):
            devices = _all_unhealthy(devices, self.failure)
        return devices if isinstance(devices, Series) else review.without_slot_clashes(devices, notes)


def _all_unhealthy(devices: dict[str, Device] | Series, reason: str) -> dict[str, Device] | Series:
    if isinstance(devices, Series):
        return replace(devices, like=replace(devices.like, healthy=False, reason=reason))
    return {id: replace(device, healthy=False, reason=reason) for id, device in devices.items()}
