from hardpoint.sdk.errors import DeviceError
from hardpoint.tasks import Signal

_PATIENCE = 30.0


class Gate:
    """Holds requests back while a resource's plugin is being replaced, so that none meets half of each."""

    def __init__(self) -> None:
        self._open = True
        self._inside = 0
        self._signal = Signal()

    async def __aenter__(self) -> None:
        if not self._open and not await self._signal.until(lambda: self._open, _PATIENCE):
            raise DeviceError("the resource's new config is still starting")
        self._inside += 1

    async def __aexit__(self, *exception: object) -> None:
        self._inside -= 1
        self._signal.notify()

    async def close(self) -> None:
        """Returns once the requests inside are answered."""
        self._open = False
        await self._signal.until(lambda: not self._inside, _PATIENCE)

    def open(self) -> None:
        self._open = True
        self._signal.notify()
