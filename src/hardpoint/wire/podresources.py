"""The methods of the kubelet's pod resources API."""

from hardpoint.wire.generated import podresources_pb2 as pb
from hardpoint.wire.rpc import Method

LIST = Method("/v1.PodResourcesLister/List", pb.ListPodResourcesRequest, pb.ListPodResourcesResponse)
GET = Method("/v1.PodResourcesLister/Get", pb.GetPodResourcesRequest, pb.GetPodResourcesResponse)
ALLOCATABLE = Method(
    "/v1.PodResourcesLister/GetAllocatableResources", pb.AllocatableResourcesRequest, pb.AllocatableResourcesResponse
)
