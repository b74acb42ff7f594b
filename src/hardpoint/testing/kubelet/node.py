"""A node: pods that outlive any one run of its kubelet.

This is the way into the embedded kubelet. Plugins reach it through registration.py. A pod passes admission.py,
which calls allocation.py for each container and resource, and then start.py.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from hardpoint.host import sockets
from hardpoint.host.walk import ANY_NAME
from hardpoint.model.names import KUBELET_SOCKET
from hardpoint.sdk.errors import UsageError
from hardpoint.tasks import Signal
from hardpoint.testing.kubelet.admission import Admission, Machine
from hardpoint.testing.kubelet.events import Event
from hardpoint.testing.kubelet.manager import DeviceManager
from hardpoint.testing.kubelet.podresources import PodResources
from hardpoint.testing.kubelet.pods import Container, Pod, PodError, PodSpec
from hardpoint.testing.kubelet.registration import Registrar
from hardpoint.testing.kubelet.start import start_container
from hardpoint.wire import deviceplugin as api
from hardpoint.wire.server import Server

READMISSION_DELAY = 0.9  # Measured on a real kubelet, from its socket's appearance.


@dataclass(frozen=True)
class Places:
    plugin_dir: str
    pod_resources_socket: str
    registry_dir: str | None = None
    root_for_plugins: str | None = None
    """Where plugins see the registry's parent folder, if they run in another mount namespace."""

    @classmethod
    def under(cls, root: str) -> "Places":
        return cls(f"{root}/device-plugins", f"{root}/pod-resources/kubelet.sock", f"{root}/plugins_registry")

    @property
    def kubelet_socket(self) -> str:
        return os.path.join(self.plugin_dir, KUBELET_SOCKET)


