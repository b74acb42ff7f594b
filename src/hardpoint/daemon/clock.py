import asyncio
import time

from hardpoint.log import log
from hardpoint.tasks import until_safety_tick

_NOTICEABLE = 5.0


async def report_clock_jumps() -> None:
    """No deadline depends on the wall clock, but whoever reads the log's times should know."""
    offset = time.time() - time.monotonic()
    while True:
        await asyncio.sleep(until_safety_tick())
        before, offset = offset, time.time() - time.monotonic()
        if abs(offset - before) > _NOTICEABLE:
            log.warning("the system clock jumped by %+.0f s; no device is affected", offset - before)
