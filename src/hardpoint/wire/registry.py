"""The methods by which the kubelet greets a socket in its plugin registry."""

from hardpoint.wire.generated import registry_pb2 as pb
from hardpoint.wire.rpc import Method

GET_INFO = Method("/pluginregistration.Registration/GetInfo", pb.InfoRequest, pb.PluginInfo)
NOTIFY = Method(
    "/pluginregistration.Registration/NotifyRegistrationStatus", pb.RegistrationStatus, pb.RegistrationStatusResponse
)
