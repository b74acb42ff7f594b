"""`hardpoint scan -c`: one scan of each resource, writing nothing."""

import contextlib
import logging
import sys
from typing import Any

from hardpoint.cli import device_report, output
from hardpoint.config.load import load
from hardpoint.daemon.process import run_until_signalled
from hardpoint.inventory.inventory import Inventory
from hardpoint.inventory.once import scan_once
from hardpoint.ledger.host_files import HostPlaces


def report(path: str, host_root: str, *, as_json: bool) -> int:
    places = HostPlaces(host_root)
    resources = load(path, places)
    logging.getLogger("hardpoint").setLevel(logging.CRITICAL)  # The report holds what it would say.
    with contextlib.redirect_stdout(sys.stderr):  # What a plugin prints is no part of the result.
        results = run_until_signalled(scan_once(resources, places, _describe))
    if results is None:
        return 130
    if as_json:
        output.print_json({"resources": results})
    elif not results:
        output.line("The config has no resource for this host.")
    for result in () if as_json else results:
        device_report.show(result["name"], result["devices"], most=1000)
        for note in result["notes"]:
            output.line("  ", (note, "yellow"))
    return 1 if any(result["problem"] for result in results) else 0


def _describe(inventory: Inventory) -> dict[str, Any]:
    return {
        "name": inventory.resource.name,
        "problem": inventory.failure,
        "devices": device_report.describe(inventory),
        "notes": inventory.notes,
    }
