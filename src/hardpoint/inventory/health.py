"""Running a resource's health checks beside its scans and allocations."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from hardpoint.host.commands import run_command
from hardpoint.inventory.probes import FileProbe
from hardpoint.model.device_list import Stock
from hardpoint.model.health import UNCHECKED, HealthCheck, Verdict
from hardpoint.model.series import Series
from hardpoint.sdk.device import Device
from hardpoint.sdk.errors import Error
from hardpoint.tasks import Signal, stop

MAX_AT_ONCE = 8
_FIRST_LIST_PATIENCE = 5.0


class Monitor:
    """Devices for which the check comes out the same share one run of it."""

    def __init__(self, check: HealthCheck, host_root: str, before: Stock | None) -> None:
        """What was healthy `before` a reload stays so until its checks say otherwise."""
        self._before = before
        self.check = check
        self._root = host_root
        self.changed: Callable[[], None] = lambda: None
        self._turns = asyncio.Semaphore(MAX_AT_ONCE)
        self._signal = Signal()
        self._probes: dict[tuple[str, ...], tuple[Verdict, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def apply(self, devices: dict[str, Device] | Series) -> dict[str, Device] | Series:
        """The list with the verdicts so far. Checks start and stop to match it."""
        needed: set[tuple[str, ...]] = set()
        if isinstance(devices, Series) and not self.check.words():
            devices = replace(devices, like=self._judged(devices.like, needed))
        else:
            devices = {
                d.id: self._judged(d, needed) for d in (devices if isinstance(devices, Series) else devices.values())
            }
        for key in self._probes.keys() - needed:
            self._probes.pop(key)[1].cancel()
        self._before = None
        return devices

    async def first_results(self) -> None:
        verdicts = [verdict for verdict, _ in self._probes.values()]

        def all_in() -> bool:
            while verdicts and verdicts[-1].fault is not UNCHECKED:
                verdicts.pop()
            return not verdicts

        await self._signal.until(all_in, _FIRST_LIST_PATIENCE)

    async def close(self) -> None:
        self._probes.clear()
        await stop(*self._tasks)

    def _judged(self, device: Device, needed: set[tuple[str, ...]]) -> Device:
        if not device.healthy:
            return device
        try:
            key = self.check.filled(device)
        except Error as error:
            return replace(device, healthy=False, reason=str(error))
        needed.add(key)
        if key not in self._probes:
            verdict = Verdict(self.check, presumed_healthy=self._was_healthy(device))
            task = asyncio.create_task(self._keep_checking(key, verdict))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            self._probes[key] = verdict, task
        fault = self._probes[key][0].fault
        return replace(device, healthy=False, reason=fault) if fault else device

    def _was_healthy(self, device: Device) -> bool:
        content = self._before.content if self._before else {}
        was = content.like if isinstance(content, Series) else content.get(device.id)
        return was is not None and was.healthy

    async def _keep_checking(self, key: tuple[str, ...], verdict: Verdict) -> None:
        check = self.check
        file = FileProbe(self._root, *key) if check.file else None
        while True:
            async with self._turns:
                fault = await (file.run(check.timeout) if file else run_command(key, check.timeout))
            if verdict.count(fault and f"its health check failed: {fault}"):
                self._signal.notify()
                self.changed()
            await asyncio.sleep(check.interval)
