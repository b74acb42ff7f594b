"""One program at one size. Every figure is a list of samples."""

import contextlib
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.contenders import DOMAIN, Size, plug
from hardpoint.wire.generated import deviceplugin_pb2 as pb
from tests.kit.grpcio_kubelet import GrpcioKubelet

IDLE_SECONDS = 11
_SLOWEST_POLL = 5.0


class Run:
    def __init__(self, command: Callable[[Size, Path], list[str]], size: Size, folder: Path) -> None:
        self.size, self.folder = size, folder
        self.names = [f"{DOMAIN}/{name}" for name in size.names]
        for index, name in enumerate(size.names):
            (folder / name).mkdir()
            for number in range(size.nodes):
                plug(folder / name / f"n{number}", index * size.nodes + number)
        self.command = command(size, folder)
        self.kubelet = GrpcioKubelet(folder / "plugins").start()

    def wait(self, condition: Callable[[], object]) -> None:
        with self.kubelet.changed:
            if not self.kubelet.changed.wait_for(condition, 60):
                raise TimeoutError(f"{self.command[0]} did not get there in a minute")

    def all_listed(self) -> float:
        clients = self.kubelet.clients
        self.wait(lambda: len(clients) == len(self.names) and all(client.lists for client in clients.values()))
        return max(client.arrivals[0] for client in clients.values())

    @contextlib.contextmanager
    def started(self) -> Iterator[float]:
        self.kubelet.restart()
        began = time.perf_counter()
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            yield (self.all_listed() - began) * 1000
        finally:
            self.process.terminate()
            self.process.wait()

    def allocations(self) -> list[float]:
        client = self.kubelet.clients[self.names[0]]
        call = client.channel.unary_unary("/v1beta1.DevicePlugin/Allocate")
        ids = random.choices(list(client.health), k=2200)
        samples = []
        for request in [
            pb.AllocateRequest(container_requests=[{"devices_ids": [id]}]).SerializeToString() for id in ids
        ]:
            began = time.perf_counter()
            call(request)
            samples.append((time.perf_counter() - began) * 1000)
        return samples[200:]

    def hot_plug(self, number: int, pause: float) -> float:
        """Each plug is a new node, after a random pause so that it meets any phase of a poll."""
        client = self.kubelet.clients[self.names[0]]
        time.sleep(random.uniform(0.1, pause))
        before, began = len(client.lists[-1].devices), time.perf_counter()
        plug(self.folder / self.size.names[0] / f"new{number}", 100_000 + number)
        self.wait(lambda: len(client.lists[-1].devices) > before)
        return (client.arrivals[-1] - began) * 1000

    def kubelet_restart(self) -> float:
        self.kubelet.stop()
        time.sleep(random.uniform(0.2, 0.4))
        self.kubelet.start()
        return (self.all_listed() - self.kubelet.started_at) * 1000

    def _sum(self, file: str, read: Callable[[str], float]) -> float:
        return sum(read(path.read_text()) for path in Path(f"/proc/{self.process.pid}/task").glob(f"*/{file}"))

    def activity(self) -> tuple[float, float]:
        """Wake-ups and milliseconds of CPU, of all threads."""
        wake_ups = self._sum("status", lambda text: _field(text, "voluntary_ctxt_switches"))
        return wake_ups, self._sum("schedstat", lambda text: int(text.split()[0]) / 1e6)

    def rss(self) -> float:
        return _field(Path(f"/proc/{self.process.pid}/status").read_text(), "VmRSS") / 1024


def _field(status: str, name: str) -> int:
    return int(status.partition(f"\n{name}:")[2].split()[0])


def measure(
    command: Callable[[Size, Path], list[str]], size: Size, *, polls: bool, idle: bool
) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory(prefix="hp") as folder:
        run = Run(command, size, Path(folder))
        figures: dict[str, list[float]] = {"start": [], "rss": []}
        for _ in range(7):
            with run.started() as milliseconds:
                figures["start"].append(milliseconds)
        with run.started():
            figures["allocate"] = run.allocations()
            figures["rss"] = [run.rss()]
            if idle:
                time.sleep(1)
                before = run.activity()
                time.sleep(IDLE_SECONDS)
                figures["wake-ups"], figures["cpu"] = (
                    [now - then] for now, then in zip(run.activity(), before, strict=True)
                )
            figures["restart"] = [run.kubelet_restart() for _ in range(3 if polls else 9)]
        with run.started():  # Afresh: after a restart the peer's old streams take changes away from the new one.
            figures["hot-plug"] = [run.hot_plug(number, _SLOWEST_POLL if polls else 0.3) for number in range(5)]
        run.kubelet.stop()
        return figures
