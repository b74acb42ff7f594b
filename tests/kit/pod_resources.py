import grpc

from hardpoint.wire.generated import podresources_pb2 as pb
from tests.kit.waiting import eventually

_TYPES = {
    "List": (pb.ListPodResourcesRequest, pb.ListPodResourcesResponse),
    "Get": (pb.GetPodResourcesRequest, pb.GetPodResourcesResponse),
    "GetAllocatableResources": (pb.AllocatableResourcesRequest, pb.AllocatableResourcesResponse),
}


def ask_once(socket, method, **fields):
    request, response = _TYPES[method]
    with grpc.insecure_channel(
        f"unix:{socket}", [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
    ) as channel:
        call = channel.unary_unary(f"/v1.PodResourcesLister/{method}", request.SerializeToString, response.FromString)
        return call(request(**fields), 10)


def ask(socket, method, **fields):
    """Asks again while the rate limit refuses."""

    def attempt():
        try:
            return [ask_once(socket, method, **fields)]
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise

    return eventually(attempt, 30)[0]


def entries(devices, resource):
    return sorted(
        (list(d.device_ids), [n.ID for n in d.topology.nodes]) for d in devices if d.resource_name == resource
    )
