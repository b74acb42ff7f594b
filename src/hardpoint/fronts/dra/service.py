"""What the kubelet calls, all on one socket in its plugin registry."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping

from hardpoint.fronts.dra.claims import Claims
from hardpoint.fronts.dra.slices import Pool, Slot
from hardpoint.inventory.tally import Counters
from hardpoint.log import Notes, log, printable
from hardpoint.sdk.errors import describe
from hardpoint.tasks import Signal
from hardpoint.wire import dra, registry
from hardpoint.wire.generated import dra_pb2 as pb
from hardpoint.wire.generated import drahealth_pb2 as health_pb
from hardpoint.wire.generated import registry_pb2
from hardpoint.wire.server import Send, Server

CLAIM_TIMEOUT = 40.0  # The kubelet gives a whole call 45 s.
_HEALTH_INTERVAL = 15.0  # After 30 s it takes health for unknown.


class Service:
    def __init__(
        self, pool: Pool, claims: Claims, tally: Counters, slots: Callable[[], Mapping[str, Slot]], signal: Signal
    ) -> None:
        self._pool = pool
        self._claims = claims
        self._tally = tally
        self._slots = slots
        self._signal = signal
        self._notes = Notes()
        self.problem: str | None = None

    def on(self, path: str) -> Server:
        self.problem = f"the kubelet has not picked up {path}; check --kubelet-root"
        server = Server(path)
        server.unary(registry.GET_INFO, self._info)
        server.unary(registry.NOTIFY, self._notified)
        for prepare, unprepare in zip(dra.PREPARE, dra.UNPREPARE, strict=True):
            server.unary(prepare, self._prepare)
            server.unary(unprepare, self._unprepare)
        server.stream(dra.WATCH_HEALTH, self._watch_health)
        return server

    async def _info(self, _: registry_pb2.InfoRequest) -> registry_pb2.PluginInfo:
        return registry_pb2.PluginInfo(type="DRAPlugin", name=self._pool.driver, supported_versions=dra.VERSIONS)

    async def _notified(self, status: registry_pb2.RegistrationStatus) -> registry_pb2.RegistrationStatusResponse:
        self.problem = None if status.plugin_registered else f"the kubelet refused the driver: {status.error}"
        self._notes.set([self.problem] if self.problem else [])
        if status.plugin_registered:
            self._tally.registrations += 1
            log.info("registered with the kubelet as the DRA driver %s", self._pool.driver)
        return registry_pb2.RegistrationStatusResponse()

    async def _prepare(self, call: pb.NodePrepareResourcesRequest) -> pb.NodePrepareResourcesResponse:
        response = pb.NodePrepareResourcesResponse()

        async def prepare(claim: pb.Claim) -> None:
            async def job() -> None:
                await self._signal.until(self._slots, 5)  # The kubelet can ask before the first scan has ended.
                response.claims[claim.uid].devices.extend(await self._claims.prepare(claim))

            began = time.monotonic()
            error = response.claims[claim.uid].error = await _attempt("prepare", claim, job())
            self._tally.count_allocation(time.monotonic() - began, failed=bool(error))

        await asyncio.gather(*map(prepare, call.claims))
        return response

    async def _unprepare(self, call: pb.NodeUnprepareResourcesRequest) -> pb.NodeUnprepareResourcesResponse:
        errors = await asyncio.gather(*(_attempt("unprepare", c, self._claims.unprepare(c.uid)) for c in call.claims))
        answers = {c.uid: pb.NodeUnprepareResourceResponse(error=e) for c, e in zip(call.claims, errors, strict=True)}
        return pb.NodeUnprepareResourcesResponse(claims=answers)

    async def _watch_health(self, _: health_pb.NodeWatchResourcesRequest, send: Send) -> None:
        while True:
            slots, now = self._slots(), int(time.time())
            report = health_pb.NodeWatchResourcesResponse()
            for name, slot in slots.items():
                report.devices.add(
                    device={"pool_name": self._pool.node, "device_name": name},
                    health="HEALTHY" if slot.device.healthy else "UNHEALTHY",
                    last_updated_time=now,
                    message=printable(slot.device.reason)[:120],
                )
            await send(report)
            await self._signal.until(lambda: self._slots() is not slots, _HEALTH_INTERVAL)


async def _attempt(verb: str, claim: pb.Claim, job: Awaitable[None]) -> str:
    """The error for this claim alone, or nothing."""
    try:
        async with asyncio.timeout(CLAIM_TIMEOUT):
            await job
    except TimeoutError:
        error = f"it took over {CLAIM_TIMEOUT:g} s"
    except Exception as cause:  # Even a malformed claim must not fail the others.
        error = printable(describe(cause))
    else:
        log.info("%sd the claim %s/%s", verb, claim.namespace, claim.name)
        return ""
    log.warning("cannot %s the claim %s/%s: %s", verb, claim.namespace, claim.name, error)
    return error
