"""The files on the host through which one resource's devices reach containers: its links and its CDI spec.

They are written off the event loop, one job at a time, and before the list that they belong to is offered. A change
costs the links of the devices that changed. If the files are deleted or altered behind our back, they are made again.
Those that were removed for lack of room are made again once there is some.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from hardpoint.host.readings import Reader
from hardpoint.host.walk import Walk
from hardpoint.ledger.links import Links, has_links
from hardpoint.log import Notes
from hardpoint.model.changes import Change, Vanished
from hardpoint.model.device_list import NO_DEVICES, DeviceList
from hardpoint.model.names import resource_file_name
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits
from hardpoint.threads import Lane

if TYPE_CHECKING:
    from hardpoint.ledger.cdi_specs import CdiSpec

REPAIR_DELAY = 0.2  # Files that came back at once would make an `rm -r` fail.
_SHORTAGE_RETRY = 2.0


class HostPlaces(Struct, frozen=True):
    """Where the host's files are, and where ours go. A folder that is None is not written to."""

    root: str = "/"
    run_dir: str | None = None
    cdi_dir: str | None = None


class HostFiles:
    """An inventory calls `update` with each list, and again when `damaged` has asked for it."""

    def __init__(self, resource: str, places: HostPlaces, *, damaged: Callable[[], None]) -> None:
        self._resource = resource
        self._places = places
        self._damaged = damaged
        self._lane = Lane()
        self._links = Links(resource, places.run_dir) if places.run_dir else None
        self._spec: CdiSpec | None = None
        self._needs_repair = True
        self._guard: Reader | None = None
        self._repair_timer: asyncio.TimerHandle | None = None
        self._notes = Notes()

    async def update(self, devices: DeviceList, changes: Sequence[Change], *, cdi: bool) -> None:
        relinked = [change for change in changes if has_links(change.before) or has_links(change.after)]
        if self._needs_repair or (cdi and self._spec is None and self._places.cdi_dir):
            await self._write(self._write_all, devices, cdi)
        elif relinked or (changes and self._spec):
            await self._write(self._write_changes, devices, relinked)
        elif self._spec:
            await self._write(self._spec.refresh)

    async def remove_all(self) -> None:
        """For a resource that is no longer served: files that nobody keeps current could lead to another device."""
        await self._lane.run(self._write_all, NO_DEVICES, False)
        self._take_notes()

    async def edits_with_links(self, devices: Sequence[Device]) -> dict[str, Edits]:
        links = self._links
        if links is None or not any(map(has_links, devices)):
            return {device.id: device.edits for device in devices}
        edits = await self._lane.run(lambda: {device.id: links.edits_with_links(device) for device in devices})
        self._take_notes()
        return edits

    async def with_cdi_names(self, edits: Edits, own_edits: Mapping[str, Edits]) -> Edits:
        if self._spec:
            edits = await self._lane.run(self._spec.with_names, edits, own_edits)
            self._take_notes()
        return edits

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Within the block, damage to the links is noticed."""
        try:
            yield
        finally:
            if self._guard:
                self._guard.close()
            if self._repair_timer:
                self._repair_timer.cancel()
            self._guard = self._repair_timer = None

    async def _write(self, write: Callable[..., None], *arguments: object) -> None:
        try:
            self._needs_repair = False
            await self._lane.run(write, *arguments)
        except BaseException:
            self._needs_repair = True  # It may or may not have run.
            raise
        self._take_notes()
        if self._guard is None and self._links and self._links.targets:
            self._guard = Reader("/")
            self._guard.start(self._links_are_intact, self._on_links_checked)

    def _take_notes(self) -> None:
        parts = [part for part in (self._links, self._spec) if part]
        notes = [part.note for part in parts if part.note]
        self._needs_repair |= bool(notes)
        self._notes.set(notes)
        if any(part.met_shortage for part in parts):
            self._repair_after(_SHORTAGE_RETRY)

    def _on_links_checked(self, intact: bool) -> None:
        if not intact:
            self._repair_after(REPAIR_DELAY)

    def _repair_after(self, seconds: float) -> None:
        if self._repair_timer is None:
            self._repair_timer = asyncio.get_running_loop().call_later(seconds, self._ask_for_repair)

    def _ask_for_repair(self) -> None:
        self._repair_timer, self._needs_repair = None, True
        if self._guard:  # The repair starts a new one, which then looks afresh.
            self._guard.close()
        self._guard = None
        self._damaged()

    # These run on threads.

    def _write_all(self, devices: DeviceList, cdi: bool) -> None:
        if self._links:
            self._links.replace_all(devices.present_entries())
        if self._spec is None and self._places.cdi_dir:
            path = f"{self._places.cdi_dir}/hardpoint-{resource_file_name(self._resource)}.json"
            if cdi or os.path.exists(path):  # Once `cdi` is turned off, older pods still hold the spec's names.
                from hardpoint.ledger.cdi_specs import CdiSpec

                self._spec = CdiSpec(self._resource, path, self._places.root)
        if self._spec:
            self._spec.write(devices)

    def _write_changes(self, devices: DeviceList, relinked: Sequence[Change]) -> None:
        if self._links:
            for change in relinked:
                self._links.replace(change.before, None if isinstance(change, Vanished) else change.after)
        if self._spec:
            self._spec.write(devices)

    def _links_are_intact(self, walk: Walk) -> bool:
        """The loss of the whole folder is heard at once, and that of one link at the view's next audit."""
        assert self._links
        walk.resolve(self._links.folder)
        return self._links.note is not None or self._links.are_intact()
