"""The figures of every program at one size.

Each program has its own copy of the devices, and only one runs at a time. Starts take turns, since a
machine's speed drifts. A figure that a program does not reach becomes a note, and the others go on.
"""

import contextlib
import random
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import grpc

from bench.contenders import Peer, Program
from bench.process import NotReachedError
from bench.run import Run, healthy_ids
from bench.sizes import Size
from hardpoint.wire.generated import deviceplugin_pb2 as pb

IDLE_SECONDS = 11
_SLOWEST_POLL = 5.0
_WARM_UP_CALLS, _TIMED_CALLS = 200, 2000

Figures = dict[str, list[float] | str]
"""By figure: its samples, or why there are none."""


@dataclass(frozen=True)
class Plan:
    figures: Collection[str]
    samples: int | None
    """In place of the usual number of starts, restarts and plugs."""
    timeout: float


class _Subject:
    """One program with its devices. `take` starts it afresh for one of the methods that add samples."""

    def __init__(self, program: Program, size: Size, folder: Path, plan: Plan) -> None:
        self._devices = size.make(folder)
        command = program.command(self._devices.resources, folder, self._devices.host_root)
        self._run = Run(command, self._devices.resources, folder, plan.timeout)
        self._polls = isinstance(program, Peer)
        self._samples = plan.samples
        self.figures: Figures = {}

    def take(self, sample: Callable[["_Subject"], None], figures: Sequence[str]) -> None:
        if isinstance(self.figures.get(figures[0]), str):  # An earlier turn failed.
            return
        with self._run.started():
            try:
                self._listed_at = self._run.all_listed()
                sample(self)
            except (NotReachedError, grpc.RpcError) as error:
                self.figures |= dict.fromkeys(figures, self._run.explain(error))

    def _add(self, figure: str, *values: float) -> None:
        samples = self.figures.setdefault(figure, [])
        assert isinstance(samples, list)
        samples += values

    def start(self) -> None:
        self._add("start", (self._listed_at - self._run.process.started_at) * 1000)

    def allocate(self) -> None:
        client = self._run.kubelet.clients[self._run.names[0]]
        call = client.channel.unary_unary("/v1beta1.DevicePlugin/Allocate")
        ids = random.choices(list(client.health), k=_WARM_UP_CALLS + _TIMED_CALLS)
        requests = [pb.AllocateRequest(container_requests=[{"devices_ids": [id]}]).SerializeToString() for id in ids]
        call(requests[0], timeout=self._run.timeout)
        samples = []
        for request in requests:
            began = time.perf_counter()
            call(request)  # A deadline would cost the program a timer for each call.
            samples.append((time.perf_counter() - began) * 1000)
        self._add("allocate", *samples[_WARM_UP_CALLS:])
        self._add("rss", self._run.process.memory("VmRSS"))

    def idle(self) -> None:
        """Hardpoint watches the folders above its own, so any entry made there wakes it. Set TMPDIR to a quiet one."""
        time.sleep(1)
        before = self._cpu_when_quiet()
        self._add("wake-ups", self._run.process.wake_ups_during(IDLE_SECONDS))
        self._add("idle-cpu", self._run.process.cpu() - before)

    def restart(self) -> None:
        kubelet = self._run.kubelet
        for _ in range(self._samples or (3 if self._polls else 9)):
            self._cpu_when_quiet()
            kubelet.stop()
            time.sleep(random.uniform(0.2, 0.4))
            kubelet.start()
            self._add("restart", (self._run.all_listed() - kubelet.started_at) * 1000)

    def hot_plug(self) -> None:
        client = self._run.kubelet.clients[self._run.names[-1]]
        self._cpu_when_quiet()
        usual = healthy_ids(client.lists[-1])
        for number in range(self._samples or 5):
            self._change("hot-plug", lambda: self._devices.plug(number), lambda healthy: healthy > usual)
            self._change("unplug", self._devices.unplug, lambda healthy: healthy == usual)

    def _change(self, figure: str, change: Callable[[], float], wanted: Callable[[int], bool]) -> None:
        client = self._run.kubelet.clients[self._run.names[-1]]
        if self._polls:
            time.sleep(random.uniform(0, _SLOWEST_POLL))  # So that the change meets any phase of the poll.
        cpu, before = self._run.process.cpu(), time.perf_counter()
        began = change()
        self._add(figure, (self._run.listed(client, wanted, before, f"list for the {figure}") - began) * 1000)
        self._add(f"{figure}-cpu", self._cpu_when_quiet() - cpu)

    def _cpu_when_quiet(self) -> float:
        if self._polls:  # It is never quiet for long.
            return self._run.process.cpu()
        return self._run.process.cpu_when_quiet(self._run.timeout)


# By the name that picks it: what takes the samples, and the figures that they give.
_AFTER_THE_STARTS = {
    "allocate": (_Subject.allocate, ["allocate", "rss"]),
    "idle": (_Subject.idle, ["wake-ups", "idle-cpu"]),
    "restart": (_Subject.restart, ["restart"]),
    "hot-plug": (_Subject.hot_plug, ["hot-plug", "hot-plug-cpu", "unplug", "unplug-cpu"]),
}
FIGURES = ["start", *_AFTER_THE_STARTS]


def measure(programs: Sequence[Program], size: Size, plan: Plan) -> dict[str, Figures]:
    """The figures by the name of each program that can serve this size."""
    with contextlib.ExitStack() as stack:
        subjects = {}
        for program in programs:
            if size.plain_paths or not isinstance(program, Peer):
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hp")))
                subjects[program.name] = _Subject(program, size, folder, plan)
        if "start" in plan.figures:
            print(f"{size.title}: start", file=sys.stderr)
            turns = list(subjects.values())
            for _ in range(plan.samples or 7):
                for subject in turns:
                    subject.take(_Subject.start, ["start"])
                turns.reverse()
        for picked, (sample, figures) in _AFTER_THE_STARTS.items():
            if picked in plan.figures:
                for name, subject in subjects.items():
                    print(f"{size.title}: {picked}, {name}", file=sys.stderr)
                    subject.take(sample, figures)
        return {name: subject.figures for name, subject in subjects.items()}
