"""Following the config file while the daemon runs."""

import asyncio
import os

from hardpoint.config.load import resources_in
from hardpoint.daemon.daemon import Daemon
from hardpoint.daemon.state import ConfigState
from hardpoint.documents.text import read_text
from hardpoint.host.follow import follow_file
from hardpoint.inventory.resource import Resource
from hardpoint.ledger.host_files import HostPlaces
from hardpoint.log import log
from hardpoint.sdk.errors import UsageError
from hardpoint.tasks import background

_BUILD_TIMEOUT = 30.0


class LiveConfig:
    def __init__(self, path: str, places: HostPlaces) -> None:
        self._path = path
        self._places = places
        self._text: str | None = read_text(path)
        self.resources = resources_in(self._text, path, places)
        self._state = ConfigState(path)
        self._due = asyncio.Event()
        self._forced = False

    def force(self, _: Daemon) -> None:
        self._forced = True
        self._due.set()

    async def follow(self, daemon: Daemon) -> None:
        daemon.state.config = self._state
        async with background(*([follow_file(self._path, self._due.set)] if os.path.isfile(self._path) else [])):
            while True:
                await self._due.wait()
                self._due.clear()
                if await self._load(daemon):
                    await daemon.apply(self.resources)

    async def _build(self, text: str) -> list[Resource]:
        """On a thread, since it imports and constructs users' plugins while others are being served."""
        try:
            async with asyncio.timeout(_BUILD_TIMEOUT):
                return await asyncio.to_thread(resources_in, text, self._path, self._places, self.resources)
        except TimeoutError:
            raise UsageError(f"{self._path}: a plugin's import or constructor took over {_BUILD_TIMEOUT:g} s") from None

    async def _load(self, daemon: Daemon) -> bool:
        forced, self._forced = self._forced, False
        state, before, self._text = self._state, self._text, None
        try:
            self._text = read_text(self._path, regular_only=True)
            if self._text == before and not (forced or state.error):
                return False
            resources = await self._build(self._text)
            daemon.check(resources)
            self.resources = resources
        except UsageError as error:
            if forced or (str(error), self._text) != (state.error, before):
                log.error("%s; keeping the last good config", error)
                state.failures += 1
            state.error = str(error)
            return False
        log.info("reloaded %s", self._path)
        state.error = None
        state.reloads += 1
        return True
