from dataclasses import replace

from hardpoint.model.device import Device
from hardpoint.model.series import Series
from hardpoint.model.shape import Shape


class Shaping:
    """Applies a shape to a list, redoing only the devices that changed since the last one."""

    def __init__(self) -> None:
        self._shape: Shape | None = None
        self._given: dict[str, Device] | Series = {}
        self._shaped: dict[str, Device] | Series = {}

    def apply(self, shape: Shape | None, devices: dict[str, Device] | Series) -> dict[str, Device] | Series:
        if shape is None:
            return devices
        if shape != self._shape:
            self._shape, self._given, self._shaped = shape, {}, {}
        if not isinstance(devices, Series):
            self._shaped = {id: self._reused(device) or shape.apply(device) for id, device in devices.items()}
        elif shape.words() or (shape.slots or 1) > 1:
            if devices != self._given:
                self._shaped = {device.id: shape.apply(device) for device in devices}
        else:
            self._shaped = replace(devices, like=shape.apply(devices.like))
        self._given = devices
        return self._shaped

    def _reused(self, device: Device) -> Device | None:
        if isinstance(self._given, Series) or isinstance(self._shaped, Series):
            return None
        given = self._given.get(device.id)
        return self._shaped[device.id] if given is device or given == device else None
