"""The drop-in for the NIC plugins inside Azure's container networking service.

The number of NICs of each type comes from the node's NodeInfo object, which is followed through the API. Names, IDs and
variables are the original's, since kubelets' checkpoints and pods hold them.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import Sequence
from functools import partial

from hardpoint.cluster.client import KubeClient, Object, require_extra
from hardpoint.cluster.follow import follow_object
from hardpoint.compat.flags import GoFlags
from hardpoint.daemon.daemon import Daemon
from hardpoint.daemon.flags import start_logging
from hardpoint.daemon.program import Program
from hardpoint.daemon.settings import Settings
from hardpoint.host import sockets
from hardpoint.inventory.resource import Resource
from hardpoint.log import Notes
from hardpoint.model.names import is_dns_subdomain
from hardpoint.sdk.edits import Edits
from hardpoint.sdk.errors import UsageError
from hardpoint.sdk.plugin import Request
from hardpoint.sources.counter import Counter
from hardpoint.tasks import background

NAMES = ("acn.azure.com/vnet-nic", "acn.azure.com/infiniband-nic")
LABEL = "kubernetes.azure.com/podnetwork-multi-tenancy-enabled"
_NODE_INFOS = "/apis/multitenancy.acn.azure.com/v1alpha1/nodeinfo"
_OLD_SOCKETS = re.compile(r"acn\.azure\.com_(vnet|infiniband)-nic.*")
_FIRST_COUNT_PATIENCE = 2.0


class _Nics(Counter):
    def __init__(self, counted: asyncio.Event) -> None:
        super().__init__(prefix="NIC-")
        self._counted = counted

    async def on_start(self) -> None:
        """After a reboot the kubelet admits pods by the first list, so it should not be empty for no reason."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._counted.wait(), _FIRST_COUNT_PATIENCE)

    async def on_allocate(self, request: Request) -> Edits:
        return Edits(env={f"NIC-{position}": id for position, id in enumerate(request.ids)})


class _Counts:
    """Follows the Node and its NodeInfo, and sets both plugins' counts once each has been seen."""

    def __init__(self, node: str, client: KubeClient) -> None:
        self._node = node
        self._client = client
        self._counted = asyncio.Event()
        self._seen: dict[str, Object | None] = {}
        self._notes = Notes()
        self.plugins = {name: _Nics(self._counted) for name in NAMES}

    async def follow(self, daemon: Daemon) -> None:
        sockets.remove_dead(daemon.settings.plugin_dir, _OLD_SOCKETS)
        follow_node = follow_object(self._client, "/api/v1/nodes", self._node, partial(self._update, "node"))
        async with contextlib.aclosing(self._client), background(follow_node):
            await follow_object(self._client, _NODE_INFOS, self._node, partial(self._update, "info"))

    def _update(self, kind: str, state: Object | None) -> None:
        self._seen[kind] = state
        if len(self._seen) < 2:
            return
        node, info = self._seen["node"], self._seen["info"]
        types = [str(entry.get("deviceType")) for entry in ((info or {}).get("status") or {}).get("deviceInfos") or []]
        if node is None:
            types, notes = [], [f"there is no Node {self._node}; check NODENAME"]
        elif LABEL not in (node["metadata"].get("labels") or {}):
            types, notes = [], [f"the Node {self._node} lacks the label {LABEL}, so it has no NICs"]
        elif not types:
            notes = [f"the NodeInfo {self._node} lists no devices yet"]
        else:
            notes = [f"skipped a device of the unknown type {name!r}" for name in types if name not in NAMES]
        self._notes.set(notes)
        for name, plugin in self.plugins.items():
            plugin.set(types.count(name))
        self._counted.set()


def translate(arguments: Sequence[str]) -> Program:
    options = GoFlags("azure-nic", "Stands in for the NIC plugins of Azure CNS. Reads NODENAME.").read(arguments)
    start_logging(options)
    node = os.environ.get("NODENAME") or os.environ.get("NODE_NAME") or ""
    if not is_dns_subdomain(node):
        raise UsageError(f"NODENAME must hold the node's name, from the field spec.nodeName; it is {node!r}")
    require_extra("azure-nic")
    counts = _Counts(node, KubeClient())
    resources = [Resource(name, plugin) for name, plugin in counts.plugins.items()]
    return Program(Settings.from_flags(options), resources, job=counts.follow)
