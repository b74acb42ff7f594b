import functools
import os


@functools.cache
def machine_nodes(host_root: str) -> frozenset[int]:
    """This machine's NUMA nodes. A kernel without NUMA counts as node 0, as it does for the kubelet."""
    try:
        names = os.listdir(os.path.join(host_root, "sys/devices/system/node"))
    except OSError:
        names = []
    return frozenset([int(name[4:]) for name in names if name.startswith("node") and name[4:].isdigit()] or [0])
