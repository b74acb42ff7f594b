"""The ResourceSlices that a resource would publish, for `try`."""

import json
from typing import Any

import yaml

from hardpoint.cli import output
from hardpoint.fronts.dra import slices
from hardpoint.fronts.dra.names import driver_name
from hardpoint.inventory.inventory import Inventory
from hardpoint.log import Notes
from hardpoint.sdk.errors import Error

_MOST_DEVICES_SHOWN = 8


def describe(inventory: Inventory, node: str) -> dict[str, Any]:
    if inventory.stock is None:
        return {"problem": inventory.failure}
    notes: list[str] = []
    try:
        listed = slices.entries(slices.slots_by_name(inventory.stock), lambda _: True, notes)
    except Error as error:
        return {"problem": str(error)}
    Notes().set(notes)
    pool = slices.Pool(node, driver_name(inventory.resource.name))
    return {"problem": None, "driver": pool.driver, "slices": list(pool.slices(listed, 1).values())}


def show(resource: dict[str, Any]) -> None:
    first, *others = resource["slices"]
    count = sum(len(body["spec"].get("devices", ())) for body in resource["slices"])
    shown = {**first, "spec": {**first["spec"], "devices": first["spec"].get("devices", [])[:_MOST_DEVICES_SHOWN]}}
    output.line(f"  The DRA driver {resource['driver']} would publish:")
    for text in yaml.safe_dump(json.loads(json.dumps(shown)), sort_keys=False, default_flow_style=None).splitlines():
        output.line("    ", text)
    if count > _MOST_DEVICES_SHOWN:
        output.line(
            f"  and {count - _MOST_DEVICES_SHOWN:,} more devices, in {len(others) + 1} slice(s); --json shows all"
        )
