"""One device, one holder: keeping a second pod away from hardware that is held.

The kubelet counts IDs within one resource, and cannot know that two IDs are one stick. The ledger joins what all
resources have found with who holds what, and gives each resource's `Account` its verdict. A decision is made on the
event loop and in one step, so two requests for twins cannot both pass.

Nothing is read until a resource has hardware. The kubelet is asked only while a list waits for a release.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hardpoint.host.follow import follow_file
from hardpoint.host.walk import HostError, Walk
from hardpoint.ledger.anchors import Anchor, AnchorFile
from hardpoint.ledger.hardware import Hardware, hardware_of, is_still_plugged
from hardpoint.ledger.holders import Holders
from hardpoint.ledger.holdings import Holding
from hardpoint.ledger.host_files import HostPlaces
from hardpoint.ledger.twins import Name, Twins
from hardpoint.ledger.verdicts import NO_VERDICT, Answered, Decision, Listing, Memory, Trace, Verdict
from hardpoint.log import Notes
from hardpoint.sdk.errors import Error
from hardpoint.tasks import Signal, TaskGroup, until_safety_tick
from hardpoint.threads import Lane

if TYPE_CHECKING:
    from hardpoint.ledger.account import Account

_RELEASE_POLL = 2.0
_UDEV_TOUCHES_WITHIN = 2.0
PATIENCE = 1.0  # For the node's files and the kubelet. After it, a list or a request goes by what is known.


class KubeletPlaces(NamedTuple):
    plugin_dir: str
    root: str
    state_dir: str | None


class Survey(NamedTuple):
    """One look at the hardware of what is held."""

    unplugged: list[Hardware]
    answers: dict[Holding, Answered]


class Ledger:
    """All resources of a daemon, which runs it. Without `kubelet` it knows twins, and no holders."""

    def __init__(self, places: HostPlaces, kubelet: KubeletPlaces | None = None) -> None:
        self.places = places
        self.twins = Twins()
        self.accounts: dict[str, Account] = {}
        self.listings: dict[str, Listing] = {}
        self.holders = kubelet and Holders(kubelet.plugin_dir, kubelet.root, self._resend_a_list)
        self._anchor_file = AnchorFile(kubelet.state_dir) if kubelet and kubelet.state_dir else None
        self._memory = Memory()
        self._answers: dict[Holding, Answered] = {}
        self._verdicts: Mapping[str, Verdict] = {}
        self._awaited: set[Holding] = set()
        self._is_needed = self._has_loaded = self._files_changed = self.has_strays = False
        self._signal = Signal()
        self._lane = Lane()

    async def run(self) -> None:
        await self._signal.until(lambda: self._is_needed)
        assert self.holders
        if not self._has_loaded:
            await self._load(self.holders)
        async with TaskGroup() as tasks:
            tasks.start(follow_file(self.holders.files.checkpoint, self._mark_files_changed))
            tasks.start(self._keep_anchors_saved())
            tasks.start(self._keep_asking())
            while True:
                await self._signal.until(lambda: self._files_changed)
                self._files_changed = False
                await self.refresh()

    async def wait_until_loaded(self) -> None:
        if self.holders and not self._has_loaded:
            self._is_needed = True
            self._signal.notify()
            await self._signal.until(lambda: self._has_loaded, PATIENCE)

    async def refresh(self, *, ask_kubelet: bool = False) -> None:
        if self.holders is None or not self._has_loaded:
            return
        if ask_kubelet:
            await self.holders.ask_kubelet(self._awaited, self.accounts)
        await self.holders.read_files()
        if self.has_strays or any(holding.paths and holding not in self._answers for holding in self.holders.current()):
            with contextlib.suppress(HostError):
                self.take_survey(await self._lane.run(self.surveyor(), Walk(self.places.root)))
        self.decide()

    def surveyor(self) -> Callable[[Walk], Survey]:
        """A blocking check of what is held now, so that a new device is not taken for the unplugged one before it."""
        traced = {trace.hardware for trace in self._memory.traces.values()}
        holdings = [holding for holding in self.holders.current() if holding.paths] if self.holders else []
        return lambda walk: Survey(
            [hardware for hardware in traced if not is_still_plugged(walk, hardware)],
            {holding: self._look_at_answer(walk, holding) for holding in holdings},
        )

    def take_survey(self, survey: Survey) -> None:
        self._answers |= survey.answers
        traces = self._memory.traces
        self._memory.traces = {name: trace for name, trace in traces.items() if trace.hardware not in survey.unplugged}

    def decide(self) -> None:
        holders = self.holders
        holdings = holders.current() if holders else []
        decision = Decision(
            self.twins,
            self.listings,
            holdings,
            self._answers,
            self._memory,
            holders.describe if holders else lambda _: "",
            holders.why_pods_are_unknown if holders else None,
        )
        if not (holders and holders.has_read_checkpoint):  # Keep all anchors: we cannot tell which are over.
            decision.memory.anchors = {**self._memory.anchors, **decision.memory.anchors}
        self._answers = {holding: self._answers[holding] for holding in holdings if holding in self._answers}
        self.has_strays = decision.has_strays
        owners = {*self._verdicts, *decision.verdicts}
        self._verdicts, self._memory, self._awaited = dict(decision.verdicts), decision.memory, decision.awaited
        for account in filter(None, map(self.accounts.get, owners)):
            account.take_verdict(self._verdicts.get(account.owner, NO_VERDICT))
        self._signal.notify()

    def _look_at_answer(self, walk: Walk, holding: Holding) -> Answered:
        """An answer does not say how many slots its device had, so that counts as shared."""
        if any(map(self._is_our_link, holding.paths)):
            return Answered(has_links=True)
        hardware = hardware_of(walk, holding.paths, is_shared=True)
        return Answered(hardware, has_a_missing_file=not (hardware or all(map(walk.resolve, holding.paths))))

    def _is_our_link(self, path: str) -> bool:
        return path.startswith(f"{self.places.run_dir}/links/")

    async def _load(self, holders: Holders) -> None:
        """Before any list is published, which would remove the links of IDs that it lacks."""
        await holders.read_files()
        try:
            self._memory.traces = await self._lane.run(self._follow_old_links, holders.current())
            if self._anchor_file:
                self._memory.anchors = await self._lane.run(self._anchor_file.read)
        except Error as error:
            Notes().set([f"{error}; a device that is held under an earlier ID may be offered again"])
        self._has_loaded = True
        self._mark_files_changed()

    def _follow_old_links(self, holdings: Sequence[Holding]) -> dict[Name, Trace]:
        host = Walk(self.places.root)
        traces: dict[Name, Trace] = {}
        for holding in holdings:
            links = filter(self._is_our_link, holding.paths)
            targets = filter(None, (_target_unless_replugged(link, host) for link in links))
            if hardware := hardware_of(host, targets, is_shared=True):
                traces |= {Name(holding.owner, id): Trace(hardware, is_certain=False) for id in holding.ids}
        return traces

    def _mark_files_changed(self) -> None:
        self._files_changed = True
        self._signal.notify()

    async def _keep_asking(self) -> None:
        while True:
            await self._signal.until(lambda: self._awaited)
            await self.refresh(ask_kubelet=True)
            await asyncio.sleep(_RELEASE_POLL)

    async def _keep_anchors_saved(self) -> None:
        if self._anchor_file is None:
            return
        lane, notes = Lane(), Notes()
        saved: dict[Name, Anchor] = dict(self._memory.anchors)
        while True:
            pause = until_safety_tick() if notes.current else None
            await self._signal.until(lambda: self._memory.anchors != saved, pause)
            saved.clear()
            saved.update(self._memory.anchors)
            try:
                await lane.run(self._anchor_file.write, dict(saved))
                notes.set([])
            except Error as error:
                notes.set([f"{error}; after a restart, a device that is held under an earlier ID may be offered again"])

    def _resend_a_list(self) -> bool:
        by_size = sorted(self.accounts.values(), key=lambda account: account.found.count_ids() if account.found else 0)
        return any(account.resend_list() for account in by_size)


def _target_unless_replugged(link: str, host: Walk) -> str | None:
    """None if the device file is newer than our link: it was plugged while no daemon ran, and may be another stick."""
    try:
        target = os.readlink(link)
        made_after_link_by = os.stat(host.local(target)).st_mtime - os.lstat(link).st_mtime
    except OSError:
        return None
    return target if made_after_link_by < _UDEV_TOUCHES_WITHIN else None
