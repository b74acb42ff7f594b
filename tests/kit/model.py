"""Random faults against a daemon. After each, the kubelet's lists must come to equal what is really there."""

import contextlib
import json
import os
import random
import shutil
import signal
from collections import Counter
from pathlib import Path

import grpc

from tests.kit.waiting import eventually

NODES, HOOKED, OPTIONAL = "model.example/nodes", "model.example/hooked", "model.example/optional"
PLUGIN = """
import asyncio, pathlib
import hardpoint as hp

class Hooked(hp.Plugin):
    linger = 0

    def __init__(self, generation):
        self.generation, self.failures, self.changed = generation, 0, None

    async def watch(self, changed):
        self.changed = changed
        await asyncio.Event().wait()

    def discover(self):
        if self.failures:
            self.failures -= 1
            raise OSError("the bus is busy")
        return [hp.Device(id) for id in ("good", "bad", f"generation-{self.generation}")]

    async def on_allocate(self, request):
        if "bad" in request.ids:
            self.failures = 1
            self.changed()
            raise RuntimeError("out of order")
        return hp.Edits(env={"TASKS": str(len(asyncio.all_tasks()))})
"""


class Model:
    def __init__(self, kubelet, serve, folder):
        self.kubelet, self._serve, self.folder = kubelet, serve, folder
        self.random = random.Random(1)
        self.plugged, self.slots, self.generation, self.optional = set(), 1, 0, False
        self.counts = Counter()
        (folder / "hooked.py").write_text(PLUGIN)
        self._write_config()
        self.daemon = serve(None)
        self.converge()

    def truth(self):
        suffixes = ["", *(f"::{slot}" for slot in range(1, self.slots))]
        lists = {
            NODES: {f"n-{number}{suffix}" for number in self.plugged for suffix in suffixes},
            HOOKED: {"good", "bad", f"generation-{self.generation}"},
        }
        return lists | ({OPTIONAL: {"Dev-0"}} if self.optional else {})

    def seen(self):
        clients = dict(self.kubelet.clients)
        live = {name: client.health for name, client in clients.items() if client.lists and client.path.exists()}
        return {name: {id for id, health in listed.items() if health == "Healthy"} for name, listed in live.items()}

    def converge(self):
        eventually(
            lambda: self.seen() == self.truth(), 15, seen=lambda: (self.seen(), self.truth(), self.daemon.log[-3000:])
        )

    def step(self, *, kills=True):
        weights = {
            self.plug: 25,
            self.unplug: 20,
            self.restart_kubelet: 10,
            self.lose_stream: 8,
            self.delete_socket: 8,
            self.reload: 10,
            self.break_config: 3,
            self.fail_hooks: 6,
            self.delete_device_folder: 3,
            self.delete_plugin_folder: 3,
            self.kill: 2 * kills,
        }
        # Up to three at once, so that they also meet each other half-way.
        for action in self.random.choices(list(weights), list(weights.values()), k=self.random.choice([1, 1, 2, 3])):
            self.counts[action.__name__] += 1
            action()
        self.converge()

    def plug(self):
        number = self.random.randrange(8)
        (self.folder / "dev/sub").mkdir(parents=True, exist_ok=True)
        if number not in self.plugged:
            (self.folder / f"dev/sub/x{number}").symlink_to("/dev/null")
            self.plugged.add(number)

    def unplug(self):
        if self.plugged:
            number = self.random.choice(sorted(self.plugged))
            (self.folder / f"dev/sub/x{number}").unlink()
            self.plugged.remove(number)

    def delete_device_folder(self):
        shutil.rmtree(self.folder / "dev", ignore_errors=True)
        self.plugged.clear()

    def restart_kubelet(self):
        self.kubelet.restart()

    def delete_plugin_folder(self):
        self.kubelet.stop()
        shutil.rmtree(self.kubelet.folder, ignore_errors=True)
        self.kubelet.start()

    def _some_client(self):
        return self.kubelet.clients.get(self.random.choice([NODES, HOOKED]))

    def lose_stream(self):
        if (client := self._some_client()) and client.lists:
            client.stream.cancel()
            eventually(lambda: client.ended)

    def delete_socket(self):
        if client := self._some_client():
            client.path.unlink(missing_ok=True)

    def fail_hooks(self):
        with contextlib.suppress(grpc.RpcError, KeyError, ValueError):
            self.kubelet.clients[HOOKED].allocate("bad")

    def reload(self):
        self.slots, self.optional = self.random.randint(1, 3), self.random.random() < 0.5
        self.generation += self.random.random() < 0.5
        self._write_config()

    def break_config(self):
        self.generation += 1  # It shows in the list, so we know which good config was the last to be read.
        self._write_config()
        self.converge()
        (self.folder / "config.yaml").write_text("resources: [")

    def kill(self):
        self.daemon.stop(signal.SIGKILL)
        self._write_config()
        self.daemon = self._serve(None)
        self.daemon.logs("serves")

    def _write_config(self):
        resources = {
            NODES: {"paths": f"{self.folder}/dev/sub/x{{n}}", "slots": self.slots},
            HOOKED: {"python": "hooked:Hooked", "options": {"generation": self.generation}},
        } | ({OPTIONAL: {"fake": 1}} if self.optional else {})
        (self.folder / "new.yaml").write_text(json.dumps({"resources": resources}))
        (self.folder / "new.yaml").rename(self.folder / "config.yaml")

    def usage(self):
        """What the daemon holds, in one fixed state of the world."""
        self.delete_device_folder()
        self.optional = False
        self._write_config()
        self.restart_kubelet()
        self.converge()
        process = Path(f"/proc/{self.daemon.pid}")

        def read():
            with contextlib.suppress(FileNotFoundError):
                return {
                    "descriptors": len(os.listdir(process / "fd")),
                    "watches": sum(info.read_text().count("inotify wd") for info in (process / "fdinfo").iterdir()),
                    "threads": len(os.listdir(process / "task")),
                    "tasks": int(self.kubelet.plugin(HOOKED).allocate("good").envs["TASKS"]),
                    "sockets": len(list(self.kubelet.folder.glob("*.sock"))),
                }

        return eventually(lambda: (first := read()) and all(read() == first for _ in range(20)) and first)

    def rss_mib(self):
        return int(Path(f"/proc/{self.daemon.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024
