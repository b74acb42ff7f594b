"""A device plugin on grpcio that does what a test tells it to, and remembers what it was asked."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from hardpoint.wire.generated import deviceplugin_pb2 as pb
from tests.kit.grpcio_kubelet import unary_handler

_numbers = itertools.count()


def device(id, *numa_nodes, health="Healthy"):
    topology = {"nodes": [{"ID": node} for node in numa_nodes]} if numa_nodes else None
    return pb.Device(ID=id, health=health, topology=topology)


class GrpcioPlugin:
    """`prefer`, `allocate` and `pre_start` are functions; one that raises fails its call."""

    def __init__(self, folder, resource, devices, prefer=None, allocate=None, pre_start=None):
        self.folder, self.resource = Path(folder), resource
        self.prefer, self.pre_start = prefer, pre_start
        self.allocate = allocate or (lambda ids: {"envs": {"T_IDS": ",".join(sorted(ids))}})
        self.calls = []
        self.streams = 0
        self.server = None
        self._changed = threading.Condition()
        self.set(devices)

    def set(self, devices):
        """None ends the stream."""
        with self._changed:
            self.devices = devices and [device(d) if isinstance(d, str) else d for d in devices]
            self._changed.notify_all()

    def options(self):
        return pb.DevicePluginOptions(
            pre_start_required=bool(self.pre_start), get_preferred_allocation_available=bool(self.prefer)
        )

    def handlers(self):
        return {
            "GetDevicePluginOptions": unary_handler(lambda request, context: self.options(), pb.Empty),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(
                self.list_and_watch, pb.Empty.FromString, lambda m: m if isinstance(m, bytes) else m.SerializeToString()
            ),
            "Allocate": unary_handler(_refusing(self.on_allocate), pb.AllocateRequest),
            "GetPreferredAllocation": unary_handler(_refusing(self.on_prefer), pb.PreferredAllocationRequest),
            "PreStartContainer": unary_handler(_refusing(self.on_pre_start), pb.PreStartContainerRequest),
        }

    def serve(self, name=None):
        self.path = self.folder / (name or f"g{os.getpid()}-{next(_numbers)}.sock")
        self.server = grpc.server(ThreadPoolExecutor(16))
        service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", self.handlers())
        self.server.add_generic_rpc_handlers([service])
        self.server.add_insecure_port(f"unix:{self.path}")
        self.server.start()
        return self

    def register(self, **changes):
        """The kubelet's refusal, or None."""
        fields = {"version": "v1beta1", "endpoint": self.path.name, "resource_name": self.resource}
        request = pb.RegisterRequest(**{**fields, "options": self.options(), **changes})
        options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"unix:{self.folder}/kubelet.sock", options) as channel:
            try:
                channel.unary_unary("/v1beta1.Registration/Register", pb.RegisterRequest.SerializeToString)(request, 20)
            except grpc.RpcError as error:
                return error
        return None

    def stop(self):
        if self.server:
            self.server.stop(0).wait()
        self.server = None

    def list_and_watch(self, request, context):
        def wake():
            with self._changed:
                self._changed.notify_all()

        context.add_callback(wake)
        self.streams += 1
        try:
            while (sent := self.devices) is not None and context.is_active():
                yield pb.ListAndWatchResponse(devices=sent)
                with self._changed:
                    self._changed.wait_for(lambda: self.devices is not sent or not context.is_active())
        finally:
            self.streams -= 1

    def on_allocate(self, request):
        answers = []
        for container in request.container_requests:
            self.calls.append(("Allocate", sorted(container.devices_ids)))
            answers.append(self.allocate(list(container.devices_ids)))
        return pb.AllocateResponse(container_responses=[answer for answer in answers if answer is not None])

    def on_prefer(self, request):
        answers = []
        for asked in request.container_requests:
            arguments = sorted(asked.available_deviceIDs), sorted(asked.must_include_deviceIDs), asked.allocation_size
            self.calls.append(("Prefer", *arguments))
            answers.append({"deviceIDs": self.prefer(*arguments)})
        return pb.PreferredAllocationResponse(container_responses=answers)

    def on_pre_start(self, request):
        self.calls.append(("PreStart", sorted(request.devices_ids)))
        self.pre_start(list(request.devices_ids))
        return pb.PreStartContainerResponse()


def _refusing(handler):
    def handle(request, context):
        try:
            return handler(request)
        except LookupError as error:
            context.abort(grpc.StatusCode.NOT_FOUND, str(error))

    return handle


def refuse(*arguments):
    raise LookupError("out of order")


def lowest(available, must_include, size):
    return [*must_include, *(id for id in available if id not in must_include)][:size]
