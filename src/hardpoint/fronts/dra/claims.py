"""Preparing and unpreparing claims."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import NamedTuple
from urllib.parse import quote

from hardpoint.cluster.client import KubeClient
from hardpoint.fronts.dra.claim_specs import ClaimSpecs
from hardpoint.fronts.dra.records import ClaimRecord, ClaimRecords, Given, Held
from hardpoint.fronts.dra.slices import Pool, Slot
from hardpoint.host.lock import file_lock
from hardpoint.host.walk import Walk
from hardpoint.inventory import requests
from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.runner import PREPARE_TIMEOUT
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits
from hardpoint.sdk.errors import DeviceError
from hardpoint.sdk.plugin import Request
from hardpoint.wire.generated import dra_pb2 as pb

# A forced deletion lets the next claim come before the last is unprepared, and a refusal costs a minute.
RELEASE_PATIENCE = 10.0
_RELEASE_POLL = 0.05


class _Result(NamedTuple):
    request: str
    name: str
    admin_access: bool


class Claims:
    def __init__(
        self, inventory: Inventory, client: KubeClient, pool: Pool, folder: str, slots: Callable[[], Mapping[str, Slot]]
    ) -> None:
        self._inventory = inventory
        self._client = client
        self._pool = pool
        self._slots = slots
        self._lock_path = f"{folder}/claims.lock"
        self._turn = asyncio.Lock()
        self._records = ClaimRecords(f"{folder}/claims")
        self._specs = ClaimSpecs(inventory.resource.name, inventory.places)

    async def restore(self) -> None:
        """Bring every claim's CDI spec up to date: after a reboot, and after a replug."""
        async with self._locked():
            for uid, record in self._records.all().items():
                self._specs.write(uid, record)

    async def prepare(self, claim: pb.Claim) -> list[pb.Device]:
        self._records.path(claim.uid)
        results = await self._allocated(claim)
        deadline = asyncio.get_running_loop().time() + RELEASE_PATIENCE
        while results:
            async with self._locked(), self._inventory.gate:
                held = [self._held(result) for result in results]
                records = self._records.all()
                conflict = self._conflict(claim.uid, held, records)
                if conflict is None:
                    record = records.get(claim.uid)
                    if record is None or record.held != held:  # A claim can be allocated anew under its UID.
                        await self._release(record)
                        record = ClaimRecord(1, f"{claim.namespace}/{claim.name}", held, {})
                    return await self._prepare(claim.uid, record, results)
            if asyncio.get_running_loop().time() > deadline:
                raise DeviceError(conflict)
            await asyncio.sleep(_RELEASE_POLL)
        return []

    async def unprepare(self, uid: str) -> None:
        """From the record alone, which goes last: after a crash in between, the kubelet's retry does the rest."""
        self._records.path(uid)
        async with self._locked(), self._inventory.gate:
            await self._release(self._records.all().get(uid))
            self._specs.remove(uid)
            self._records.remove(uid)

    async def _release(self, record: ClaimRecord | None) -> None:
        inventory = self._inventory
        if record and inventory.hooks.has("on_release"):
            if not await inventory.published.until(lambda: inventory.stock is not None, RELEASE_PATIENCE):
                raise DeviceError(inventory.why_no_stock)
            if (request := self._in_use(record)).ids:
                await inventory.hooks.call("on_release", request, timeout=PREPARE_TIMEOUT)

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        async with self._turn, file_lock(self._lock_path, 0.01):  # During an upgrade, two instances share the records.
            yield

    async def _allocated(self, claim: pb.Claim) -> list[_Result]:
        namespace, name = quote(claim.namespace, safe=""), quote(claim.name, safe="")
        state = await self._client.get(f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims/{name}")
        if state is None:
            raise DeviceError("the claim does not exist")
        if state["metadata"].get("uid") != claim.uid:
            raise DeviceError(f"the claim was replaced: its UID is now {state['metadata'].get('uid')}, not {claim.uid}")
        allocation = (state.get("status") or {}).get("allocation")
        if allocation is None:
            raise DeviceError("the claim is not allocated")
        ours = [r for r in (allocation.get("devices") or {}).get("results") or () if r["driver"] == self._pool.driver]
        if other := next((result["pool"] for result in ours if result["pool"] != self._pool.node), None):
            raise DeviceError(f"the claim's device is in the pool {other}, not on this node")
        return [_Result(r["request"].partition("/")[0], r["device"], bool(r.get("adminAccess"))) for r in ours]

    def _held(self, result: _Result) -> Held:
        slot = self._slots().get(result.name)
        if slot is None:
            raise DeviceError(f"unknown device {result.name!r}: {self._inventory.resource.name} does not list it")
        return Held(slot.id, slot.device.id, result.admin_access)

    def _conflict(self, uid: str, held: list[Held], records: Mapping[str, ClaimRecord]) -> str | None:
        wanted = {entry.id for entry in held if not entry.admin_access}
        for other, record in records.items():
            if other != uid and (taken := [e.id for e in record.held if e.id in wanted and not e.admin_access]):
                return f"device {taken[0]!r} is still held by the claim {record.claim} ({self._records.path(other)})"
        return None

    async def _prepare(self, uid: str, record: ClaimRecord, results: list[_Result]) -> list[pb.Device]:
        inventory = self._inventory
        request = requests.look_up(inventory, [entry.id for entry in record.held])
        self._records.save(uid, record)
        parts = {device.id: inventory.handover.edits_of(device) for device in request.devices}
        edits = await requests.complete_edits(inventory, request, list(parts.values()))
        # A restarted kubelet prepares a shared claim again while its first pod is running.
        boot = Walk().read("/proc/sys/kernel/random/boot_id") or "unknown"
        prepared, record.prepared_in_boot = record.prepared_in_boot == boot, boot
        if not prepared and inventory.hooks.has("on_prepare") and (in_use := self._in_use(record)).ids:
            await inventory.hooks.call("on_prepare", in_use, timeout=PREPARE_TIMEOUT)
        # A container can name single requests. It gets their devices, at the paths merged for the whole claim.
        by_request: dict[str, set[str]] = {}
        for result, entry in zip(results, record.held, strict=True):
            by_request.setdefault(result.request, set()).update(_host_paths(parts[entry.device_id]))
        everyones = set().union(*by_request.values())
        names = {request_name: f"{uid}-{number}" for number, request_name in enumerate(sorted(by_request))}
        record.cdi_devices = {names[name]: Given.of(edits, everyones - own) for name, own in by_request.items()}
        self._records.save(uid, record)
        self._specs.write(uid, record)
        return [
            pb.Device(
                request_names=[result.request],
                pool_name=self._pool.node,
                device_name=result.name,
                cdi_device_ids=[f"{self._specs.kind}={names[result.request]}", *edits.cdi_devices],
            )
            for result in results
        ]

    def _in_use(self, record: ClaimRecord) -> Request:
        """Admin access only looks on: resetting its devices would hit their real user."""
        stock, held = self._inventory.stock, [entry for entry in record.held if not entry.admin_access]
        devices = {
            e.device_id: (stock.find(e.id) if stock else None) or Device(e.device_id, healthy=False) for e in held
        }
        return Request(tuple(devices.values()), tuple(entry.id for entry in held), self._inventory.resource.name)


def _host_paths(edits: Edits) -> set[str]:
    return {node.host_path for node in edits.nodes} | {mount.host_path for mount in edits.mounts}
