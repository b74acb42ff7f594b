"""One CDI spec for each prepared claim."""

import json
import os

from hardpoint.fronts.dra.records import ClaimRecord
from hardpoint.host import files
from hardpoint.ledger.cdi_specs import resolver
from hardpoint.ledger.host_files import HostPlaces
from hardpoint.model import cdi
from hardpoint.model.names import resource_file_name


class ClaimSpecs:
    def __init__(self, resource: str, places: HostPlaces) -> None:
        self.kind = cdi.kind_of(resource)
        self._prefix = f"{places.cdi_dir}/hardpoint-{resource_file_name(resource)}_"
        self._places = places

    def write(self, uid: str, record: ClaimRecord) -> None:
        on_host = resolver(self._places.root)

        def resolve(path: str) -> str:
            """The link of a device that is gone stays unresolved, so its container fails to start."""
            ours = path.startswith(f"{self._places.run_dir}/") and os.path.islink(path)
            return on_host(os.readlink(path) if ours else path)

        devices = {name: cdi.container_edits(given.edits(), resolve) for name, given in record.cdi_devices.items()}
        if devices:
            files.ensure_content(f"{self._prefix}{uid}.json", json.dumps(cdi.spec(self.kind, devices)).encode())

    def remove(self, uid: str) -> None:
        files.remove(f"{self._prefix}{uid}.json")
