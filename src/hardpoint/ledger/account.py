"""One resource's dealings with the ledger.

Its inventory enters each list here before offering it, so a twin of held hardware is withheld from its first moment.
Each request is admitted here, since the kubelet may choose from a list that is out of date.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hardpoint.host.walk import HostError, Walk
from hardpoint.ledger.hardware import NO_HARDWARE, Hardware, Key, hardware_of
from hardpoint.ledger.holdings import Holding
from hardpoint.ledger.ledger import PATIENCE, Ledger, Survey
from hardpoint.ledger.twins import Name
from hardpoint.ledger.verdicts import NO_VERDICT, Listing, Verdict
from hardpoint.log import Notes
from hardpoint.model.changes import Change
from hardpoint.model.device_list import DeviceList
from hardpoint.sdk.device import Device
from hardpoint.sdk.errors import DeviceError
from hardpoint.threads import Lane


class Terms(NamedTuple):
    """How a resource takes part."""

    is_exclusive: bool
    host_root: str | None
    """Where its device files are. None if only what its devices declare is hardware."""
    lingers: bool

    @property
    def files_are_hardware(self) -> bool:
        return self.host_root is not None


class Account:
    """One resource in the ledger. `changed` asks its inventory to publish again."""

    def __init__(self, ledger: Ledger, resource: str, driver: str | None = None) -> None:
        self.resource = resource
        self.owner = driver or resource
        self.found: DeviceList | None = None
        self.verdict = NO_VERDICT
        self.resend_list: Callable[[], bool] = lambda: False
        """Set by a front that has a list to send."""
        self._ledger = ledger
        self._is_dra = driver is not None
        self._terms = Terms(is_exclusive=False, host_root=None, lingers=False)
        self._changed: Callable[[], None] = lambda: None
        self._ids_with_hardware: set[str] = set()
        self._ids_that_can_move_unseen: set[str] = set()
        """Those with a link whose target their `Device` does not show."""
        self._has_declared_hardware = False
        self._lane = Lane()

    @contextlib.contextmanager
    def opened(self, terms: Terms, changed: Callable[[], None]) -> Iterator[None]:
        """After the block, what its holders have still keeps twins away."""
        ledger = self._ledger
        self._terms, self._changed = terms, changed
        ledger.accounts[self.owner], ledger.listings[self.owner] = self, self._listing()
        try:
            yield
        finally:
            del ledger.accounts[self.owner], ledger.listings[self.owner]
            for id in self._ids_with_hardware:
                ledger.twins.put(Name(self.owner, id), NO_HARDWARE)
            self.found, self.verdict, self._ids_with_hardware = None, NO_VERDICT, set()
            if self._has_hardware:
                ledger.decide()

    async def take(self, found: DeviceList, changes: Sequence[Change], since: DeviceList, terms: Terms) -> None:
        """Enter a new list, which has these changes since an earlier one. `verdict` is then for the new list."""
        ledger = self._ledger
        self._has_declared_hardware |= any(change.after.hardware for change in changes if change.after)
        ids = self._outdated_ids(found, changes if since is self.found else None, terms)
        present = [found.entries[id] for id in ids if id in found.entries and id not in found.gone]
        hardware: dict[str, Hardware] = {}
        if terms.is_exclusive and (terms.files_are_hardware or self._has_declared_hardware) and not found.numbering:
            await ledger.wait_until_loaded()
            if ids:
                hardware, survey = await self._look(present, terms)
                ledger.take_survey(survey)
        had_hardware, self._terms, self.found = self._has_hardware, terms, found
        ledger.listings[self.owner] = self._listing()
        for id in (ids & self._ids_with_hardware) | hardware.keys():
            ledger.twins.put(Name(self.owner, id), hardware.get(id, NO_HARDWARE))
        self._ids_with_hardware -= ids
        self._ids_with_hardware |= hardware.keys()
        self._ids_that_can_move_unseen -= ids
        self._ids_that_can_move_unseen |= {id for id in hardware if _hides_a_target(found.entries[id], hardware[id])}
        if had_hardware or self._has_hardware:
            changed, self._changed = self._changed, lambda: None  # The caller is about to publish.
            try:
                ledger.decide()
            finally:
                self._changed = changed

    def take_verdict(self, verdict: Verdict) -> None:
        if verdict != self.verdict:
            self.verdict = verdict
            self._changed()

    def twins_of(self, id: str) -> list[tuple[str, str]]:
        """The resources and IDs of the listed devices that are withheld while this one is held."""
        ledger = self._ledger
        own = Name(self.owner, self._found_id(id))
        twins = []
        for name in ledger.twins.of(ledger.twins.hardware.get(own, NO_HARDWARE)):
            account = ledger.accounts[name.owner]
            if name != own and name.id not in account.verdict.merged:
                twins.append((account.resource, account.verdict.renamed.get(name.id, name.id)))
        return twins

    def without_twins(self, available: Sequence[str], must_include: Sequence[str], size: int) -> Sequence[str]:
        """The IDs whose holding would withhold nothing, if there are enough of them. Otherwise all."""
        if not self._ids_with_hardware:
            return available
        has_twins = functools.cache(lambda found_id: bool(self.twins_of(found_id)))
        alone = [id for id in available if id in must_include or not has_twins(self._found_id(id))]
        return alone if len({*alone, *must_include}) >= size else available

    def guards(self, key: Key, other: "Account") -> bool:
        """Whether this device file cannot have a holder in both resources."""
        twins = self._ledger.twins
        ours = (name for name in twins.carriers_of(key) if name.owner == self.owner)
        return any(twin.owner == other.owner for name in ours for twin in twins.of(twins.hardware[name]))

    @contextlib.asynccontextmanager
    async def admission(self, ids: Sequence[str], claim: str | None = None) -> AsyncIterator[None]:
        """Raises DeviceError if a twin is held. Otherwise the IDs count as held, unless the block raises."""
        ledger = self._ledger
        if ledger.holders is None or not self._has_hardware:
            yield
            return
        holding = Holding(claim or "", self.owner, tuple(ids), is_claim=claim is not None)
        if not ledger.has_strays and all(map(self._is_listed_without_twins, ids)):
            with ledger.holders.answering(holding):  # No list changes, unless a twin appears.
                yield
            return
        # The kubelet knows of a release first. Learning of it now must not take away the ID that it is passing on.
        passed_on = tuple(id for id in ids if id in self.verdict.renamed.values() and not self._is_doubled(id))
        try:
            with ledger.holders.answering(replace(holding, ids=passed_on)):
                await self._check(ids)
                with ledger.holders.answering(holding):
                    ledger.decide()
                    yield
        except BaseException:
            ledger.decide()
            raise

    async def _check(self, ids: Sequence[str]) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                await self._ledger.refresh()  # Another instance may have answered since.
                # Passing a double hold on would keep it up for good, so find out whether ours has ended.
                if self._refusal(ids) or any(map(self._is_doubled, ids)):
                    await self._ledger.refresh(ask_kubelet=True)
        if refusal := self._refusal(ids):
            raise DeviceError(refusal)

    @property
    def _has_hardware(self) -> bool:
        return self._terms.is_exclusive and (self._terms.files_are_hardware or self._has_declared_hardware)

    def _outdated_ids(self, found: DeviceList, changes: Sequence[Change] | None, terms: Terms) -> set[str]:
        """There are no `changes` to go by if a reload kept our last list from being published."""
        if not (terms.files_are_hardware or self._has_declared_hardware):
            return set(self._ids_with_hardware)
        if terms != self._terms or self.found is None:
            return {*found.entries, *self._ids_with_hardware}
        ids = found.differing_ids(self.found) if changes is None else [change.id for change in changes]
        return set(ids or self._ids_that_can_move_unseen)

    def _listing(self) -> Listing:
        lingers = self._terms.lingers and self._terms.files_are_hardware
        return Listing(self.resource, self.found, self._has_hardware, not self._is_dra, lingers)

    def _refusal(self, ids: Sequence[str]) -> str | None:
        for id in ids:
            device = self.found.find(id) if self.found else None
            if id in self.verdict.renamed.values():
                why = self.verdict.unconfirmed.get(self._found_id(id))
            else:
                why = self.verdict.why_refused(device.id) if device else "no longer listed"
            if why:
                return f"device {id!r} of {self.resource} is {why}"
        return None

    def _is_doubled(self, id: str) -> bool:
        found_id = self._found_id(id)
        return found_id in self.verdict.doubled or found_id in self.verdict.unconfirmed

    def _is_listed_without_twins(self, id: str) -> bool:
        return self._refusal([id]) is None and not self.twins_of(id)

    def _found_id(self, id: str) -> str:
        """The ID that the source gave to the device with this slot."""
        for own, stray in self.verdict.renamed.items():
            if stray == id:
                return own
        device = self.found.find(id) if self.found else None
        return device.id if device else id

    async def _look(self, devices: Sequence[Device], terms: Terms) -> tuple[dict[str, Hardware], Survey]:
        """It tries until the host can be read: a device with unknown hardware could get two holders."""
        notes = Notes()

        def look(survey: Callable[[Walk], Survey]) -> tuple[dict[str, Hardware], Survey]:
            walk, found = Walk(terms.host_root or "/"), {}
            for device in devices:
                paths = [node.host_path for node in device.edits.nodes] if terms.files_are_hardware else []
                if hardware := hardware_of(walk, paths, device.hardware, is_shared=device.slots > 1):
                    found[device.id] = hardware
            return found, survey(Walk(self._ledger.places.root))

        while True:
            try:
                result = await self._lane.run(look, self._ledger.surveyor())
            except HostError as error:
                notes.set([f"{error}; trying again"])
                await asyncio.sleep(PATIENCE)
            else:
                notes.set([])
                return result


def _hides_a_target(device: Device, hardware: Hardware) -> bool:
    shown = {device.attributes.get("target"), *(node.host_path for node in device.edits.nodes)}
    return any(file.path not in shown for file in hardware.files)
