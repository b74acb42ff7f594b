"""A gRPC server on a Unix socket of its own."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from grpclib import const
from grpclib.events import _DispatchServerEvents
from grpclib.exceptions import GRPCError, StreamTerminatedError
from grpclib.server import Handler, Stream
from h2.exceptions import ProtocolError

from hardpoint.host import sockets
from hardpoint.log import Notes
from hardpoint.sdk.errors import DeviceError
from hardpoint.tasks import Signal
from hardpoint.wire.rpc import Codec, Connection, In, Method, Out, RpcError, Status

MAX_CONNECTIONS = 256
_LEAVE_THE_FILE_TO_US: dict[str, Any] = {"cleanup_socket": False} if sys.version_info >= (3, 13) else {}
_PIECE = 48 * 1024
_HANG_UP_TIMEOUT = 0.25
_MAX_DETAIL = 2000  # A status travels in headers, which peers limit to 8 KiB.

Send = Callable[[Any], Awaitable[None]]
"""Sends one message of a stream, or a list of the parts of its encoding."""


class Server:
    def __init__(self, path: str) -> None:
        self.path = path
        self._methods: dict[str, const.Handler] = {}
        self._connections: set[_Inbound] = set()
        self._listener: asyncio.Server | None = None
        self._identity: object = None
        self._calls = 0
        self._activity = Signal()
        self._dispatch = _DispatchServerEvents()
        self._notes = Notes()

    def unary(self, method: Method[In, Out], answer: Callable[[In], Awaitable[Out]]) -> None:
        async def respond(request: In, send: Send) -> None:
            await send(await answer(request))

        self.stream(method, respond)

    def stream(self, method: Method[In, Out], respond: Callable[[In, Send], Awaitable[None]]) -> None:
        async def handle(stream: Stream[In, Out]) -> None:
            if not method.cardinality.server_streaming:
                self._count_until_done(asyncio.current_task())
            try:
                request = await stream.recv_message()
            except (AssertionError, NotImplementedError):  # How grpclib reports a short or compressed message.
                request = None
            if request is None:
                raise GRPCError(Status.INVALID_ARGUMENT, "the request is missing, cut short or compressed")
            try:
                await respond(request, partial(_send, stream))
            except RpcError as error:
                raise _refusal(error.status, error.detail) from None
            except DeviceError as error:
                raise _refusal(Status.FAILED_PRECONDITION, str(error)) from None
            except (ProtocolError, StreamTerminatedError):  # The caller left just as we answered.
                raise GRPCError(Status.CANCELLED) from None

        self._methods[method.path] = const.Handler(handle, method.cardinality, method.request, method.response)

    def _count_until_done(self, call: "asyncio.Task[Any] | None") -> None:
        """A call's task ends only once its status is sent, too."""

        def done(_: object) -> None:
            self._calls -= 1
            self._activity.notify()

        if call:
            self._calls += 1
            call.add_done_callback(done)

    async def start(self) -> None:
        sock = sockets.listen(self.path)
        self._identity = sockets.identity(self.path)
        loop = asyncio.get_running_loop()
        try:
            self._listener = await loop.create_unix_server(
                lambda: _Inbound(self), sock=sock, backlog=1024, start_serving=False, **_LEAVE_THE_FILE_TO_US
            )
            await self._listener.start_serving()
        except BaseException:
            await self.close()
            sock.close()
            raise

    @property
    def reachable(self) -> bool:
        """Whether the socket's file is still ours."""
        return self._identity is not None and sockets.identity(self.path) == self._identity

    async def close(self, drain: float = 0, *, unlink: bool = True) -> None:
        """Take no more connections, give unary calls `drain` seconds to be answered, and hang up."""
        if unlink and self.reachable:
            with contextlib.suppress(OSError):
                os.unlink(self.path)
        listener, self._listener = self._listener, None
        if listener:
            listener.close()
        try:
            if drain:
                await self._activity.until(lambda: not self._calls, drain)
                await self._flush()
        finally:
            connections = list(self._connections)
            for connection in connections:
                connection.abort()
        await self._activity.until(lambda: not self._connections)
        for connection in connections:
            await connection.calls.wait_closed()

    async def _flush(self) -> None:
        """Let peers hang up first. One that is cut off while it still writes loses what it has not read."""
        for connection in self._connections:
            connection.finish()
        await self._activity.until(lambda: not self._connections, _HANG_UP_TIMEOUT)


async def _send(stream: Stream[Any, Any], message: Any) -> None:
    if not isinstance(message, list):
        return await stream.send_message(message)
    # Piece by piece: grpclib would copy a large message five times, into fresh memory each time.
    if not stream._send_initial_metadata_done:
        await stream.send_initial_metadata()
    piece = bytearray(b"\0" + sum(map(len, message)).to_bytes(4, "big"))
    for part in message:
        for start in range(0, len(part), _PIECE):
            piece += part[start : start + _PIECE]
            if len(piece) >= _PIECE:
                await stream._stream.send_data(bytes(piece))
                piece.clear()
    return await stream._stream.send_data(bytes(piece)) if piece else None


def _refusal(status: Status, detail: str) -> GRPCError:
    return GRPCError(status, detail.encode(errors="replace")[:_MAX_DETAIL].decode(errors="ignore"))


class _Inbound(Connection):
    def __init__(self, server: Server) -> None:
        self.calls = Handler(server._methods, Codec(), None, server._dispatch)
        super().__init__(self.calls, client=False)
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._server._connections.add(self)
        if self._server._listener is None or len(self._server._connections) > MAX_CONNECTIONS:
            self.abort()

    def data_received(self, data: bytes) -> None:
        if not self.calls.closing:
            super().data_received(data)

    def finish(self) -> None:
        self.calls.close()
        with contextlib.suppress(OSError):
            if self.transport:
                self.transport.write_eof()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.fault:
            self._server._notes.set([f"dropped a client of {self._server.path} that sent garbage instead of gRPC"])
        self._server._connections.discard(self)
        self._server._activity.notify()
