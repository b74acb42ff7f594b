"""From twins and holdings to what each resource must change in its list. No I/O.

**A held ID is never harmed.** It is never withheld and never merged away, and a double hold is only reported.

A *stray* is a held ID under which no present device is listed: the config or our predecessor named its hardware
differently, its resource is not served, or it is unplugged. Its hardware is that of its anchor, or else what it had
when we last looked. But plain paths in its answer have the last word, since its container restarts with those.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace as replace_fields

from hardpoint.ledger.anchors import Anchor
from hardpoint.ledger.hardware import NO_HARDWARE, Hardware
from hardpoint.ledger.holdings import Holding
from hardpoint.ledger.twins import Name, Twins
from hardpoint.model import slots
from hardpoint.model.device_list import DeviceList, with_id
from hardpoint.sdk.device import Device

_UNPLUGGED = Device("unplugged", healthy=False, reason="it is unplugged or gone, and still held")


class Verdict(Struct):
    """One resource's changes, by its devices' IDs."""

    withheld: dict[str, str] = {}
    """Free devices with a held twin, and the reason."""
    renamed: dict[str, str] = {}
    """Devices that are listed under a stray's ID, until that is released."""
    merged: set[str] = set()
    """Devices that are left out, as another of the resource has the same files."""
    unplugged: set[str] = set()
    """Strays that stay listed as Unhealthy."""
    doubled: set[str] = set()
    """Held devices with a held twin."""
    unconfirmed: dict[str, str] = {}
    """Devices with a held twin that only our own recent answer shows as held. A request for one is refused."""
    notes: list[str] = []

    def named(self, found: DeviceList) -> DeviceList:
        """The devices under the IDs that the kubelet is to know."""
        if not (self.renamed or self.merged or self.unplugged):
            return found
        entries = {id: device for id, device in found.entries.items() if id not in self.merged}
        for id, stray in self.renamed.items():
            entries[stray] = with_id(entries.pop(id), stray)
        entries |= {id: with_id(_UNPLUGGED, id) for id in sorted(self.unplugged)}
        return DeviceList(entries, gone=found.gone.difference(self.renamed.values()) | self.unplugged)

    def why_refused(self, id: str) -> str | None:
        """For a device that a request names by its own ID."""
        if id in self.renamed:
            return f"held under the ID {self.renamed[id]}"
        return "the same as another device" if id in self.merged else self.withheld.get(id) or self.unconfirmed.get(id)

    def offered(self, named: DeviceList) -> DeviceList:
        """With the withheld devices as Unhealthy."""
        withheld = {
            id: replace(device, healthy=False, reason=reason)
            for id, reason in self.withheld.items()
            if (device := named.entries.get(id)) and device.healthy
        }
        return DeviceList({**named.entries, **withheld}, gone=named.gone) if withheld else named


NO_VERDICT = Verdict()


class Listing(NamedTuple):
    """What a resource has found, and how the ledger may treat it."""

    resource: str
    found: DeviceList | None
    has_hardware: bool
    can_list_strays: bool
    """Only the device plugin API counts IDs, so only there does a stray need its place in the list."""
    lingers: bool


class Trace(NamedTuple):
    """What is known of a held ID's hardware."""

    hardware: Hardware
    is_certain: bool = True


class Answered(NamedTuple):
    """What the paths in a holder's answer lead to now. Our own links are not followed."""

    hardware: Hardware = NO_HARDWARE
    has_links: bool = False
    has_a_missing_file: bool = False


class Memory(Struct):
    """What one decision hands to the next."""

    anchors: dict[Name, Anchor] = {}
    traces: dict[Name, Trace] = {}


class _Hold(NamedTuple):
    holding: Holding
    name: Name
    hardware: Hardware


