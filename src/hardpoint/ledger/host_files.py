"""The files on the host through which a resource's devices reach containers."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from hardpoint.ledger.links import Links
from hardpoint.model.names import resource_file_name
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits

if TYPE_CHECKING:
    from hardpoint.ledger.cdi_specs import CdiSpecs


class HostPlaces(Struct, frozen=True):
    """A folder that is None is not written to."""

    root: str = "/"
    run_dir: str | None = None
    cdi_dir: str | None = None


class HostFiles:
    def __init__(self, name: str, places: HostPlaces) -> None:
        self._name = name
        self._places = places
        self._links = Links(name, places.run_dir) if places.run_dir else None
        self._spec_path = places.cdi_dir and f"{places.cdi_dir}/hardpoint-{resource_file_name(name)}.json"
        self._specs: CdiSpecs | None = None

    def sync(self, present: Sequence[Device], *, cdi: bool) -> None:
        if self._spec_path and self._specs is None and (cdi or os.path.exists(self._spec_path)):
            from hardpoint.ledger.cdi_specs import CdiSpecs

            self._specs = CdiSpecs(self._name, self._spec_path, self._places.root)
        if self._links:
            self._links.sync(present if isinstance(present, list) else ())
        if self._specs:  # Also once `cdi` is turned off: older pods hold its names.
            self._specs.sync(present)

    def edits_of(self, device: Device) -> Edits:
        return self._links.substitute(device) if self._links and device.edits.nodes else device.edits

    def by_cdi_name(self, edits: Edits, parts: Mapping[str, Edits]) -> Edits:
        return self._specs.by_name(edits, parts) if self._specs else edits
