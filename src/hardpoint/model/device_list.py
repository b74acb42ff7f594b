from collections.abc import Iterable, Iterator

from hardpoint.model import slots
from hardpoint.model.series import Series
from hardpoint.sdk.device import Device


class Stock:
    """A resource's devices at one moment, found by the ID of any of their slots."""

    def __init__(self, devices: dict[str, Device] | Series) -> None:
        self.content = devices
        self._by_short_stem: dict[str, Device] | None = None

    def __len__(self) -> int:
        return len(self.content)

    def __iter__(self) -> Iterator[Device]:
        return iter(self.content if isinstance(self.content, Series) else self.content.values())

    def kinds(self) -> Iterable[tuple[Device, int]]:
        """Each device with the number of IDs that it stands for. A series counts as one."""
        if isinstance(self.content, Series):
            return [(self.content.like, len(self.content))] if self.content else []
        return [(device, device.slots) for device in self.content.values()]

    def ids_of(self, kind: Device) -> Iterable[str]:
        return self.content.ids() if isinstance(self.content, Series) else slots.slot_ids(kind.id, kind.slots)

    def count(self, *, healthy: bool | None = None) -> int:
        if isinstance(self.content, Series):
            return len(self.content) if healthy in (None, self.content.like.healthy) else 0
        return sum([device.slots for device in self.content.values() if healthy is None or device.healthy == healthy])

    def find(self, id: str) -> Device | None:
        if isinstance(self.content, Series):
            return self.content.find(id)
        return self.content.get(id) or self.find_by_later_slot(id)

    def find_by_later_slot(self, id: str) -> Device | None:
        stem, _, tail = id.rpartition(slots.SEPARATOR)
        slot = slots.parse_number(tail)
        if not slot or isinstance(self.content, Series):
            return None
        device = self.content.get(stem) or self._shortened().get(stem)
        return device if device and slot < device.slots and slots.slot_id(device.id, slot) == id else None

    def _shortened(self) -> dict[str, Device]:
        if self._by_short_stem is None:
            self._by_short_stem = {slots.short_stem(d.id): d for d in self if len(d.id) > slots.ALWAYS_FITS}
        return self._by_short_stem
