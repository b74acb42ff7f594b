"""What changed between two lists of one resource.

`DeviceList.diff` gives one change for each entry that differs: the first of the kinds below that fits. Whatever
keeps something for each device (the log, the list's encoding, slices, links) reads these and redoes only those entries.
"""

from msgspec import Struct

from hardpoint.sdk.device import Device


class Change(Struct, frozen=True):
    """`before` and `after` are the entry in the two lists, or None where a list lacks it."""

    id: str
    before: Device | None
    after: Device | None


class Appeared(Change, frozen=True):
    """It is new, or back after it had vanished."""


class Vanished(Change, frozen=True):
    """Its source no longer finds it. `after` is what stays listed while it lingers."""


class HealthChanged(Change, frozen=True):
    """It turned Healthy or Unhealthy, or is Unhealthy for another reason."""


class Moved(Change, frozen=True):
    """It has other device files, or its link leads to another."""


class Altered(Change, frozen=True):
    """Anything else: its slots, attributes or variables, or how many numbered devices it stands for."""


def change_of_present_device(before: Device, after: Device) -> Change:
    if (before.healthy, before.reason) != (after.healthy, after.reason):
        return HealthChanged(after.id, before, after)
    if location(before) != location(after):
        return Moved(after.id, before, after)
    return Altered(after.id, before, after)


def location(device: Device) -> list[str]:
    """Its device files on the host. If its source found it through a link, the first also has the link's target."""
    paths = [node.host_path for node in device.edits.nodes]
    if paths and (target := device.attributes.get("target")):
        paths[0] += f" -> {target}"
    return paths
