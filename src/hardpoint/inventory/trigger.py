"""From any number of change reports, on any thread, to few scans."""

import asyncio
import contextlib
import threading

from hardpoint.tasks import Signal

QUIET = 0.001
QUIET_IN_A_STORM = 0.03
LONGEST_DELAY = 0.5
# More than this many reports at once, or this many a second, are a storm.
_CALM_BURST = 10
_CALM_RATE = 40


class Trigger:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._signal = Signal()
        self._pending = False
        self._crossing = False
        self._last = self._loop.time()
        self._credit: float = _CALM_BURST

    def changed(self) -> None:
        if threading.get_ident() == self._thread:
            self._note()
        elif not self._crossing:
            self._crossing = True
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._note)

    def _note(self) -> None:
        now = self._loop.time()
        self._credit = max(min(self._credit + (now - self._last) * _CALM_RATE, _CALM_BURST) - 1, 0)
        self._last = now
        self._crossing = False
        self._pending = True
        self._signal.notify()

    async def wait(self, timeout: float) -> None:
        """Return when a burst of changes is over, or after the timeout if none comes."""
        if await self._signal.until(lambda: self._pending, timeout):
            latest = self._loop.time() + LONGEST_DELAY
            while True:
                await asyncio.sleep(0)  # Reports that are already on their way.
                quiet = QUIET if self._credit else QUIET_IN_A_STORM
                remaining = min(self._last + quiet, latest) - self._loop.time()
                if remaining <= 0:
                    break
                await asyncio.sleep(remaining)
        self._pending = False
