"""Noticing that two resources offer one device node, which the kubelet would then hand out twice."""

import os
import stat
from collections.abc import Iterable, Iterator

from hardpoint.host.walk import Walk
from hardpoint.log import Notes
from hardpoint.model.device_list import Stock

_FOR_EVERYONE = {"/dev/vfio/vfio", "/dev/infiniband/rdma_cm"}


_HOLD_NO_STATE = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}


def exclusive_nodes(stocks: Iterable[Stock], host_root: str) -> set[str]:
    walk = Walk(host_root)
    paths = {node.host_path for stock in stocks for device, _ in stock.kinds() for node in device.edits.nodes}
    return {found.path if (found := walk.resolve(path)) else path for path in paths} - _FOR_EVERYONE - _HOLD_NO_STATE


class Overlaps:
    def __init__(self, host_root: str) -> None:
        self._prefix = host_root.rstrip("/")
        self._claims: dict[str, tuple[Stock, dict[object, str]]] = {}
        self._notes = Notes()

    def review(self, stocks: Iterable[tuple[str, Stock]]) -> None:
        known = self._claims
        self._claims = {
            name: known[name] if name in known and known[name][0] is stock else (stock, dict(self._nodes(stock)))
            for name, stock in stocks
        }
        owners: dict[object, tuple[str, str]] = {}
        notes = []
        for name, (_, nodes) in self._claims.items():
            for node, path in nodes.items():
                owner, other_path = owners.setdefault(node, (name, path))
                if owner != name:
                    alias = f" (also as {path})" if path != other_path else ""
                    notes.append(f"{owner} and {name} both claim {other_path}{alias}, so two pods can get it at once")
        self._notes.set(notes)

    def _nodes(self, stock: Stock) -> Iterator[tuple[object, str]]:
        paths = [node.host_path for device, _ in stock.kinds() if device.healthy for node in device.edits.nodes]
        for path in paths:
            if path not in _FOR_EVERYONE:
                try:
                    status = os.stat(self._prefix + path)
                    yield (stat.S_IFMT(status.st_mode), status.st_rdev) if status.st_rdev else path, path
                except OSError:
                    yield path, path
