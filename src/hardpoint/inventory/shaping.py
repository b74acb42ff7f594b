from dataclasses import replace

from hardpoint.model.overrides import Overrides
from hardpoint.model.series import Series
from hardpoint.sdk.device import Device


class Shaping:
    """Applies a shape to a list, redoing only the devices that changed since the last one."""

    def __init__(self) -> None:
        self._shape: Overrides | None = None
        self._given: dict[str, Device] | Series = {}
        self._shaped: dict[str, Device] | Series = {}

    def apply(self, shape: Overrides | None, devices: dict[str, Device] | Series) -> dict[str, Device] | Series:
        if shape is None:
            return devices
        if shape != self._shape:
            self._shape, self._given, self._shaped = shape, {}, {}
        if not isinstance(devices, Series):
            self._shaped = self._reshaped(shape, devices)
        elif shape.words() or (shape.slots or 1) > 1:
            if devices != self._given:
                self._shaped = {device.id: shape.apply(device) for device in devices}
        else:
            self._shaped = replace(devices, like=shape.apply(devices.like))
        self._given = devices
        return self._shaped

    def _reshaped(self, shape: Overrides, devices: dict[str, Device]) -> dict[str, Device]:
        given, shaped = self._given, self._shaped
        if isinstance(given, Series) or isinstance(shaped, Series):
            given = shaped = {}
        return {
            id: shaped[id] if (before := given.get(id)) is device or before == device else shape.apply(device)
            for id, device in devices.items()
        }
