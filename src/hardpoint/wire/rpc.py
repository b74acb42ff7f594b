"""What gRPC's two ends share: methods, errors, and an HTTP/2 connection with bounds."""

import asyncio
from typing import Any, Generic, TypeVar, cast

from google.protobuf.message import DecodeError, Message
from grpclib.config import Configuration
from grpclib.const import Cardinality
from grpclib.const import Status as Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError
from grpclib.protocol import AbstractHandler, H2Protocol
from h2.config import H2Configuration
from msgspec import Struct

from hardpoint.model.names import MAX_LIST_BYTES
from hardpoint.sdk.errors import Error, describe

In = TypeVar("In", bound=Message)
Out = TypeVar("Out", bound=Message)

_REMEMBERED_STREAMS = 128  # h2's own 65,536 closed streams look like a leak.
_LARGEST_BATCH = 16 * 1024
_MAX_BUFFERED_BYTES = 4 * MAX_LIST_BYTES


class Method(Struct, Generic[In, Out], frozen=True):
    path: str
    request: type[In]
    response: type[Out]
    cardinality: Cardinality = Cardinality.UNARY_UNARY


STREAM = Cardinality.UNARY_STREAM


class RpcError(Error):
    """A call failed. It reads as Go's gRPC writes it, since that is what a pod's event shows."""

    def __init__(self, status: Status, detail: str) -> None:
        code = "Canceled" if status is Status.CANCELLED else status.name.title().replace("_", "")
        super().__init__(f"rpc error: code = {code} desc = {detail}")
        self.status = status
        self.detail = detail


class Codec(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message: Message, message_type: Any) -> bytes:
        return message.SerializeToString()

    def decode(self, data: bytes, message_type: Any) -> Any:
        if len(data) > MAX_LIST_BYTES:
            detail = f"grpc: received message larger than max ({len(data)} vs. {MAX_LIST_BYTES})"
            raise GRPCError(Status.RESOURCE_EXHAUSTED, detail)
        try:
            return message_type.FromString(data)
        except DecodeError as error:
            raise GRPCError(Status.INTERNAL, f"grpc: failed to unmarshal the received message: {error}") from None


class _Batching:
    """A transport that sends one turn's writes together. grpclib makes three for each answer."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._pending = bytearray()
        self._call_soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing
        self.get_extra_info = transport.get_extra_info
        self.abort = transport.abort

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._call_soon(self._flush)
        self._pending += data
        if len(self._pending) > _LARGEST_BATCH:
            self._flush()

    def write_eof(self) -> None:
        self._flush()
        self._transport.write_eof()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        pending, self._pending = self._pending, bytearray()
        if pending and not self._transport.is_closing():
            self._transport.write(pending)


class Connection(H2Protocol):
    """Ends quietly on garbage, and holds a bounded amount of memory."""

    def __init__(self, handler: AbstractHandler, *, client: bool) -> None:
        config = Configuration(_keepalive_time=None)
        h2_config = H2Configuration(
            client_side=client,
            header_encoding="latin-1",
            validate_inbound_headers=False,
            validate_outbound_headers=False,
            normalize_inbound_headers=False,
            normalize_outbound_headers=False,
        )
        super().__init__(handler, config, h2_config)
        self.transport: asyncio.Transport | None = None
        self.fault: str | None = None
        self.greeted = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, _Batching(cast(asyncio.Transport, transport)))
        super().connection_made(self.transport)
        self.connection._connection._closed_streams._size_limit = _REMEMBERED_STREAMS  # type: ignore[attr-defined]

    def data_received(self, data: bytes) -> None:
        try:
            for event in self.connection.feed(data):
                if type(event) in getattr(self.processor, "processors", ()):  # HTTP/2 says to ignore unknown frames.
                    self.processor.process(event)
            if self.connection.is_closing():
                return
            self.greeted.set()
            self.connection.flush()
            if sum(stream.buffer._acked_size for stream in self.processor.streams.values()) > _MAX_BUFFERED_BYTES:
                raise Error(f"grpc: received message larger than max (over {_MAX_BUFFERED_BYTES} vs. {MAX_LIST_BYTES})")
        except Exception as error:
            self.fault = describe(error)
            self.abort()

    def abort(self) -> None:
        """Close now. What the peer has not made room for is dropped, since it may never read."""
        if self.transport:
            self.transport.abort()
