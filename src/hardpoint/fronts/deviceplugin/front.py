"""Staying registered, whatever happens."""

import asyncio
import contextlib
import os

from hardpoint.fronts.deviceplugin.endpoint import Endpoint, options_of
from hardpoint.fronts.deviceplugin.folder import PluginFolder
from hardpoint.fronts.deviceplugin.listing import Listing
from hardpoint.fronts.deviceplugin.siblings import Siblings
from hardpoint.host import sockets
from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.runner import PREPARE_TIMEOUT
from hardpoint.log import Notes, log
from hardpoint.sdk.errors import Error
from hardpoint.tasks import Backoff, Signal, abandon, background
from hardpoint.wire import deviceplugin as api
from hardpoint.wire.client import Client
from hardpoint.wire.generated import deviceplugin_pb2 as pb
from hardpoint.wire.rpc import RpcError

REGISTER_TIMEOUT = 12.0  # The kubelet gives itself 10 s to dial back.
STREAM_TIMEOUT = 5.0
_FIRST_RETRY, _LONGEST_RETRY = 0.001, 5.0
_SETTLED = 1.0  # A registration that lasted this long was no part of a loop.
_SIBLING_GRACE = 0.05  # A sibling that only registers again is back within this time.
_DRAIN_FOR_A_FORMER_KUBELET = 0.05
_LOGGED_AFTER = 0.2  # A kubelet that is just starting refuses for a moment; that is no news.


class _Setback(Error):
    pass


