"""A gRPC server on a Unix socket of its own."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from grpclib.exceptions import GRPCError, StreamTerminatedError
from h2.exceptions import ProtocolError

from hardpoint.host import files, sockets
from hardpoint.log import Notes
from hardpoint.sdk.errors import DeviceError
from hardpoint.tasks import Signal
from hardpoint.wire.internals import Calls, Connection, MethodHandler, ServerCall, send_encoded
from hardpoint.wire.rpc import In, Method, Out, RpcError, Status

MAX_CONNECTIONS = 256
_LEAVE_THE_FILE_TO_US: dict[str, Any] = {"cleanup_socket": False} if sys.version_info >= (3, 13) else {}
_HANG_UP_TIMEOUT = 0.25
_MAX_DETAIL = 2000  # A status travels in headers, which peers limit to 8 KiB.

Send = Callable[[Any], Awaitable[None]]
"""Sends one message of a stream, or a list of the parts of its encoding."""


class Server:
    """One socket, its connections and their calls.

    Methods are added before `start`. A handler refuses a call by raising `RpcError` or `DeviceError`, and is cancelled
    when its caller leaves. Once `close` returns, no handler runs. It removes the socket's file only if that is ours.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._methods: dict[str, MethodHandler] = {}
        self._connections: set[_Inbound] = set()
        self._listener: asyncio.Server | None = None
        self._identity: object = None
        self._calls = 0
        self._activity = Signal()
        self._notes = Notes()

    def unary(self, method: Method[In, Out], answer: Callable[[In], Awaitable[Out]]) -> None:
        self._add(method, partial(self._answer_once, answer))

    def stream(self, method: Method[In, Out], respond: Callable[[In, Send], Awaitable[None]]) -> None:
        self._add(method, partial(_answer_in_a_stream, respond))

    def _add(self, method: Method[In, Out], handle: Callable[[ServerCall], Awaitable[None]]) -> None:
        self._methods[method.path] = MethodHandler(handle, method.cardinality, method.request, method.response)

    async def _answer_once(self, answer: Callable[[Any], Awaitable[Any]], call: ServerCall) -> None:
        self._count_until_done(asyncio.current_task())
        request = await _receive(call)
        with _errors_as_statuses():
            await call.send_message(await answer(request))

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
        self._identity = files.identity(self.path)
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
        return self._identity is not None and files.identity(self.path) == self._identity

    async def close(self, drain: float = 0, *, unlink: bool = True) -> None:
        """Take no more connections, give unary calls `drain` seconds to be answered, and hang up."""
        if unlink and self.reachable:
            with contextlib.suppress(OSError):
                os.unlink(self.path)
        listener, self._listener = self._listener, None
        try:
            if listener:
                await _stop_listening(listener)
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


async def _stop_listening(listener: asyncio.Server) -> None:
    """asyncio adopts a connection one turn after accepting it. Closed in between, it leaves the peer hanging."""
    with contextlib.closing(listener):
        for sock in listener.sockets:
            listener.get_loop().remove_reader(sock.fileno())
        await asyncio.sleep(0)


async def _answer_in_a_stream(respond: Callable[[Any, Send], Awaitable[None]], call: ServerCall) -> None:
    request = await _receive(call)
    with _errors_as_statuses():
        await respond(request, partial(_send, call))


async def _receive(call: ServerCall) -> Any:
    try:
        request = await call.recv_message()
    except (AssertionError, NotImplementedError):  # How grpclib reports a short or compressed message.
        request = None
    if request is None:
        raise GRPCError(Status.INVALID_ARGUMENT, "the request is missing, cut short or compressed")
    return request


async def _send(call: ServerCall, message: Any) -> None:
    if isinstance(message, list):
        await send_encoded(call, b"".join(message))  # A single part is not copied.
    else:
        await call.send_message(message)


@contextlib.contextmanager
def _errors_as_statuses() -> Iterator[None]:
    try:
        yield
    except RpcError as error:
        raise _refusal(error.status, error.detail) from None
    except DeviceError as error:
        raise _refusal(Status.FAILED_PRECONDITION, str(error)) from None
    except (ProtocolError, StreamTerminatedError):  # The caller left just as we answered.
        raise GRPCError(Status.CANCELLED) from None


def _refusal(status: Status, detail: str) -> GRPCError:
    return GRPCError(status, detail.encode(errors="replace")[:_MAX_DETAIL].decode(errors="ignore"))


class _Inbound(Connection):
    """A connection that a server has accepted. It is listed there for as long as it is open."""

    def __init__(self, server: Server) -> None:
        self.calls = Calls(server._methods)
        super().__init__(self.calls)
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
        if self.peer_error:
            self._server._notes.set([f"dropped a client of {self._server.path} that sent garbage instead of gRPC"])
        self._server._connections.discard(self)
        self._server._activity.notify()
