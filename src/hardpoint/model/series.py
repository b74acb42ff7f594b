from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

from hardpoint.model.slots import parse_number
from hardpoint.sdk.device import Device


@dataclass(frozen=True, slots=True)
class Series(Sequence[Device]):
    """Devices that differ only in the number that ends their ID, held without an object for each."""

    prefix: str
    length: int
    like: Device

    def __len__(self) -> int:
        return self.length

    @overload
    def __getitem__(self, index: int) -> Device: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Device]: ...
    def __getitem__(self, index: int | slice) -> Device | Sequence[Device]:
        if isinstance(index, slice):
            return [self[number] for number in range(self.length)[index]]
        device = object.__new__(Device)  # What `like` holds is checked already, and a request can have 100,000 IDs.
        for name in Device.__slots__:
            object.__setattr__(device, name, getattr(self.like, name))
        object.__setattr__(device, "id", f"{self.prefix}{range(self.length)[index]}")
        return device

    def ids(self) -> Iterator[str]:
        return map(self.prefix.__add__, map(str, range(self.length)))

    def find(self, id: str) -> Device | None:
        number = parse_number(id[len(self.prefix) :]) if id.startswith(self.prefix) else None
        return self[number] if number is not None and number < self.length else None
