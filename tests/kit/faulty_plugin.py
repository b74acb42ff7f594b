"""A sound device plugin on grpcio, or one with just the fault that its argument names: python -m ... [FAULT]"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

from hardpoint.wire.generated import deviceplugin_pb2 as pb
from tests.kit.grpcio_plugin import GrpcioPlugin, device, lowest, refuse

FAULT = sys.argv[1] if len(sys.argv) > 1 else ""
FOLDER = Path(os.environ.get("HARDPOINT_PLUGIN_DIR", "/var/lib/kubelet/device-plugins"))
KUBELET = FOLDER / "kubelet.sock"
IDS = [f"d{n}" for n in range(10)]
DEVICES = {
    "list-size": ["x" * 60 + str(n) for n in range(70_000)],
    "ids-unique": [*IDS, "d0"],
    "ids-short": [*IDS, "x" * 64],
    "health-values": [*IDS, device("odd", health="healthy")],
    "numa-nodes": [device(id, -1) for id in IDS],
    "ids-stable": [uuid.uuid4().hex for _ in IDS],
}.get(FAULT, IDS)
REGISTRATION = {
    "registration-valid": {"version": "v1"},
    "options-agree": {"options": {}},
}.get(FAULT, {})
busy, seen, abandoned = threading.Lock(), set(), []


class Plugin(GrpcioPlugin):
    opened = False

    def __init__(self):
        prefer = {"preferred-answers": refuse, "preferred-valid": lambda available, must, size: available}.get(
            FAULT, lowest
        )
        super().__init__(FOLDER, "check.example/thing", DEVICES, prefer, self.answer, self.prepare)

    def handlers(self):
        return {
            name: handler
            for name, handler in super().handlers().items()
            if (FAULT, name) != ("options", "GetDevicePluginOptions")
        }

    def list_and_watch(self, request, context):
        self.opened = True
        if FAULT in ("list-sent", "garbage"):
            self.streams += 1
            yield from [b"\xff\xff\xff"] * (FAULT == "garbage")
            threading.Event().wait()
        for message in super().list_and_watch(request, context):
            yield message
            yield from [message] * {"lists-on-change": 1, "list-flood": 10**6}.get(FAULT, 0)
            if FAULT == "stream-open":
                self.streams += 1  # It does not notice.
                return

    def on_allocate(self, request):
        if FAULT == "allocate-containers":
            request = pb.AllocateRequest(container_requests=request.container_requests[:1])
        return super().on_allocate(request)

    def answer(self, ids):
        unknown = set(ids) - {listed.ID for listed in self.devices}
        if unknown and FAULT == "stays-up":
            print("panic: index out of range", flush=True)
            os._exit(2)
        if FAULT == "answers-promptly":
            threading.Event().wait()
        if FAULT == "allocate-concurrent":
            if not busy.acquire(blocking=False):
                refuse()
            time.sleep(0.2)
            busy.release()
        refusals = {"allocate-one": True, "allocate-many": len(ids) > 1, "allocate-repeated": seen.intersection(ids)}
        if refusals.get(FAULT) or (unknown and FAULT != "allocate-unknown"):
            refuse()
        seen.update(ids)
        path = "dev/null" if FAULT == "answers-valid" else "/dev/null"
        return {"devices": [{"host_path": path, "container_path": path, "permissions": "rw"}]}

    def prepare(self, ids):
        if FAULT == "pre-start" and sum(call[0] == "PreStart" for call in self.calls) > 1:
            refuse()


def kubelet_answers():
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(KUBELET)) == 0


def stay_forever_if(*faults):
    if FAULT in faults:
        threading.Event().wait()


def come_up():
    while not kubelet_answers():
        stay_forever_if("late-kubelet")
        time.sleep(0.01)
    plugin = Plugin()
    if FAULT == "serves-first":
        plugin.path = FOLDER / f"{uuid.uuid4().hex}.sock"
        threading.Timer(0.5, plugin.serve, [plugin.path.name]).start()
    else:
        plugin.serve("fixed.sock" if FAULT == "fresh-socket" else None)
    if error := plugin.register(**({"endpoint": str(plugin.path)} if FAULT == "endpoint-name" else REGISTRATION)):
        print("cannot register:", error.details(), flush=True)
        time.sleep(0.2)
        plugin.opened = True
    return plugin


def misbehave_at_start():
    stay_forever_if("registers")
    if FAULT == "crash":
        sys.exit("cannot open the device")
    if FAULT == "stale-socket" and list(FOLDER.glob("g*.sock")):
        sys.exit("bind: address already in use")
    if FAULT == "pid-file":
        os.mkdir(FOLDER / "running")
    if FAULT == "late-resource":
        late = GrpcioPlugin(FOLDER, "check.example/late", ["a"], allocate=refuse)
        threading.Timer(1.3, lambda: late.serve().register()).start()
    if FAULT == "spares-others":
        (FOLDER / "another-plugin.sock").unlink(missing_ok=True)
    if FAULT == "no-state-in-folder":
        (FOLDER / "state.json").touch()
    if FAULT == "output-flood":
        subprocess.Popen(["yes", "\x1b[31m" + "noise" * 200], start_new_session=True)


def main():
    misbehave_at_start()

    def leave(*_):
        if FAULT != "removes-socket":
            plugin.path.unlink(missing_ok=True)
        os._exit(0)

    signal.signal(signal.SIGTERM, {"sigterm": signal.SIG_IGN, "no-handler": signal.SIG_DFL}.get(FAULT, leave))
    while True:
        plugin = come_up()
        stay_forever_if("list-size")
        while plugin.path.exists() and (not plugin.opened or plugin.streams or FAULT == "lost-stream"):
            time.sleep(0.01)
        if not kubelet_answers() or not plugin.path.exists():
            stay_forever_if("kubelet-restart", "pid-file")
            time.sleep(1.5 * (FAULT == "kubelet-restart-fast"))
        if FAULT == "exits":
            leave()
        if FAULT == "one-stream":
            abandoned.append(plugin)
        else:
            plugin.stop()


if __name__ == "__main__":
    main()
