"""Random plugs, pods, edits and crashes on overlapping rules, with the ledger's promises checked after each step.

It needs root: the sticks are real device files in a made-up host, on a tmpfs, which like /dev never reuses an inode.
"""

import contextlib
import itertools
import json
import os
import random
import signal
import socket
import stat
import subprocess
from collections import Counter

from hardpoint.testing import PodError
from tests.kit.host import Host
from tests.kit.waiting import eventually

RESOURCES = ("lab.example/first", "lab.example/second")
RULES = ("usb: {vendor: '0403', subsystem: tty}", "paths: /dev/ttyUSB*", "paths: /dev/by-id/*")
SERIALS = "ABCD"
_UNUSED_MAJOR = 60


class HostWithDeviceFiles(Host):
    def node(self, name, owner=None):
        if not name.startswith("ttyUSB"):
            return super().node(name, owner)
        path = self.root / "dev" / name
        os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(_UNUSED_MAJOR, int(name.removeprefix("ttyUSB"))))
        return self._made.setdefault(owner, []).append(path)


@contextlib.contextmanager
def host_on_tmpfs(root):
    root.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", root], check=True)
    try:
        yield HostWithDeviceFiles(root)
    finally:
        subprocess.run(["umount", "--lazy", root], check=True)


class HoldingModel:
    def __init__(self, kubelet, serve, folder, host, seed=0):
        self.counts = Counter()
        self._kubelet, self._serve, self._folder, self._host = kubelet, serve, folder, host
        self._random = random.Random(seed)
        self._plugged = {}
        """By serial, its folder in sysfs and its device file."""
        self._pods = []
        """Each with the serial of the stick that it was given."""
        self._rules = dict(zip(RESOURCES, RULES, strict=False))
        self._history = []
        (host.root / "dev/by-id").mkdir()
        self._write_config()
        self._start()

    def step(self):
        weights = {self._plug: 4, self._unplug: 2, self._admit: 6, self._delete: 3, self._edit: 2, self._crash: 0.3}
        (action,) = self._random.choices(list(weights), list(weights.values()))
        self._history.append((action.__name__, action()))
        eventually(self._has_caught_up, seen=self._seen)
        eventually(self._links_lead_to_their_own_sticks, seen=self._seen)

    def release_all(self):
        """Whatever is free becomes available."""
        while self._pods:
            self._delete()
        eventually(lambda: set(self._kubelet.allocatable.values()) == {len(self._plugged)}, seen=self._seen)

    def _plug(self):
        serial = self._random.choice(SERIALS)
        if serial not in self._plugged:
            taken = {file for _, file in self._plugged.values()}
            file = next(name for number in itertools.count() if (name := f"ttyUSB{number}") not in taken)
            port = f"1-{SERIALS.index(serial) + 1}"
            self._plugged[serial] = self._host.usb(port, serial=serial, nodes=[f"tty/{file}"]), file
            (self._host.root / "dev/by-id" / serial).symlink_to(f"../{file}")
        return serial, self._plugged[serial][1]

    def _unplug(self):
        serial = self._random.choice(SERIALS)
        if serial in self._plugged:
            self._host.unplug(self._plugged.pop(serial)[0])
            (self._host.root / "dev/by-id" / serial).unlink()
        return serial

    def _admit(self):
        resource = self._random.choice(RESOURCES)
        try:
            pod = self._kubelet.admit({resource: 1})
        except PodError:
            self.counts["refused"] += 1
            return resource
        serial = self._stick_behind(pod)
        assert serial in self._plugged, self._seen()
        assert serial not in [self._stick_behind(other) for other, _ in self._pods], (
            f"two hold {serial}: {self._seen()}"
        )
        self._pods.append((pod, serial))
        self.counts["admitted"] += 1
        return pod.name, pod.container.ids, serial

    def _delete(self):
        if not self._pods:
            return None
        pod, _ = self._pods.pop(self._random.randrange(len(self._pods)))
        self._kubelet.delete(pod)
        return pod.name

    def _edit(self):
        resource, rule = self._random.choice(RESOURCES), self._random.choice(RULES)
        if self._rules[resource] != rule:
            reloads = self._daemon.log.count("reloaded")
            self._rules[resource] = rule
            self._write_config()
            eventually(lambda: self._daemon.log.count("reloaded") > reloads)
        return resource, rule

    def _crash(self):
        self._daemon.stop(signal.SIGKILL)
        eventually(lambda: not any(self._kubelet.allocatable.values()))
        self._start()

    def _start(self):
        places = ["--plugin-dir", self._kubelet.plugin_dir, "--kubelet-root", self._kubelet.plugin_dir.parent]
        self._daemon = self._serve(None, *places, "--host-root", self._host.root)
        for resource in RESOURCES:
            self._kubelet.wait_for(resource)

    def _write_config(self):
        lines = [f"  {resource}: {{{rule}}}" for resource, rule in self._rules.items()]
        (self._folder / "new.yaml").write_text("\n".join(["resources:", *lines]))
        (self._folder / "new.yaml").rename(self._folder / "config.yaml")

    def _stick_behind(self, pod):
        """What its container would get if it started now."""
        ((path, _, _),) = pod.container.nodes
        with contextlib.suppress(OSError):
            path = os.readlink(path) if path.startswith(f"{self._folder}/") else path
            file = os.path.basename(os.path.realpath(f"{self._host.root}{path}"))
            return next((serial for serial, (_, plugged) in self._plugged.items() if plugged == file), None)
        return None

    def _links_lead_to_their_own_sticks(self):
        linked = [
            (pod, serial) for pod, serial in self._pods if pod.container.nodes[0][0].startswith(f"{self._folder}/")
        ]
        return all(self._stick_behind(pod) in (serial, None) for pod, serial in linked)

    def _has_caught_up(self):
        for resource in self._report():
            by_id = "by-id" in self._rules[resource["name"]]
            expected = [
                f"/dev/by-id/{serial}" if by_id else f"/dev/{file}" for serial, (_, file) in self._plugged.items()
            ]
            present = [device for device in resource["devices"] if not device["reason"].startswith("it is unplugged")]
            if sorted(path for device in present for path in device["paths"]) != sorted(expected):
                return False
        return True

    def _report(self):
        for path in self._folder.glob("run/status/*.sock"):
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(path))
                return json.load(connection.makefile())["resources"]
        raise AssertionError("no daemon answers")

    def _seen(self):
        pods = [(pod.name, pod.container.ids, serial) for pod, serial in self._pods]
        return "\n".join(map(str, [*self._history[-40:], pods, self._rules, *self._report(), self._daemon.log[-6000:]]))
