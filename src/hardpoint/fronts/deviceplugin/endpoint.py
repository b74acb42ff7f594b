"""The DevicePlugin service: what one resource offers, and a socket on which the kubelet calls for it."""

import asyncio
import logging
import time
from collections.abc import Sequence

from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.responder import first_that_fit, has_preference
from hardpoint.log import Notes, log, some
from hardpoint.model.changes import Change
from hardpoint.model.device_list import NO_DEVICES, DeviceList
from hardpoint.sdk.edits import Edits
from hardpoint.sdk.errors import DeviceError
from hardpoint.sdk.hooks import Hook, has_hook
from hardpoint.tasks import Signal
from hardpoint.wire import deviceplugin as api
from hardpoint.wire.generated import deviceplugin_pb2 as pb
from hardpoint.wire.server import Send, Server

SEND_TIMEOUT = 30.0


class Offering:
    """The newest list that the kubelet can take, encoded once for all streams, and the calls that it needs.

    `changed` is notified of these, and of all else that bears on the resource's registration.
    """

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self.changed = Signal()
        self.devices = NO_DEVICES
        self.message: bytes | None = None
        self.options = pb.DevicePluginOptions()
        self.problem: str | None = None
        """Why a newer list than this one cannot be sent."""
        self.revision = 0
        """Rises with each message that the streams are to send."""
        self._encoder = api.ListEncoder()
        self._notes = Notes(logging.ERROR)

    def start_afresh(self, devices: DeviceList) -> None:
        """For when changes may have been missed."""
        self._encoder = api.ListEncoder()
        self.update(devices, ())

    def send_again(self) -> None:
        self.revision += 1
        self.changed.notify()

    def update(self, devices: DeviceList, changes: Sequence[Change]) -> None:
        try:
            message = self._encoder.encode(devices, changes)
        except api.ListTooLargeError as error:
            self.problem = str(error)
        else:
            self.devices, self.problem = devices, None
            if message != self.message:
                self.message = message
                self.revision += 1
            resource = self.inventory.resource
            # An edit of the config can add slots, and announcing the call only then would take a new registration.
            can_be_edited = resource.origin is not None
            self.options = pb.DevicePluginOptions(
                pre_start_required=has_hook(resource.plugin, Hook.PREPARE),
                get_preferred_allocation_available=can_be_edited or has_preference(resource, devices),
            )
        self._notes.set([self.problem] if self.problem else [])
        self.changed.notify()


class Endpoint:
    """Answers the kubelet on one socket, for one registration. Its options are fixed when it is made."""

    def __init__(self, path: str, offering: Offering) -> None:
        self.options = offering.options
        self.delivered = False
        """Whether a list has been sent."""
        self.why_stream_ended: str | None = None
        self._streams = 0
        self._offering = offering
        self._inventory = offering.inventory
        self.server = Server(path)
        self.server.unary(api.OPTIONS, self._options)
        self.server.stream(api.LIST_AND_WATCH, self._list_and_watch)
        self.server.unary(api.ALLOCATE, self._allocate)
        self.server.unary(api.PREFER, self._prefer)
        self.server.unary(api.PRE_START, self._pre_start)

    @property
    def lacks_a_needed_call(self) -> bool:
        needed, announced = self._offering.options, self.options
        return (needed.pre_start_required and not announced.pre_start_required) or (
            needed.get_preferred_allocation_available and not announced.get_preferred_allocation_available
        )

    async def _options(self, _: pb.Empty) -> pb.DevicePluginOptions:
        return self.options

    async def _list_and_watch(self, _: pb.Empty, send: Send) -> None:
        offering = self._offering
        self._streams += 1
        why = "the kubelet ended the ListAndWatch stream"
        try:
            while True:
                sent = offering.revision
                async with asyncio.timeout(SEND_TIMEOUT):
                    await send([offering.message])
                if not self.delivered:
                    self.delivered = True
                    offering.changed.notify()
                await offering.changed.until(lambda: offering.revision != sent)
        except TimeoutError:
            why = f"the kubelet has not read the list for {SEND_TIMEOUT:g} s"
        finally:
            self._streams -= 1
            if not self._streams:
                self.why_stream_ended = why
                offering.changed.notify()

    async def _allocate(self, call: pb.AllocateRequest) -> pb.AllocateResponse:
        response = pb.AllocateResponse()
        for container in call.container_requests:
            api.add_answer(response, await self._edits_for(list(container.devices_ids)))
        return response

    async def _edits_for(self, ids: list[str]) -> Edits:
        began, failed = time.monotonic(), True
        try:
            async with self._inventory.responder() as responder:
                edits = await responder.allocate(ids)
            failed = False
        except DeviceError as error:
            log.warning("refused an allocation: %s", error)
            raise
        finally:
            self._inventory.counters.count_allocation(time.monotonic() - began, failed=failed)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("allocated %s", some(ids))
        return edits

    async def _prefer(self, call: pb.PreferredAllocationRequest) -> pb.PreferredAllocationResponse:
        response = pb.PreferredAllocationResponse()
        for asked in call.container_requests:
            question = list(asked.available_deviceIDs), list(asked.must_include_deviceIDs), asked.allocation_size
            try:
                async with self._inventory.responder() as responder:
                    ids = await responder.prefer(*question)
            except DeviceError as error:  # The kubelet would reject the pod.
                log.warning("%s; choosing without it", error)
                ids = first_that_fit(*question)
            response.container_responses.add(deviceIDs=ids)
        return response

    async def _pre_start(self, call: pb.PreStartContainerRequest) -> pb.PreStartContainerResponse:
        try:
            async with self._inventory.responder() as responder:
                await responder.pre_start(list(call.devices_ids))
        except DeviceError as error:
            log.warning("refused a container's start: %s", error)
            raise
        return pb.PreStartContainerResponse()
