"""A daemon as a whole process."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from msgspec import Struct

from hardpoint.daemon.daemon import Daemon
from hardpoint.daemon.process import STOP_SIGNALS, run_until_signalled
from hardpoint.daemon.settings import Settings
from hardpoint.daemon.status import status_socket
from hardpoint.inventory.resource import Resource
from hardpoint.tasks import forever

Job = Callable[[Daemon], Coroutine[Any, Any, None]]


class Program(Struct, frozen=True):
    settings: Settings
    resources: Sequence[Resource]
    job: Job | None = None
    """Runs beside the resources. If it fails, the program does."""
    stop_signals: Sequence[signal.Signals] = STOP_SIGNALS
    on_hangup: Callable[[Daemon], None] | None = None

    def run(self) -> None:
        run_until_signalled(self.serve(with_status=True), self.stop_signals)

    async def serve(self, *, with_status: bool = False) -> None:
        async with Daemon(self.settings) as daemon, contextlib.AsyncExitStack() as stack:
            if with_status and self.settings.places.run_dir:
                await stack.enter_async_context(status_socket(daemon.state, self.settings.places.run_dir))
            if self.on_hangup:
                asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self.on_hangup, daemon)
            daemon.check(self.resources)
            for resource in self.resources:
                daemon.add(resource)
            if self.job:
                await self.job(daemon)
            await forever()
