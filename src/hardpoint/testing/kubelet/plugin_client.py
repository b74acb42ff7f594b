"""The calls to one registered plugin.

As in the real kubelet, each call has one container request and is never retried. Only PreStartContainer has a timeout.
"""

import asyncio

from hardpoint.sdk.errors import Error
from hardpoint.wire import deviceplugin as api
from hardpoint.wire.client import Client
from hardpoint.wire.generated import deviceplugin_pb2 as pb

PRE_START_TIMEOUT = 30.0
GRACE_PERIOD = 300.0


class PluginClient:
    """One registration of a resource. Once it is stopped, its calls fail, and it expires after the grace period."""

    def __init__(self, resource: str, client: Client | None = None, path: str = "") -> None:
        """Without a client it is a resource from the checkpoint, stopped from the start."""
        self.resource = resource
        self.client = client
        self.path = path
        self.options = pb.DevicePluginOptions()
        self.request: pb.RegisterRequest | None = None
        self.has_listed = False
        self.stop_time: float | None = None
        if client is None:
            self.stop()

    def stop(self) -> None:
        self.stop_time = asyncio.get_running_loop().time()

    @property
    def expired(self) -> bool:
        return self.stop_time is not None and asyncio.get_running_loop().time() - self.stop_time >= GRACE_PERIOD

    async def prefer(self, available: list[str], must_include: list[str], size: int) -> list[str]:
        request = pb.PreferredAllocationRequest()
        request.container_requests.add(
            available_deviceIDs=available, must_include_deviceIDs=must_include, allocation_size=size
        )
        answers = (await self._live().call(api.PREFER, request)).container_responses
        return list(answers[0].deviceIDs) if answers else []

    async def allocate(self, ids: list[str]) -> pb.AllocateResponse:
        request = pb.AllocateRequest(container_requests=[pb.ContainerAllocateRequest(devices_ids=ids)])
        return await self._live().call(api.ALLOCATE, request)

    async def pre_start(self, ids: list[str]) -> None:
        await self._live().call(api.PRE_START, pb.PreStartContainerRequest(devices_ids=ids), PRE_START_TIMEOUT)

    def _live(self) -> Client:
        if self.client is None or self.stop_time is not None:
            raise Error(f"endpoint {self.resource} has been stopped")
        return self.client
