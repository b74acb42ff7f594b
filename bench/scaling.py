"""python -m bench.scaling: what ten times the size costs in `scan` and in the embedded kubelet."""

import logging
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import hardpoint as hp
from hardpoint.sources import Fake
from hardpoint.testing import Kubelet
from tests.kit.command import HARDPOINT
from tests.kit.host import Host


def scan(sticks: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        host = Host(Path(folder))
        for number in range(sticks):
            host.usb(f"1-{number + 1}", serial=f"S{number}", nodes=[f"tty/ttyUSB{number}"])
        began = time.perf_counter()
        subprocess.run([*HARDPOINT, "scan", "--host-root", folder], stdout=subprocess.DEVNULL, check=True)
        return f"{(time.perf_counter() - began) * 1000:.0f} ms"


def admission(devices: int) -> str:
    samples = []
    with Kubelet(topology_policy="single-numa-node") as kubelet:
        kubelet.serve({"b.example/x": Fake([hp.Device(f"d{n}", numa_nodes=[n % 2]) for n in range(devices)])})
        for _ in range(5):
            began = time.perf_counter()
            pod = kubelet.admit({"b.example/x": devices // 2})
            samples.append(time.perf_counter() - began)
            kubelet.delete(pod)
    return f"{statistics.median(samples) * 1000:.0f} ms"


if __name__ == "__main__":
    logging.disable()
    for size in (100, 1000):
        print(f"scan of {size:,} USB sticks: {scan(size)}")
    for size in (5000, 50_000):
        print(f"a pod that takes half of {size:,} devices: {admission(size)}")
