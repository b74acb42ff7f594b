"""The pods in Kubernetes manifests.

`try`, `kubelet` and the fixture read their pods here. Only the keys that bear on devices are read, and others are
ignored. A mistake is refused with its file and line. An object that runs no pod is noted in `skipped`.
"""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from hardpoint.documents.convert import KeyedError, Validator, convert
from hardpoint.documents.element import Element
from hardpoint.documents.parse import parse
from hardpoint.documents.text import MIB, read_text
from hardpoint.model.names import check_resource_name
from hardpoint.model.quantity import device_count
from hardpoint.sdk.errors import UsageError
from hardpoint.testing.kubelet.pods import ContainerSpec, PodSpec, Role

MAX_FILE_BYTES = 4 * MIB
MAX_PODS = 1000
_TEMPLATE = ("spec", "template")
# Where each kind keeps its pod, and the number of copies that run at once.
_WORKLOADS: dict[str, tuple[tuple[str, ...], tuple[str, ...] | None]] = {
    "Pod": ((), None),
    "PodTemplate": (("template",), None),
    "DaemonSet": (_TEMPLATE, None),
    "Job": (_TEMPLATE, ("spec", "parallelism")),
    "CronJob": (("spec", "jobTemplate", *_TEMPLATE), ("spec", "jobTemplate", "spec", "parallelism")),
    **dict.fromkeys(
        ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController"), (_TEMPLATE, ("spec", "replicas"))
    ),
}


def _is_extended(name: str) -> bool:
    builtin = name in ("cpu", "memory", "ephemeral-storage") or name.startswith("hugepages-")
    return not builtin and "kubernetes.io/" not in name


def _check_name(name: str) -> None:
    if _is_extended(name):
        check_resource_name(name)


_Amounts = dict[Annotated[str, Validator(_check_name)], str]


class _Resources(msgspec.Struct):
    limits: _Amounts = {}
    requests: _Amounts = {}

    def __post_init__(self) -> None:
        limits = self.devices("limits")
        for name, count in self.devices("requests").items():
            if limits.get(name) != count:
                raise KeyedError("requests", f"{name} needs a limit equal to its request; the API server refuses this")

    def devices(self, key: str) -> dict[str, int]:
        counts = {}
        for name, amount in getattr(self, key).items():
            try:
                if _is_extended(name):
                    counts[name] = device_count(amount)
            except UsageError as error:
                raise KeyedError(key, f"{key} of {name}: {error}") from None
        return counts


class _Variable(msgspec.Struct, rename="camel"):
    name: str
    value: str = ""
    value_from: Any = None


class _Container(msgspec.Struct, rename="camel"):
    name: str
    resources: _Resources = msgspec.field(default_factory=_Resources)
    restart_policy: str = ""
    env: list[_Variable] = []

    def spec(self, role: Role) -> ContainerSpec:
        env = {v.name: "(from valueFrom)" if v.value_from else v.value for v in self.env}
        return ContainerSpec(self.name, self.resources.devices("limits"), role, env)


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container]
    init_containers: list[_Container] = []
    node_name: str = ""

    def __post_init__(self) -> None:
        names = [container.name for container in self.init_containers + self.containers]
        if not self.containers or len(set(names)) < len(names):
            raise KeyedError("containers", "a pod needs at least one container, and each needs a name of its own")


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""


def uid_for(namespace: str, name: str) -> str:
    """The same in every run, so that a checkpoint's records find their pods again."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}/{name}"))


@dataclass
class Manifests:
    """The pods of all documents so far, one for each replica. No two in a namespace have the same name."""

    pods: list[PodSpec] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def from_files(cls, paths: Iterable[str]) -> "Manifests":
        manifests = cls()
        for path in paths:
            manifests.add_text(read_text("/dev/stdin" if path == "-" else path, MAX_FILE_BYTES), path)
        return manifests

    def add_object(self, manifest: Mapping[str, Any]) -> None:
        self.add_text(json.dumps(manifest, indent=1, default=str), "the manifest")

    def add_text(self, text: str, source: str) -> None:
        for document in parse(text, source):
            self._add(document, None)

    def _add(self, node: Element, default_kind: str | None) -> None:
        if isinstance(node.value, list):
            for item in node.value:
                self._add(item, default_kind)
            return
        kind_node = node.get("kind")
        kind = convert(kind_node, str, "kind") if kind_node else default_kind
        if not kind:
            hint = "; a config goes after -c" if node.get("resources") else ""
            raise node.error(f"this is not a Kubernetes object: it has no 'kind'{hint}")
        metadata = convert(
            node.get("metadata") or replace(node, value=None), _Metadata, "metadata", ignore_unknown=True
        )
        if kind.endswith("List") and isinstance(node.value, dict) and "items" in node.value:
            self._add(node.get("items") or replace(node, value=[]), kind.removesuffix("List"))
        elif kind not in _WORKLOADS:
            self.skipped.append(f"{node.source}:{node.line}: skipped {kind} {metadata.name}, which runs no pod")
        else:
            self.pods += self._pods(node, kind, metadata)

    def _pods(self, node: Element, kind: str, metadata: _Metadata) -> Iterator[PodSpec]:
        template, count_keys = _WORKLOADS[kind]
        where = ".".join([*template, "spec"])
        spec_node = node.get(*template, "spec")
        if spec_node is None:
            raise node.error(f"this {kind} has no {where}")
        spec = convert(spec_node, _Spec, where, ignore_unknown=True)
        count_node = node.get(*count_keys) if count_keys else None
        count = convert(count_node, int, ".".join(count_keys or ())) if count_node else 1
        if not 0 <= count <= MAX_PODS - len(self.pods):
            raise (count_node or node).error(f"cannot run {count:,} more pods; the limit is {MAX_PODS:,} in all")
        if not count:
            self.skipped.append(f"{node.source}:{node.line}: skipped {kind} {metadata.name}, which is scaled to 0")
        containers = (
            *(c.spec(Role.SIDECAR if c.restart_policy == "Always" else Role.INIT) for c in spec.init_containers),
            *(c.spec(Role.APP) for c in spec.containers),
        )
        namespace = metadata.namespace or "default"
        stem = metadata.name or metadata.generate_name.rstrip("-") or "pod"
        taken = {pod.name for pod in self.pods if pod.namespace == namespace}
        names = (f"{stem}-{n}" if n >= 0 else stem for n in range(-1 if count == 1 else 0, 2 * MAX_PODS))
        for _, name in zip(range(count), (name for name in names if name not in taken), strict=False):
            uid = metadata.uid if kind == "Pod" and name == stem and metadata.uid else uid_for(namespace, name)
            yield PodSpec(name, containers, uid, namespace, bound=bool(spec.node_name))
