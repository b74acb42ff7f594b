"""Following the config file while the daemon runs.

Whatever is wrong with a new text, or with the plugins that it names, the last good config stays. The file is read and
its plugins are built on a thread, since that runs users' code while other resources are being served.
"""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from hardpoint.config.load import resources_in
from hardpoint.daemon.daemon import Daemon
from hardpoint.daemon.state import ConfigState
from hardpoint.documents.text import read_text
from hardpoint.host.follow import follow_file
from hardpoint.ledger.host_files import HostPlaces
from hardpoint.log import log
from hardpoint.sdk.errors import Error, UsageError, describe
from hardpoint.tasks import Signal, TaskGroup, supervise, until_safety_tick
from hardpoint.threads import Lane

T = TypeVar("T")
_BUILD_TIMEOUT = 30.0
_MOST_STUCK_BUILDS = 8


class LiveConfig:
    """Loads the file once, raising UsageError, and then `follow` applies each edit to a daemon."""

    def __init__(self, path: str, places: HostPlaces) -> None:
        self._text: str | None = read_text(path)
        self.resources = resources_in(self._text, path, places)
        self._path = os.path.abspath(path)  # The working folder can be removed later.
        self._can_be_followed = os.path.isfile(path)
        self._places = places
        self._state = ConfigState(path)
        self._lane = Lane(_MOST_STUCK_BUILDS)
        self._signal = Signal()
        self._due = self._forced = False

    def force(self, _: Daemon) -> None:
        self._forced = True
        self._mark_due()

    async def follow(self, daemon: Daemon) -> None:
        daemon.state.config = self._state
        async with TaskGroup() as tasks:
            if self._can_be_followed:
                tasks.start(supervise(partial(follow_file, self._path, self._mark_due)))
            while True:
                # What a broken config lacks, such as a module, can come without an edit.
                retries = self._can_be_followed and self._state.error
                await self._signal.until(lambda: self._due, until_safety_tick() if retries else None)
                await self._reload(daemon)

    def _mark_due(self) -> None:
        self._due = True
        self._signal.notify()

    async def _reload(self, daemon: Daemon) -> None:
        forced, self._forced, self._due = self._forced, False, False
        state, before, self._text = self._state, self._text, None
        try:
            self._text = await self._on_a_thread("reading it", partial(read_text, self._path, regular_only=True))
            if self._text == before and not (forced or state.error):
                return
            build = partial(resources_in, self._text, self._path, self._places, self.resources)
            resources = await self._on_a_thread("a plugin's import or constructor", build)
            await daemon.apply(resources)
        except Exception as cause:
            error = str(cause) if isinstance(cause, Error) else f"{self._path}: {describe(cause)}"
            if forced or (error, self._text) != (state.error, before):
                log.error("%s; keeping the last good config", error)
                state.failures += 1
            state.error = error
            return
        log.info("reloaded %s", state.path)
        self.resources, state.error = resources, None
        state.reloads += 1

    async def _on_a_thread(self, title: str, job: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(_BUILD_TIMEOUT):
                return await self._lane.run(job)
        except TimeoutError:
            raise UsageError(f"{self._path}: {title} took over {_BUILD_TIMEOUT:g} s") from None
