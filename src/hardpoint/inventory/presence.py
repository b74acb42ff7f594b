"""Which devices are listed: those found, and for a while those that vanished."""

import math
from dataclasses import replace

from hardpoint.model.series import Series
from hardpoint.sdk.device import Device

VANISHED = "it is unplugged or gone"


class Presence:
    def __init__(self) -> None:
        self.found: dict[str, Device] | Series = {}
        self._vanished: dict[str, tuple[Device, float]] = {}
        self.inherited = False
        """The devices are a former plugin's."""

    def update(self, found: dict[str, Device] | Series, now: float, linger: float) -> None:
        if linger and not self.inherited and not isinstance(found, Series) and not isinstance(self.found, Series):
            for id in self.found.keys() - found.keys():
                self._vanished[id] = replace(self.found[id], healthy=False, reason=VANISHED), now + linger
            for id in self._vanished.keys() & found.keys():
                del self._vanished[id]
        else:
            self._vanished = {}
        self.found, self.inherited = found, False

    def forget_vanished(self) -> None:
        """What a new config does not match has not been unplugged, so it is dropped at once."""
        self.inherited = True

    def listed(self, now: float) -> dict[str, Device] | Series:
        self._vanished = {id: entry for id, entry in self._vanished.items() if entry[1] > now}
        if not self._vanished or isinstance(self.found, Series):
            return self.found
        return {**self.found, **{id: device for id, (device, _) in sorted(self._vanished.items())}}

    def has_vanished(self, id: str) -> bool:
        return id in self._vanished

    @property
    def next_expiry(self) -> float:
        return min((until for _, until in self._vanished.values()), default=math.inf)
