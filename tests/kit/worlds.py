"""One interface to the embedded kubelet and the real one, which writes down everything that a scenario sees."""

import contextlib
import re
import socket
from concurrent.futures import ThreadPoolExecutor

from hardpoint.testing import Kubelet, PodError
from tests.kit import pod_resources
from tests.kit.grpcio_plugin import GrpcioPlugin
from tests.kit.realnode import PODS, container, pod
from tests.kit.waiting import eventually

RUNNING = "Running"


class World:
    def __init__(self, name):
        self.name = name.replace("_", "-")[:50].strip("-")
        self.transcript = []
        self.plugins = []
        self._pods = 0

    def resource(self, suffix="x"):
        return f"{self.name}.example/{suffix}"

    def unregistered(self, devices, suffix="x", **behaviour):
        self.plugins.append(GrpcioPlugin(self.plugin_dir, self.resource(suffix), devices, **behaviour).serve())
        return self.plugins[-1]

    def plugin(self, devices, suffix="x", **behaviour):
        plugin = self.unregistered(devices, suffix, **behaviour)
        assert plugin.register() is None
        healthy = len({device.ID for device in plugin.devices if device.health == "Healthy"})
        self.offers(len({(device.ID, device.health) for device in plugin.devices}), healthy, suffix)
        return plugin

    def offers(self, capacity, allocatable, suffix="x"):
        resource = self.resource(suffix)
        eventually(lambda: self.counts(resource) == (capacity, allocatable), 40, seen=lambda: self.counts(resource))

    def refusal(self, error, words):
        assert words in error.details()
        self.transcript.append((error.code(), words))

    def admit(self, *containers, env=()):
        """Containers are counts of the resource x, limits by suffix, or ("init" or "sidecar", either)."""
        self._pods += 1
        inits, apps = [], []
        for number, wanted in enumerate(containers):
            role, limits = wanted if isinstance(wanted, tuple) else ("app", wanted)
            limits = {self.resource(k): n for k, n in (limits if isinstance(limits, dict) else {"x": limits}).items()}
            command = "env; echo END" + ("" if role == "init" else "; exec sleep 86400")
            extra = {"restartPolicy": "Always"} if role == "sidecar" else {}
            (apps if role == "app" else inits).append(container(f"c{number}", limits, command, env=list(env), **extra))
        self.last = f"{self.name}-{self._pods}"
        manifest = pod(*apps, name=self.last, initContainers=inits, nodeName="realnode", hostNetwork=True)
        return self._note(*self.run(manifest))

    def verdict(self, name):
        return self._note(*self.state(name))

    def _note(self, verdict, details):
        self.details = details
        self.transcript.append((verdict, details))
        return verdict

    def held(self, name):
        answer = pod_resources.ask(self.pod_resources_socket, "Get", pod_name=name, pod_namespace="default")
        held = {c.name: pod_resources.entries(c.devices, self.resource()) for c in answer.pod_resources.containers}
        listed = pod_resources.ask(self.pod_resources_socket, "List").pod_resources
        (same,) = [entry for entry in listed if entry.name == name]
        assert {c.name: pod_resources.entries(c.devices, self.resource()) for c in same.containers} == held
        everything = pod_resources.ask(self.pod_resources_socket, "GetAllocatableResources").devices
        self.transcript.append((held, pod_resources.entries(everything, self.resource())))
        return held

    def play(self, scenario):
        try:
            scenario(self)
            calls = [list(plugin.calls) for plugin in self.plugins]
            if getattr(scenario, "retried", False):
                calls = [[call for n, call in enumerate(made) if call not in made[:n]] for made in calls]
            return self.transcript, calls
        finally:
            for plugin in self.plugins:
                plugin.stop()


def _ours(env):
    return {name: value for name, value in env.items() if name.startswith("T_")}


class Embedded(World):
    def __init__(self, name, kubelet):
        super().__init__(name)
        self.kubelet = kubelet
        self.plugin_dir, self.pod_resources_socket = kubelet.plugin_dir, kubelet.pod_resources_socket
        self.pods = {}

    def counts(self, resource):
        return self.kubelet.capacity.get(resource), self.kubelet.allocatable.get(resource)

    def run(self, manifest):
        try:
            self.pods[self.last] = self.kubelet.admit(manifest)
        except PodError as error:
            return error.reason, error.message
        return self.state(self.last)

    def state(self, name):
        if failure := self.pods[name].failure:
            return failure.reason, failure.message
        return RUNNING, {c.name: _ours(c.env) for c in self.pods[name].containers.values()}

    def delete(self, name):
        self.kubelet.delete(self.pods[name])

    def restart(self, *returning, while_stopped=lambda: None):
        self.kubelet.stop()
        while_stopped()
        with returning_to(self.plugin_dir, returning):
            self.kubelet.start()


class Real(World):
    def __init__(self, name, node):
        super().__init__(name)
        self.node = node
        self.plugin_dir = node.plugin_dir
        self.pod_resources_socket = node.plugin_dir.parent / "pod-resources/kubelet.sock"

    def counts(self, resource):
        status = self.node.status()
        return tuple(_number(status[key].get(resource)) for key in ("capacity", "allocatable"))

    def run(self, manifest):
        return self.state(self.node.create(manifest))

    def state(self, name):
        return eventually(lambda: self._settled(name), 90, seen=lambda: self.node.pod_status(name))

    def _settled(self, name):
        status = self.node.pod_status(name)
        if status["phase"] == "Failed":
            return "reason" in status and (status["reason"], status["message"])
        containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        for waiting in (c["state"].get("waiting", {}) for c in containers):
            if waiting.get("reason") == "CreateContainerConfigError":
                return waiting["reason"], waiting["message"]
        logs = {c["name"]: self.node.logs(name, c["name"]) for c in containers if status["phase"] == RUNNING}
        if logs and all("END" in log for log in logs.values()):
            return RUNNING, {key: _ours(dict(re.findall(r"^(\w+)=(.*)", log, re.M))) for key, log in logs.items()}
        return None

    def delete(self, name):
        self.node.api("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
        listed = lambda: [entry.name for entry in pod_resources.ask(self.pod_resources_socket, "List").pod_resources]  # noqa: E731
        eventually(lambda: name not in listed(), 60)

    def restart(self, *returning, while_stopped=lambda: None):
        self.node.tool("kubelet", "stop")
        while_stopped()
        with returning_to(self.plugin_dir, returning):
            self.node.tool("kubelet", "start")
        self.node.output({}, "true", nodeName="realnode", hostNetwork=True)  # Admitted after all older pods.


def _number(quantity):
    return quantity and int(quantity.replace("k", "000"))


@contextlib.contextmanager
def returning_to(folder, plugins):
    """The plugins register again as soon as the kubelet is back."""

    def come_back(plugin):
        eventually(lambda: not plugin.path.exists() and _answers(folder / "kubelet.sock"))
        plugin.stop()
        assert plugin.serve().register() is None

    with ThreadPoolExecutor() as pool:
        returns = [pool.submit(come_back, plugin) for plugin in plugins]
        yield
        for done in returns:
            done.result()


def _answers(path):
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


def play_embedded(group, scenario):
    policy, scope, _ = group
    with Kubelet(topology_policy=policy, topology_scope=scope, numa_nodes=[0, 1]) as kubelet:
        return Embedded(scenario.__name__, kubelet).play(scenario)
