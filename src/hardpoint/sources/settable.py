from collections.abc import Callable

from hardpoint.host.follow import follow_file
from hardpoint.sdk.edits import StrPath
from hardpoint.sources.host import HostSource
from hardpoint.tasks import background


class SettableSource(HostSource):
    """A source whose devices are declared, in code or in a file. What is no longer declared is dropped at once."""

    linger = 0

    def __init__(self, file: StrPath | None) -> None:
        super().__init__("/")
        self._file = file

    def _changed(self) -> None:
        for changed in list(self._watching.values()):
            changed()

    async def watch(self, changed: Callable[[], None]) -> None:
        async with background(*([follow_file(self._file, changed)] if self._file else [])):
            await super().watch(changed)
