"""A gRPC client on one connection. Like the kubelet's, it never dials again."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Self

from grpclib.exceptions import GRPCError, StreamTerminatedError

from hardpoint.host import sockets
from hardpoint.sdk.errors import describe
from hardpoint.tasks import isolated
from hardpoint.wire.internals import Connection, OneConnectionChannel
from hardpoint.wire.rpc import In, Method, Out, RpcError, Status


class _Outbound(Connection):
    def __init__(self) -> None:
        super().__init__()
        self.greeted = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if not self.is_closing():
            self.greeted.set()


class Client:
    """Calls over one connection, any number at once. Whatever goes wrong with a call is raised as an `RpcError`."""

    def __init__(self, connection: _Outbound) -> None:
        self._connection = connection
        self._channel = OneConnectionChannel(connection)

    @classmethod
    async def connect(cls, path: str) -> Self:
        """Raises OSError if nothing listens there."""
        sock = sockets.connect(path)
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_unix_connection(_Outbound, sock=sock)
        return cls(connection)

    async def greeted(self) -> None:
        """Wait until the peer speaks. A socket that listens and is never served connects all the same."""
        await self._connection.greeted.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.abort()

    async def call(self, method: Method[In, Out], request: In, timeout: float | None = None) -> Out:
        answers: list[Out] = []
        try:
            async with asyncio.timeout(timeout):
                await self.stream(method, request, answers.append)
        except TimeoutError:
            raise RpcError(Status.DEADLINE_EXCEEDED, "context deadline exceeded") from None
        if not answers:
            raise RpcError(Status.INTERNAL, "the call ended without an answer")
        return answers[0]

    async def stream(self, method: Method[In, Out], request: In, receive: Callable[[Out], object]) -> None:
        """Pass each message to `receive`. Returns when the server ends the stream without an error."""
        # grpclib cancels the calling task to report a broken stream, which can swallow a real cancellation.
        await isolated(self._stream(method, request, receive))

    async def _stream(self, method: Method[In, Out], request: In, receive: Callable[[Out], object]) -> None:
        with self._translated():
            async with self._channel.request(method.path, method.cardinality, method.request, method.response) as call:
                await call.send_message(request, end=True)
                while (message := await call.recv_message()) is not None:
                    receive(message)
                    if not method.cardinality.server_streaming:
                        break
                    await asyncio.sleep(0)  # Buffered messages come without a pause, and a flood would starve the loop.

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except GRPCError as error:
            raise RpcError(error.status, error.message or "") from None
        except Exception as error:  # grpclib meets a broken peer with anything from OSError to AssertionError.
            cause = str(error) if isinstance(error, StreamTerminatedError) else describe(error)
            raise RpcError(Status.UNAVAILABLE, self._connection.peer_error or cause) from error
