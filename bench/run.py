"""One program facing a kubelet of its own. It owns the process and the kubelet, and bounds every wait."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import grpc

from bench.contenders import Command
from bench.process import NotReachedError, Process
from hardpoint.wire.generated import deviceplugin_pb2 as pb
from tests.kit.grpcio_kubelet import GrpcioKubelet, PluginClient

_LOOK_SECONDS = 0.25


class Run:
    process: Process

    def __init__(self, command: Command, names: Iterable[str], folder: Path, timeout: float) -> None:
        self.names = list(names)
        self.timeout = timeout
        self.kubelet = GrpcioKubelet(folder / "plugins")
        self._command = command
        self._log = folder / "log"

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self.kubelet.start()
            stack.callback(self.kubelet.stop)
            self.process = Process(self._command, self._log)
            stack.callback(self.process.stop)
            yield

    def explain(self, error: NotReachedError | grpc.RpcError) -> str:
        """The text for a cell. The end of the program's log goes to stderr."""
        reason = str(error) if isinstance(error, NotReachedError) else f"a call ended in {error.code().name}"
        print(f"{reason}; the log ends with:", *self.process.last_lines(), sep="\n  ", file=sys.stderr)
        return reason

    def wait(self, condition: Callable[[], object], what: str) -> None:
        """The condition is tried at each list, and four times a second."""
        deadline = time.monotonic() + self.timeout
        with self.kubelet.changed:
            while not condition():
                self.process.check_running()
                if time.monotonic() > deadline:
                    raise NotReachedError(f"no {what} in {self.timeout:g} s")
                self.kubelet.changed.wait(_LOOK_SECONDS)

    def all_listed(self) -> float:
        """The moment at which the last resource's first list arrived."""
        clients = self.kubelet.clients
        self.wait(lambda: len(clients) == len(self.names) and all(c.lists for c in clients.values()), "first list")
        return max(client.arrivals[0] for client in clients.values())

    def listed(self, client: PluginClient, wanted: Callable[[int], bool], after: float, what: str) -> float:
        """The arrival of the first list after `after` whose number of Healthy IDs is `wanted`.

        Older lists are not counted through, since that would delay the thread that notes the arrival.
        """
        arrival = after

        def arrived() -> bool:
            nonlocal arrival
            for moment, message in zip(client.arrivals, client.lists, strict=True):
                if moment > arrival:
                    arrival = moment
                    if wanted(healthy_ids(message)):
                        return True
            return False

        self.wait(arrived, what)
        return arrival


def healthy_ids(message: pb.ListAndWatchResponse) -> int:
    return sum(device.health == "Healthy" for device in message.devices)
