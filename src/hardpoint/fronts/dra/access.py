import os

from hardpoint.cluster.client import KubeClient, require_extra
from hardpoint.model.names import is_dns_subdomain
from hardpoint.sdk.errors import UsageError


class Access:
    """The node's name and the API client, which all DRA resources of a daemon share."""

    def __init__(self) -> None:
        require_extra("`api: dra`")
        self.node = os.environ.get("NODE_NAME", "")
        if not is_dns_subdomain(self.node):
            raise UsageError(f"`api: dra` needs the node's name in NODE_NAME, from spec.nodeName; it is {self.node!r}")
        self.client = KubeClient()
