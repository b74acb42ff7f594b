"""The DevicePlugin service on one socket, for one registration."""

import asyncio
import logging

from hardpoint.fronts.deviceplugin.listing import Listing
from hardpoint.inventory import requests
from hardpoint.inventory.inventory import Inventory
from hardpoint.log import log, some
from hardpoint.sdk.errors import DeviceError
from hardpoint.tasks import Signal
from hardpoint.wire import deviceplugin as api
from hardpoint.wire.generated import deviceplugin_pb2 as pb
from hardpoint.wire.server import Send, Server

SEND_TIMEOUT = 30.0


def options_of(inventory: Inventory) -> pb.DevicePluginOptions:
    # An edit can add slots, and announcing the call only then would take a new registration.
    reloadable = inventory.resource.origin is not None
    return pb.DevicePluginOptions(
        pre_start_required=inventory.hooks.has("on_prepare"),
        get_preferred_allocation_available=reloadable or requests.has_preference(inventory),
    )


class Endpoint:
    def __init__(self, path: str, inventory: Inventory, listing: Listing, signal: Signal) -> None:
        self.options = options_of(inventory)
        self.delivered = False
        self.ended: str | None = None
        """Why the last stream ended."""
        self._streams = 0
        self._inventory = inventory
        self._listing = listing
        self._signal = signal
        self.server = Server(path)
        self.server.unary(api.OPTIONS, self._options)
        self.server.stream(api.LIST_AND_WATCH, self._list_and_watch)
        self.server.unary(api.ALLOCATE, self._allocate)
        self.server.unary(api.PREFER, self._prefer)
        self.server.unary(api.PRE_START, self._pre_start)

    async def _options(self, _: pb.Empty) -> pb.DevicePluginOptions:
        return self.options

    async def _list_and_watch(self, _: pb.Empty, send: Send) -> None:
        self._streams += 1
        why = "the kubelet ended the ListAndWatch stream"
        try:
            while True:
                sent = self._listing.encoded
                async with asyncio.timeout(SEND_TIMEOUT):
                    await send(sent)
                if not self.delivered:
                    self.delivered = True
                    self._signal.notify()
                await self._signal.until(lambda: self._listing.encoded is not sent)
        except TimeoutError:
            why = f"the kubelet has not read the list for {SEND_TIMEOUT:g} s"
        finally:
            self._streams -= 1
            if not self._streams:
                self.ended = why
                self._signal.notify()

    async def _allocate(self, call: pb.AllocateRequest) -> pb.AllocateResponse:
        response = pb.AllocateResponse()
        try:
            for container in call.container_requests:
                ids = list(container.devices_ids)
                api.add_answer(response, await requests.allocate(self._inventory, ids))
                if log.isEnabledFor(logging.DEBUG):
                    log.debug("allocated %s", some(ids))
        except DeviceError as error:
            log.warning("refused an allocation: %s", error)
            raise
        return response

    async def _prefer(self, call: pb.PreferredAllocationRequest) -> pb.PreferredAllocationResponse:
        response = pb.PreferredAllocationResponse()
        for asked in call.container_requests:
            ids = await requests.prefer(
                self._inventory,
                list(asked.available_deviceIDs),
                list(asked.must_include_deviceIDs),
                asked.allocation_size,
            )
            response.container_responses.add(deviceIDs=ids)
        return response

    async def _pre_start(self, call: pb.PreStartContainerRequest) -> pb.PreStartContainerResponse:
        try:
            await requests.prepare(self._inventory, list(call.devices_ids))
        except DeviceError as error:
            log.warning("refused a container's start: %s", error)
            raise
        return pb.PreStartContainerResponse()
