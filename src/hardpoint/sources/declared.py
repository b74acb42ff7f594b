"""What `counter` and `fake` share: their devices are declared, in code or in a file, and not found on the host."""

import os
from collections.abc import Callable

from hardpoint.host.follow import follow_file
from hardpoint.sdk.edits import StrPath
from hardpoint.sources.base import WholeSource
from hardpoint.tasks import TaskGroup


class DeclaredSource(WholeSource):
    """What is no longer declared was not unplugged, so it is dropped at once."""

    linger = 0

    def __init__(self, file: StrPath | None) -> None:
        super().__init__("/")
        self._file = os.fspath(file) if file else None

    def _reads_at_every_scan(self) -> bool:
        return self._file is not None or super()._reads_at_every_scan()

    async def watch(self, changed: Callable[[], None]) -> None:
        async with TaskGroup() as tasks:
            if self._file:
                tasks.start(follow_file(os.path.abspath(self._file), self._read_again))
            await super().watch(changed)
