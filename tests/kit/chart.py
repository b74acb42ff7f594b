import json
import subprocess
import time

import yaml

from tests.kit.command import ROOT
from tests.kit.waiting import eventually

CHART = ROOT / "charts/hardpoint"
PODS = "/api/v1/namespaces/kube-system/pods"


def render(values=""):
    """The chart's objects by kind, or Helm's complaint."""
    command = ["helm", "template", "hardpoint", CHART, "--namespace", "kube-system", "--values", "-"]
    result = subprocess.run(command, input=values, capture_output=True, text=True)
    if result.returncode:
        return result.stderr
    objects = {}
    for document in filter(None, yaml.safe_load_all(result.stdout)):
        objects.setdefault(document["kind"], []).append(document)
    return objects


class Release:
    """The real image, installed by the real chart."""

    def __init__(self, node):
        self.node = node

    def _helm(self, *arguments, **options):
        self.node.run("helm", *arguments, "--namespace", "kube-system", **options)

    def install(self, **values):
        text = json.dumps({"image": {"tag": "test"}, **values})
        self._helm("upgrade", "--install", "hardpoint", CHART, "--values", "-", input=text)

    def uninstall(self):
        self.node.drain()
        self._helm("uninstall", "hardpoint", "--ignore-not-found")
        eventually(lambda: not self.pods(), 60)

    def pods(self):
        return self.node.api("GET", PODS)["items"]

    def ready(self, other_than=None):
        """The name of the only pod, once it is ready."""

        def settled():
            pods = self.pods()
            statuses = pods[0]["status"].get("containerStatuses", []) if len(pods) == 1 else []
            return statuses and statuses[0]["ready"] and pods[0]["metadata"]["name"] != other_than and pods[0]

        return eventually(settled, 90, seen=lambda: ([pod["status"] for pod in self.pods()], self.logs()))["metadata"][
            "name"
        ]

    def exec(self, *command):
        return self.node.run("kubectl", "-n", "kube-system", "exec", "ds/hardpoint", "--", *command)

    def logs(self):
        return "".join(self.node.api("GET", f"{PODS}/{pod['metadata']['name']}/log") or "" for pod in self.pods())

    def nudge(self):
        """The kubelet updates a mounted ConfigMap within a minute, or at once when the pod changes."""
        self.node.run(
            "kubectl", "-n", "kube-system", "annotate", "pods", "--all", "--overwrite", f"nudge={time.time()}"
        )

    def kill(self):
        """SIGKILL to the daemon's container; returns once the kubelet has started it again."""
        (status,) = self.pods()[0]["status"]["containerStatuses"]
        self.node.run("ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", status["containerID"].partition("://")[2])
        eventually(
            lambda: self.pods()[0]["status"]["containerStatuses"][0]["restartCount"] > status["restartCount"], 60
        )
        self.ready()

    def peak_memory_mib(self):
        return int(self.exec("grep", "VmHWM", "/proc/1/status").split()[1]) / 1024