class Decision:
    """All verdicts at one moment.

    `why_unknown` says why pods' holdings cannot be trusted to end. They then withhold nothing.
    """

    def __init__(
        self,
        twins: Twins,
        listings: Mapping[str, Listing],
        holdings: Iterable[Holding],
        answers: Mapping[Holding, Answered],
        before: Memory,
        describe: Callable[[Holding], str],
        why_unknown: str | None,
    ) -> None:
        self.verdicts: defaultdict[str, Verdict] = defaultdict(Verdict)
        self.awaited: set[Holding] = set()
        """The holdings whose end would change a list."""
        self.memory = Memory()
        self._twins, self._listings, self._answers, self._before = twins, listings, answers, before
        self._describe, self._why_unknown = describe, why_unknown
        self._held: dict[Name, _Hold] = {}
        """By the device that is listed for it."""
        self._holds: list[_Hold] = []

        strays = self._match_listed_devices(holdings)
        self._merge_aliases()
        self.has_strays = bool(strays)
        for stray, holding in strays.items():
            self._place_stray(stray, holding)
        for hold in self._holds:
            self._withhold_twins(hold)

    def _match_listed_devices(self, holdings: Iterable[Holding]) -> dict[Name, Holding]:
        """Returns the strays. Of two holdings of one ID, the later counts."""
        strays = {}
        remembered = {name.owner for name in (*self._before.anchors, *self._before.traces)}
        holds: dict[Name, _Hold] = {}
        for holding in holdings:
            listing = self._listings.get(holding.owner)
            if not (listing.has_hardware if listing else holding.paths or holding.owner in remembered):
                continue
            found = listing.found if listing else None
            for name in (Name(holding.owner, id) for id in holding.ids):
                device = found.find(name.id) if found else None
                if found is None or device is None or device.id in found.gone:
                    strays[name] = holding
                elif hardware := self._twins.hardware.get(listed := Name(holding.owner, device.id)):
                    holds[listed] = _Hold(holding, name, hardware)
                    self.memory.traces[name] = Trace(hardware)
                    answered = self._answers.get(holding, Answered()).hardware
                    if answered and not answered.overlaps(hardware):
                        # The source now gives this ID to other hardware than the holder got, so both count as held.
                        self._holds.append(_Hold(holding, name, answered))
        self._held = holds
        self._holds += holds.values()
        return strays

    def _merge_aliases(self) -> None:
        for group in self._twins.aliases():
            kept = [name for name in group if name in self._held] or group[:1]
            verdict = self.verdicts[group[0].owner]
            for name in (name for name in group if name not in kept):
                verdict.merged.add(name.id)
                verdict.notes.append(f"{name.id} is not listed: it is the same device as {kept[0].id}")

    def _place_stray(self, stray: Name, holding: Holding) -> None:
        listing = self._listings.get(stray.owner)
        is_scanning = listing is not None and listing.found is None  # Its first list may have this very ID.
        answered, has_links, has_a_missing_file = self._answers.get(holding, Answered())
        if has_a_missing_file:  # An anchor can be a kernel's name, which another device may have by now.
            anchor, trace = None, self._before.traces.get(stray)
        else:
            anchor, trace = self._recall(stray, answered)
        if not is_scanning and not (anchor and self._is_listed(anchor.device)):
            anchor = self._new_anchor(stray, trace or Trace(answered)) or anchor
        if anchor:
            self.memory.anchors[stray] = anchor
            trace = self._with_anchored_device(trace, anchor)
        if trace:
            self.memory.traces[stray] = trace
        hardware = trace.hardware.together_with(answered) if trace else answered
        if hardware:
            self._holds.append(_Hold(holding, stray, hardware))
        if listing is None or listing.found is None or not listing.can_list_strays or self._why_unknown:
            return
        is_unplugged = not hardware and (has_links or has_a_missing_file)
        if anchor and self._can_rename(anchor, stray):
            self._held[anchor.device] = self._holds[-1]
            self.verdicts[stray.owner].renamed[anchor.device.id] = stray.id
            note = f"{anchor.device.id} is listed as {stray.id} for as long as a pod holds it by that ID"
            self.verdicts[stray.owner].notes.append(note)
            self.awaited.add(holding)
        elif is_unplugged and listing.lingers and listing.found.find(stray.id) is None:
            self.verdicts[stray.owner].unplugged.add(stray.id)
            self.awaited.add(holding)

    def _recall(self, stray: Name, answered: Hardware) -> tuple[Anchor | None, Trace | None]:
        """What we knew of it, unless the paths in its answer lead elsewhere now."""
        anchor, trace = self._before.anchors.get(stray), self._before.traces.get(stray)
        if answered and anchor and self._is_listed(anchor.device):
            anchored = self._twins.hardware.get(anchor.device, NO_HARDWARE)
            if not answered.overlaps(anchored):
                return None, Trace(replace_fields(answered, is_shared=anchor.is_shared))
        if answered and trace and not answered.overlaps(trace.hardware):
            return None, Trace(replace_fields(answered, is_shared=trace.hardware.is_shared))
        return anchor, trace

    def _with_anchored_device(self, trace: Trace | None, anchor: Anchor) -> Trace | None:
        """The anchored device may be only a part of what is held, and may have other slots."""
        anchored = self._twins.hardware.get(anchor.device)
        if anchored is None:
            return trace
        hardware = replace_fields(anchored, is_shared=anchor.is_shared)
        # A trace that is not certain is from before our start, and the anchor knows better.
        return Trace(
            hardware.together_with(trace.hardware) if trace and trace.is_certain else hardware, anchor.is_certain
        )

    def _is_listed(self, name: Name) -> bool:
        """Also while it lingers: an anchor must outlast a replug."""
        listing = self._listings.get(name.owner)
        return bool(listing and listing.found and name.id in listing.found.entries)

    def _new_anchor(self, stray: Name, trace: Trace) -> Anchor | None:
        """A device of the stray's own resource comes first, since only that can take its ID."""
        taken = {anchor.device for anchor in self.memory.anchors.values()}
        candidates = [
            name
            for name in self._twins.of(trace.hardware)
            if trace.hardware.includes(self._twins.hardware[name])
            or self._twins.hardware[name].includes(trace.hardware)
            if name not in taken and name not in self._held and not self._is_merged(name)
        ]
        candidates.sort(key=lambda name: name.owner != stray.owner)
        return Anchor(candidates[0], trace.is_certain, trace.hardware.is_shared) if candidates else None

    def _can_rename(self, anchor: Anchor, stray: Name) -> bool:
        device = anchor.device
        hardware = self._twins.hardware.get(device)
        is_free = device not in self._held and not self._is_merged(device)
        has_one_slot_and_files = bool(hardware and hardware.files and not hardware.is_shared)
        slot = slots.parse_number(stray.id.rpartition(slots.SEPARATOR)[2])
        if slot and slots.slot_id(device.id, slot) == stray.id:  # Its holder has the links of the device's own ID.
            return False
        return anchor.is_certain and device.owner == stray.owner and is_free and has_one_slot_and_files

    def _is_merged(self, name: Name) -> bool:
        return name.owner in self.verdicts and name.id in self.verdicts[name.owner].merged

    def _withhold_twins(self, hold: _Hold) -> None:
        listing = self._listings.get(hold.name.owner)
        resource = listing.resource if listing else hold.name.owner
        holder = f"{self._describe(hold.holding)} holds the same hardware as {hold.name.id} of {resource}"
        for twin in self._twins.of(hold.hardware):
            other = self._held.get(twin)
            if (other and other.holding is hold.holding) or self._is_merged(twin):
                continue
            verdict = self.verdicts[twin.owner]
            if self._why_unknown and not hold.holding.is_claim:
                verdict.notes.append(f"no twin is withheld, since who holds a device is unknown: {self._why_unknown}")
            elif other is None:
                verdict.withheld[twin.id] = f"withheld: {holder}"
                self.awaited.add(hold.holding)
            elif not other.holding.holder:
                verdict.unconfirmed[twin.id] = f"withheld: {holder}"
                self.awaited |= {hold.holding, other.holding}
            elif other.holding.holder != hold.holding.holder:
                verdict.notes.append(f"{other.name.id} has two holders: {holder}")
                verdict.doubled.add(twin.id)
                self.awaited |= {hold.holding, other.holding}