class DevicePluginFront:
    def __init__(self, inventory: Inventory, folder: PluginFolder) -> None:
        self._inventory = inventory
        self._folder = folder
        self._name = inventory.resource.name
        self._loop = asyncio.get_running_loop()
        self._signal = Signal()
        self._listing = Listing()
        self._notes = Notes()
        self._setback: str | None = "not registered yet"
        self._wanted = options_of(inventory)
        self._asked_again = False
        self._gate_open = False
        self._registered_with: object = None

    @property
    def problem(self) -> str | None:
        """Why the kubelet does not have this resource's list."""
        if self._inventory.stock is None:
            return self._inventory.why_no_stock
        return self._listing.problem or self._setback

    async def run(self) -> None:
        self._inventory.listeners.append(self._stock_changed)
        self._folder.listeners.add(self._signal.notify)
        try:
            self._stock_changed()
            await self._signal.until(lambda: self._listing.encoded is not None)
            await self._stay_registered()
        finally:
            self._folder.listeners.discard(self._signal.notify)
            self._inventory.listeners.remove(self._stock_changed)

    def neighbours_changed(self) -> None:
        pass

    async def withdraw(self) -> None:
        """The end of the stream has told the kubelet."""

    def register_again(self) -> None:
        self._asked_again = True
        self._signal.notify()

    def _stock_changed(self) -> None:
        if self._inventory.stock is not None:
            self._listing.update(self._inventory.stock)
            if self._listing.problem is None:
                self._wanted = options_of(self._inventory)
            self._signal.notify()

    async def _stay_registered(self) -> None:
        backoff = Backoff(_FIRST_RETRY, _LONGEST_RETRY)
        while True:
            await self._pass_gate()
            kubelet, began = self._folder.kubelet, self._loop.time()
            try:
                self._setback = await self._session(kubelet)
                self._notes.set([])
                log.info("%s; registering again", self._setback)
                if self._loop.time() - began > _SETTLED:
                    backoff.reset()
                pause = backoff.next()
            except _Setback as setback:
                self._setback = str(setback)
                pause = backoff.next()
                if pause > _LOGGED_AFTER or not isinstance(setback.__cause__, ConnectionError | FileNotFoundError):
                    self._notes.set([self._setback])
            waiting_for_socket = kubelet is None and pause > _LOGGED_AFTER
            if await self._signal.until(
                lambda: self._folder.kubelet != kubelet,
                None if waiting_for_socket and os.path.isdir(self._folder.path) else pause,
            ):
                backoff.reset()

    async def _pass_gate(self) -> None:
        """Wait for the plugin's `on_register`, once for each kubelet."""
        if self._registered_with not in (None, self._folder.kubelet):
            self._gate_open, self._registered_with = False, None
        if self._gate_open or not self._inventory.hooks.has("on_register"):
            return
        self._setback = "the plugin holds its registration back"
        backoff = Backoff(0.1, _LONGEST_RETRY)
        async with background(self._serve_unregistered()):
            while not self._gate_open:
                try:
                    await self._inventory.hooks.call_without_deadline("on_register")
                    self._gate_open = True
                except Error as error:
                    self._notes.set([f"{error}; trying again"])
                    await asyncio.sleep(backoff.next())

    async def _serve_unregistered(self) -> None:
        self._folder.remove_dead_sockets(self._name)
        while True:
            try:
                server = (await self._listen()).server
            except _Setback as setback:
                self._notes.set([str(setback)])
                await asyncio.sleep(_SETTLED)
                continue
            try:
                await self._signal.until(lambda: not server.reachable)
            finally:
                await server.close()
            await asyncio.sleep(_SIBLING_GRACE)

    async def _session(self, kubelet: object) -> str:
        """Register, serve for as long as that holds, and return why it no longer does."""
        self._asked_again = False
        self._folder.remove_dead_sockets(self._name)
        with await self._dial() as client:
            endpoint = await self._listen()
            try:
                await self._register(client, endpoint, kubelet)
                client.close()
                return await self._serve(endpoint, kubelet)
            finally:
                leaving = asyncio.current_task().cancelling()  # type: ignore[union-attr]
                self._setback = self._setback or "the registration has ended"
                hurry = self._folder.kubelet != kubelet and not leaving
                await endpoint.server.close(_DRAIN_FOR_A_FORMER_KUBELET if hurry else PREPARE_TIMEOUT)

    async def _dial(self) -> Client:
        folder, path = self._folder.path, self._folder.kubelet_socket
        try:
            return await Client.connect(path)
        except FileNotFoundError as error:
            if not os.path.isdir(folder):
                raise _Setback(f"the folder {folder} does not exist; waiting for it and for {path}") from error
            unwritable = "" if os.access(folder, os.W_OK) else f"; also, UID {os.geteuid()} cannot write to {folder}"
            raise _Setback(f"waiting for the kubelet: {path} does not exist{unwritable}") from error
        except ConnectionRefusedError as error:
            raise _Setback(f"waiting for the kubelet: {path} refuses connections") from error
        except OSError as error:
            raise _Setback(sockets.explain(error, "connect to", path)) from error

    async def _listen(self) -> Endpoint:
        endpoint = Endpoint(self._folder.fresh_socket(self._name), self._inventory, self._listing, self._signal)
        try:
            await endpoint.server.start()
        except OSError as error:
            raise _Setback(sockets.explain(error, "create a socket in", self._folder.path)) from error
        return endpoint

    async def _register(self, client: Client, endpoint: Endpoint, kubelet: object) -> None:
        request = pb.RegisterRequest(
            version=api.VERSION,
            endpoint=os.path.basename(endpoint.server.path),
            resource_name=self._name,
            options=endpoint.options,
        )
        call = asyncio.create_task(client.call(api.REGISTER, request, REGISTER_TIMEOUT))
        call.add_done_callback(lambda _: self._signal.notify())
        try:
            await self._signal.until(lambda: call.done() or self._lost(endpoint, kubelet))
        finally:
            await abandon(call)
        try:
            if not call.cancelled():
                call.result()
        except RpcError as error:
            detail = error.detail.replace(request.endpoint, "<our socket>")  # Its name differs in each attempt.
            raise _Setback(f"the kubelet did not take the registration: {detail}; trying again") from error

    async def _serve(self, endpoint: Endpoint, kubelet: object) -> str:
        def lost() -> str | None:
            return self._lost(endpoint, kubelet)

        if not await self._signal.until(lambda: endpoint.delivered or lost(), STREAM_TIMEOUT):
            raise _Setback("the kubelet took the registration but does not read the list; trying again")
        if why := lost():
            return why
        self._setback, self._registered_with = None, kubelet
        self._inventory.counters.registrations += 1
        log.info("registered with the kubelet: %s", self._listing.summary)
        with contextlib.closing(Siblings(self._signal.notify)) as siblings:

            def alone_again() -> bool:
                siblings.meet(path for path in self._folder.sockets_of(self._name) if path != endpoint.server.path)
                if (newest := self._folder.newest_socket(self._name)) != endpoint.server.path:
                    siblings.expect(newest)
                return siblings.all_left

            while True:
                await self._signal.until(lambda: lost() or alone_again())
                if not await self._signal.until(lambda: lost() or not alone_again(), _SIBLING_GRACE):
                    return "another instance that served this resource has left"
                if why := lost():
                    return why

    def _lost(self, endpoint: Endpoint, kubelet: object) -> str | None:
        if self._folder.kubelet != kubelet:
            return "the kubelet's socket is new" if self._folder.kubelet else "the kubelet's socket is gone"
        if not endpoint.server.reachable:
            return "our socket was deleted"
        if any(
            getattr(self._wanted, f.name) > getattr(endpoint.options, f.name) for f in self._wanted.DESCRIPTOR.fields
        ):
            return "the resource now needs calls that it did not announce"
        return "a signal asks for it" if self._asked_again else endpoint.ended
