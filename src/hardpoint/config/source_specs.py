"""The keys of each source."""

from typing import Annotated

import msgspec

from hardpoint.config import scalars
from hardpoint.documents.convert import KeyedError, Validator
from hardpoint.sdk.errors import UsageError
from hardpoint.sources.sgx import Kind


class Section(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    def _one_of(self, *keys: str) -> None:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            raise KeyedError(given[-1] if given else "", f"it needs exactly one of {', '.join(map(repr, keys))}")


class CounterSpec(Section, frozen=True):
    count: scalars.Count | None = None
    file: scalars.Name | None = None
    prefix: str = ""

    def __post_init__(self) -> None:
        self._one_of("count", "file")


class FakeDeviceSpec(Section, frozen=True):
    id: scalars.DeviceId
    healthy: bool = True
    numa_nodes: list[int] | int = []


def _distinct_ids(devices: list[FakeDeviceSpec | str]) -> None:
    seen = set()
    for id in (device if isinstance(device, str) else device.id for device in devices):
        if id in seen:
            raise UsageError(f"the ID {id!r} is repeated")
        seen.add(id)


FakeDevices = Annotated[list[FakeDeviceSpec | scalars.DeviceId], Validator(_distinct_ids)]


class FakeSpec(Section, frozen=True):
    count: scalars.Count | None = None
    devices: FakeDevices | None = None
    file: scalars.Name | None = None
    faults: scalars.Name | None = None

    def __post_init__(self) -> None:
        self._one_of("count", "devices", "file")


class SgxSpec(Section, frozen=True):
    kind: Kind = "epc"
    unit: scalars.Mebibytes | None = None
    size: scalars.Mebibytes | None = None
    count: scalars.Count | None = None
    aesm: bool = False

    def __post_init__(self) -> None:
        for key in ("count",) if self.kind == "epc" else ("unit", "size"):
            if getattr(self, key) is not None:
                raise KeyedError(key, f"{key!r} does not go with the kind {self.kind!r}")