class Node:
    """The pods, and the kubelet's sockets and device manager while it runs.

    Pods are admitted one at a time, as on a real node. A pod that is refused or cannot start is deleted, which frees
    its devices. Every event goes to `listeners`, and then wakes those who wait on `changed`.
    """

    def __init__(self, places: Places, machine: Machine | None = None) -> None:
        self.places = places
        self.listeners: list[Callable[[Event], None]] = []
        self.changed = Signal()
        self.expected_pods: set[str] = set()
        """UIDs whose checkpointed records are kept although they are not admitted yet."""
        self._machine = machine or Machine()
        self._pods: dict[str, tuple[PodSpec, Pod]] = {}
        self._known_capacity: dict[str, int] = {}
        """What the Node object says. It stands, all allocatable, for resources that a damaged checkpoint lost."""
        self._manager: DeviceManager | None = None
        self._servers: list[Server] = []
        self._one_pod_at_a_time = asyncio.Lock()

    @property
    def running(self) -> bool:
        return self._manager is not None

    @property
    def manager(self) -> DeviceManager:
        if self._manager is None:
            raise UsageError("the kubelet is stopped; start it first")
        return self._manager

    async def start(self) -> None:
        places = self.places
        if self.running:
            raise UsageError("the kubelet is already running")
        for path in (places.kubelet_socket, places.pod_resources_socket):
            if os.path.exists(path) and not sockets.is_dead(path):
                raise UsageError(f"a live kubelet answers on {path}; choose another folder")
        try:
            self._prepare_folders()
            manager = self._manager = DeviceManager(places.plugin_dir, self._report)
            self._known_capacity = self.capacity()
            await manager.start()
            registrar = Registrar(manager, places.plugin_dir, self._report, places.root_for_plugins)
            registration = Server(places.kubelet_socket)
            registration.unary(api.REGISTER, registrar.register)
            self._servers = [
                PodResources(places.pod_resources_socket, manager.accounts, self._specs).server,
                registration,
            ]
            for server in self._servers:
                await server.start()
        except OSError as error:
            await self.stop()
            raise UsageError(f"cannot run a kubelet in {places.plugin_dir}: {error.strerror}") from None
        if places.registry_dir:
            manager.spawn(registrar.watch_registry(places.registry_dir))
        self._report(Event("started", "", f"the kubelet listens on {places.kubelet_socket}"))

    async def stop(self, *, tidy: bool = False) -> None:
        """Like the real one, it leaves its sockets behind, unless told to be tidy."""
        manager, self._manager = self._manager, None
        if manager:
            for server in self._servers:
                await server.close(unlink=tidy)
            await manager.close()
            self._report(Event("stopped", "", "the kubelet has stopped"))

    async def readmit(self, *, reboot: bool = False) -> None:
        """What a restarted kubelet does with the pods that it finds."""
        await self.changed.until(lambda: all(map(self.is_serving, self._known_capacity)), READMISSION_DELAY)
        async with self._one_pod_at_a_time:
            earlier: list[PodSpec] = []
            for spec, pod in list(self._pods.values()):
                try:
                    await self._admit(spec, earlier, was_running=not reboot)
                    if reboot:
                        await self._start_all(spec, pod)
                    earlier.append(spec)
                except PodError as error:
                    pod.failure = error
                    self.delete(spec.namespace, spec.name)

    def is_serving(self, resource: str) -> bool:
        """Whether a plugin is connected for it, and has sent a list."""
        endpoint = self._manager.endpoints.get(resource) if self._manager else None
        return endpoint is not None and endpoint.stop_time is None and endpoint.has_listed

    def allocatable(self) -> dict[str, int]:
        devices = self.manager.accounts.devices
        return self._known_capacity | {name: len(listed.healthy) for name, listed in devices.items()}

    def capacity(self) -> dict[str, int]:
        devices = self.manager.accounts.devices
        return self._known_capacity | {name: len(d.healthy) + len(d.unhealthy) for name, d in devices.items()}

    async def admit(self, spec: PodSpec) -> Pod:
        """Admit a pod and start its containers. One that cannot start is deleted again."""
        async with self._one_pod_at_a_time:
            if spec.uid in self._pods or self._find(spec.namespace, spec.name):
                raise UsageError(f"the pod {spec.namespace}/{spec.name} exists already; delete it, or use another name")
            self._schedule(spec)
            others = self._specs()
            pod = Pod(spec.name, spec.namespace)
            self._pods[spec.uid] = spec, pod
            with self._deleting_on_failure(spec):
                await self._admit(spec, others, was_running=False)
        with self._deleting_on_failure(spec):
            await self._start_all(spec, pod)
        return pod

    async def restart_container(self, namespace: str, pod_name: str, name: str) -> Container:
        spec, pod = self._require(namespace, pod_name)
        for container in spec.containers:
            if container.name == name:
                pod.containers[name] = await start_container(self.manager, spec, container)
                return pod.containers[name]
        raise UsageError(f"the pod {pod_name} has no container {name!r}")

    def delete(self, namespace: str, name: str) -> None:
        spec, _ = self._require(namespace, name)
        del self._pods[spec.uid]
        self.expected_pods.discard(spec.uid)
        if self.running:
            self._free_devices()

    def _prepare_folders(self) -> None:
        places = self.places
        for folder in filter(
            None, (places.plugin_dir, os.path.dirname(places.pod_resources_socket), places.registry_dir)
        ):
            os.makedirs(folder, 0o750, exist_ok=True)
        for path in [*sockets.matching(places.plugin_dir, ANY_NAME), places.pod_resources_socket]:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def _schedule(self, spec: PodSpec) -> None:
        missing = [name for name in spec.effective_limits() if name not in self._known_capacity]
        if missing and not spec.bound:
            raise PodError(
                "Unschedulable",
                f"nothing serves {', '.join(missing)}, so a cluster would leave the pod Pending; "
                f"this node has {', '.join(self._known_capacity) or 'no resource'}",
            )

    async def _admit(self, spec: PodSpec, others: Iterable[PodSpec], *, was_running: bool) -> None:
        self._free_devices()
        admission = Admission(self.manager, self._machine, spec, was_running=was_running)
        await admission.allocate()
        admission.check_totals(self.allocatable(), others)

    async def _start_all(self, spec: PodSpec, pod: Pod) -> None:
        for container in spec.containers:
            pod.containers[container.name] = await start_container(self.manager, spec, container)

    @contextlib.contextmanager
    def _deleting_on_failure(self, spec: PodSpec) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if spec.uid in self._pods:
                self.delete(spec.namespace, spec.name)
            raise

    def _free_devices(self) -> None:
        if self.manager.accounts.keep_only(self._pods.keys() | self.expected_pods):
            self.manager.save()

    def _specs(self) -> list[PodSpec]:
        return [spec for spec, _ in self._pods.values()]

    def _find(self, namespace: str, name: str) -> tuple[PodSpec, Pod] | None:
        return next(
            (entry for entry in self._pods.values() if (entry[0].namespace, entry[0].name) == (namespace, name)), None
        )

    def _require(self, namespace: str, name: str) -> tuple[PodSpec, Pod]:
        if entry := self._find(namespace, name):
            return entry
        raise UsageError(f"there is no pod {namespace}/{name}")

    def _report(self, event: Event) -> None:
        if event.kind in ("list", "expired"):
            self._known_capacity[event.resource] = 0
            if self.running:
                self._known_capacity = self.capacity()
        for listener in self.listeners:
            listener(event)
        self.changed.notify()
