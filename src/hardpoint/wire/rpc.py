"""What gRPC's two ends share: methods, errors and the encoding of messages."""

from typing import Any, Generic, TypeVar

from google.protobuf.message import DecodeError, Message
from grpclib.const import Cardinality
from grpclib.const import Status as Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError
from msgspec import Struct

from hardpoint.model.names import MAX_LIST_BYTES
from hardpoint.sdk.errors import Error

In = TypeVar("In", bound=Message)
Out = TypeVar("Out", bound=Message)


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
