"""Following one object of the API through outages and missing permissions."""

import asyncio
import contextlib
from collections.abc import Callable

from hardpoint.cluster.client import ApiError, KubeClient, Object
from hardpoint.log import Notes, log
from hardpoint.tasks import Backoff

POLL_INTERVAL = 5.0
FIRST_RETRY, LONGEST_RETRY = 0.1, 10.0


async def follow_object(
    client: KubeClient, collection: str, name: str, update: Callable[[Object | None], None]
) -> None:
    """Report an object's state, None while it does not exist, for good. Without the right to watch, it polls."""
    backoff = Backoff(FIRST_RETRY, LONGEST_RETRY)
    notes = Notes()
    loop = asyncio.get_running_loop()
    while True:
        began, watching = loop.time(), False
        try:
            update(await client.get(f"{collection}/{name}"))
            if any("trying again" in note for note in notes.current):
                log.info("the API server answers again for %s", collection)
                notes.set([])
            watching = True
            async with contextlib.aclosing(
                client.watch(collection, {"fieldSelector": f"metadata.name={name}"})
            ) as events:
                async for kind, state in events:
                    update(None if kind == "DELETED" else state)
        except ApiError as error:
            if watching and error.status in (403, 404):
                notes.set([f"{error}; reading it every {POLL_INTERVAL:g} s instead"])
                await asyncio.sleep(POLL_INTERVAL)
                continue
            notes.set([f"{error}; trying again"])
        if loop.time() - began > LONGEST_RETRY:
            backoff.reset()
        await asyncio.sleep(backoff.next())
