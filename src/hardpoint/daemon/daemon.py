"""The owner of every resource's tasks."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self

from hardpoint.daemon import http
from hardpoint.daemon.clock import report_clock_jumps
from hardpoint.daemon.overlap import Overlaps, exclusive_nodes
from hardpoint.daemon.settings import Settings
from hardpoint.daemon.state import Front, Served, State
from hardpoint.fronts.deviceplugin.folder import PluginFolder
from hardpoint.fronts.deviceplugin.front import DevicePluginFront
from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.resource import Resource
from hardpoint.log import current_resource, log, printable
from hardpoint.sdk.errors import UsageError
from hardpoint.tasks import Backoff, background, stop

if TYPE_CHECKING:
    from hardpoint.fronts.dra.access import Access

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
        self._access: Access | None = None
        self._leaving: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            if self.settings.listen:
                sock = http.bind(self.settings.listen)
                await stack.enter_async_context(http.HttpServer(sock, self.routes))
                host, port = sock.getsockname()[:2]
                log.info("listening on %s:%d", f"[{host}]" if ":" in host else host, port)
            await stack.enter_async_context(background(_persist(self._folder.run), report_clock_jumps()))
            stack.push_async_callback(self._stop_all)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    def add(self, resource: Resource) -> None:
        if resource.name in self.served:
            raise UsageError(f"{resource.name} is already served; remove it first, or choose another name")
        self.check([resource])
        context = contextvars.copy_context()
        context.run(current_resource.set, resource.name)
        inventory = Inventory(resource, self.settings.places)
        inventory.listeners.append(self._review_overlaps_soon)
        front = self._front(inventory)
        task = asyncio.create_task(_serve(inventory, front), context=context)
        self.served[resource.name] = Served(inventory, front, task)

    async def remove(self, name: str) -> None:
        served = self.served.pop(name)
        task = served.task
        self._leaving.add(task)
        task.add_done_callback(self._leaving.discard)
        await stop(task)
        await served.front.withdraw()
        self._review_overlaps_soon()
        if name not in self.served:  # Links and specs that nobody keeps current could lead to another device.
            served.inventory.handover.sync([], cdi=False)
        log.info("%s: no longer served", name)

    def check(self, resources: Iterable[Resource]) -> None:
        """Raises UsageError if this process lacks what one of them needs."""
        if self._access is None and any(resource.api == "dra" for resource in resources):
            from hardpoint.fronts.dra.access import Access

            self._access = Access()

    async def apply(self, resources: Sequence[Resource]) -> None:
        """Serve these and no others, disturbing only what differs."""
        wanted = {resource.name: resource for resource in resources}
        leaving = [n for n, s in self.served.items() if n not in wanted or wanted[n].api != s.inventory.resource.api]
        for name, resource in wanted.items():
            if name not in self.served:
                self.add(resource)
            elif name not in leaving:
                self.served[name].inventory.reconfigure(resource)
        await asyncio.gather(*map(self.remove, leaving))
        for name in wanted.keys() & leaving:
            self.add(wanted[name])

    def register_again(self) -> None:
        for served in self.served.values():
            if isinstance(served.front, DevicePluginFront):
                served.front.register_again()

    def problems(self) -> dict[str, str]:
        return {name: problem for name, served in self.served.items() if (problem := served.front.problem)}

    def _front(self, inventory: Inventory) -> Front:
        if self._access is None or inventory.resource.api != "dra":
            return DevicePluginFront(inventory, self._folder)
        from hardpoint.fronts.dra.front import DraFront

        def taken() -> set[str]:
            others = [s.inventory for s in self.served.values() if s.inventory.resource.api != "dra"]
            return exclusive_nodes([other.stock for other in others if other.stock], self.settings.host_root)

        return DraFront(inventory, self._access, self.settings.kubelet_root, self.settings.kubelet_socket, taken)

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
        if self._access:
            await self._access.client.aclose()

    def _review_overlaps_soon(self) -> None:
        if self._overlap_review is None and (len(self.served) > 1 or self._access):
            loop = asyncio.get_running_loop()
            self._overlap_review = loop.call_later(_OVERLAP_DELAY, self._review_overlaps, context=contextvars.Context())

    def _review_overlaps(self) -> None:
        self._overlap_review = None
        for served in self.served.values():
            served.front.neighbours_changed()
        self._overlaps.review((name, s.inventory.stock) for name, s in self.served.items() if s.inventory.stock)


async def _serve(inventory: Inventory, front: Front) -> None:
    async with background(_persist(inventory.run)):  # The plugin stops last, after calls in flight are answered.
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
