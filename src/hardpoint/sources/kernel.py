"""What the sources that select among the kernel's devices share: `usb`, `udev` and `pci`.

Each works in two steps. `_describe_match` reads one matching device, on a thread, when an event names it.
`_combine_matches` makes the list from all descriptions at each scan, and so has to be quick and must not block.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from hardpoint.host.device_tables import Facts, Kind, Selection
from hardpoint.host.hardware import attributes_of
from hardpoint.host.sysfs import SysDevice
from hardpoint.host.walk import Walk
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import DeviceNode, Edits, StrPath
from hardpoint.sources.base import HostSource, NumaForAllOrNone, Scanner
from hardpoint.sources.rules import Rules

F = TypeVar("F")


class KernelSource(HostSource, Generic[F]):
    """`F` is what the subclass knows of one device between its two steps."""

    def __init__(self, host_root: StrPath, kind: Kind, rules: Rules) -> None:
        super().__init__(host_root)
        self._hardware_root = self._root
        self._table_kind = kind
        self._rules = rules

    def _describe_match(self, device: SysDevice, facts: Facts) -> F:
        raise NotImplementedError

    async def _combine_matches(self, findings: list[F], notes: list[str], *, complete: bool) -> list[Device]:
        """They are not `complete` while the read of some device hangs or fails."""
        raise NotImplementedError

    def _open_scanner(self, changed: Callable[[], None]) -> Scanner:
        return _KernelScanner(self, changed)


class _KernelScanner(Generic[F]):
    """A source's query, and the selection that answers it."""

    def __init__(self, source: KernelSource[F], changed: Callable[[], None]) -> None:
        self._source = source
        self._numa_for_all_or_none = NumaForAllOrNone()
        rules = source._rules
        self.kind, self.describe = source._table_kind, source._describe_match
        self.fact_readers, self.matches, self.distance = rules.fact_readers, rules.match, rules.distance
        self._selection: Selection[F] = Selection(source._root, self, changed)
        self.reader, self.overview = self._selection.reader, self._selection.listing

    async def collect(self, notes: list[str]) -> Sequence[Device]:
        findings = self._selection.findings()
        complete = not self.reader.notes()
        if not findings and complete:
            nearest = self._selection.nearest_miss()
            notes.append(self._source._rules.explain_miss(nearest))
        notes += self.overview.value.notes
        return self._numa_for_all_or_none(await self._source._combine_matches(findings, notes, complete=complete))

    def close(self) -> None:
        self._selection.close()


def device_of(
    id: str, hardware: SysDevice, files: Mapping[str, str | None], reason: str = "", /, **attributes: str
) -> Device:
    """`files` maps each device file to the name of the link that follows it. With a `reason`, it is Unhealthy."""
    missing = [path for path in files if not _exists(hardware.sysfs.walk, path)]
    if missing and not reason:
        reason = f"{missing[0]} does not exist; is the host's /dev mounted?"
    path = next(iter(files), None)
    first = {"path": path, "name": os.path.basename(path)} if path else {"name": hardware.name}
    return Device(
        id,
        edits=Edits(nodes=[DeviceNode(path, link=link) for path, link in files.items()]),
        healthy=not reason,
        reason=reason,
        numa_nodes=[] if hardware.numa_node is None else [hardware.numa_node],
        attributes={**first, **attributes_of(hardware), **attributes},
    )


def _exists(walk: Walk, path: str) -> bool:
    return walk.resolve(path) is not None or walk.look(path) is not None
