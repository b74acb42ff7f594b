"""The owner of every resource's tasks."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from hardpoint.daemon import http
from hardpoint.daemon.overlap import Overlaps
from hardpoint.daemon.settings import Settings
from hardpoint.daemon.state import Front, Served, State
from hardpoint.fronts.deviceplugin.folder import PluginFolder
from hardpoint.fronts.deviceplugin.front import DevicePluginFront
from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.resource import Resource
from hardpoint.model.errors import UsageError
from hardpoint.support.log import current_resource, log, printable
from hardpoint.support.waiting import Backoff, running, stop

_OVERLAP_DELAY = 0.02  # After the kubelet has the list.


class Daemon:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.state = State()
        self.served = self.state.served
        self.routes = {
            "/healthz": lambda: http.Reply(200, "ok\n"),
            "/readyz": self._readiness,
            "/metrics": self._metrics,
        }
        self._stack = contextlib.AsyncExitStack()
        self._folder = PluginFolder(settings.plugin_dir, settings.kubelet_socket)
        self._overlaps = Overlaps(settings.host_root)
        self._overlap_review: asyncio.TimerHandle | None = None
        self._leaving: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            if self.settings.listen:
                sock = http.bind(self.settings.listen)
                await stack.enter_async_context(http.HttpServer(sock, self.routes))
                host, port = sock.getsockname()[:2]
                log.info("listening on %s:%d", f"[{host}]" if ":" in host else host, port)
            await stack.enter_async_context(running(_persist(self._folder.run)))
            stack.push_async_callback(self._stop_all)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    def add(self, resource: Resource) -> None:
        if resource.name in self.served:
            raise UsageError(f"{resource.name} is already served; remove it first, or choose another name")
        context = contextvars.copy_context()
        context.run(current_resource.set, resource.name)
        inventory = Inventory(resource, self.settings.places)
        inventory.listeners.append(self._review_overlaps_soon)
        front = DevicePluginFront(inventory, self._folder)
        task = asyncio.create_task(_serve(inventory, front), context=context)
        self.served[resource.name] = Served(inventory, front, task)

    async def remove(self, name: str) -> None:
        served = self.served.pop(name)
        task = served.task
        self._leaving.add(task)
        task.add_done_callback(self._leaving.discard)
        await stop(task)
        if name not in self.served:  # Links and specs that nobody keeps current could lead to another device.
            served.inventory.handover.sync(served.inventory.resource, [])
        log.info("%s: no longer served", name)

    async def apply(self, resources: Sequence[Resource]) -> None:
        """Serve these and no others, disturbing only what differs."""
        for resource in resources:
            if resource.name in self.served:
                self.served[resource.name].inventory.reconfigure(resource)
            else:
                self.add(resource)
        await asyncio.gather(*map(self.remove, self.served.keys() - {resource.name for resource in resources}))

    def register_again(self) -> None:
        for served in self.served.values():
            served.front.register_again()

    def problems(self) -> dict[str, str]:
        return {name: problem for name, served in self.served.items() if (problem := served.front.problem)}

    def _readiness(self) -> http.Reply:
        lines = [printable(f"{name}: {problem}") + "\n" for name, problem in self.problems().items()]
        return http.Reply(503, "".join(lines)) if lines else http.Reply(200, "ok\n")

    def _metrics(self) -> http.Reply:
        from hardpoint.daemon import metrics

        return metrics.scrape(metrics.Metrics(self.state))

    async def _stop_all(self) -> None:
        tasks = [served.task for served in self.served.values()]
        self.served.clear()
        await stop(*tasks)
        if self._leaving:
            await asyncio.wait(self._leaving)
        if self._overlap_review:
            self._overlap_review.cancel()

    def _review_overlaps_soon(self) -> None:
        if self._overlap_review is None and len(self.served) > 1:
            loop = asyncio.get_running_loop()
            self._overlap_review = loop.call_later(_OVERLAP_DELAY, self._review_overlaps, context=contextvars.Context())

    def _review_overlaps(self) -> None:
        self._overlap_review = None
        self._overlaps.review((name, s.inventory.stock) for name, s in self.served.items() if s.inventory.stock)


async def _serve(inventory: Inventory, front: Front) -> None:
    async with running(_persist(inventory.run)):  # The plugin stops last, after calls in flight are answered.
        await _persist(front.run)


async def _persist(job: Callable[[], Awaitable[None]]) -> None:
    """A fault in our own code must not leave a resource dead in a process that looks alive."""
    backoff = Backoff(0.1, 10)
    while True:
        try:
            await job()
        except Exception:
            log.exception("internal error; starting this part again")
            if asyncio.current_task().cancelling():  # type: ignore[union-attr]
                return
        await asyncio.sleep(backoff.next())
