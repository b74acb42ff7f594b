"""What changed between two lists, in words for the log."""

from collections.abc import Iterator

from hardpoint.model.device_list import Stock
from hardpoint.model.series import Series
from hardpoint.sdk.device import Device


def summary(stock: Stock) -> str:
    ids, unhealthy = stock.count(), stock.count(healthy=False)
    text = f"{len(stock):,} device{'s' * (len(stock) != 1)}"
    text += f" in {ids:,} slots" if ids != len(stock) else ""
    return text + (f", {unhealthy:,} Unhealthy" if unhealthy else "")


def changes(old: Stock | None, new: Stock) -> Iterator[str]:
    before = old.content if old else {}
    if isinstance(before, Series) or isinstance(new.content, Series):
        reasons = {device.reason for device, _ in new.kinds() if not device.healthy and device.reason}
        yield f"now {summary(new)}" + "".join(f": {reason}" for reason in reasons)
        return
    for id, device in new.content.items():
        was = before.get(id)
        if was is not device and (text := _change(was, device)):
            yield f"device {id} {text}"
    for id in before.keys() - new.content.keys():
        yield f"device {id} is no longer listed"


def _change(was: Device | None, device: Device) -> str | None:
    why = device.reason or "the plugin gives no reason"
    if was is None:
        return f"found{_at(device)}" + ("" if device.healthy else f", Unhealthy: {why}")
    if not device.healthy:
        return f"is Unhealthy: {why}" if was.healthy or was.reason != device.reason else None
    moved = ""
    if not _at(was):
        moved = _at(device)
    elif _at(was) != _at(device):
        same_paths = [n.link or n.host_path for n in was.edits.nodes] == [
            n.link or n.host_path for n in device.edits.nodes
        ]
        remedy = "it restarts" if same_paths else "its pod is recreated"
        moved = f"{_at(device)}; it was{_at(was)}, and a container keeps that until {remedy}"
    if not was.healthy:
        return f"is Healthy{moved}"
    if moved:
        return f"is now{moved}"
    return f"now has {device.slots:,} slots" if was.slots != device.slots else None


def _paths(device: Device) -> list[str]:
    return [node.host_path for node in device.edits.nodes]


def _at(device: Device) -> str:
    paths = _paths(device)
    if target := device.attributes.get("target"):
        paths[:1] = [f"{path} -> {target}" for path in paths[:1]]
    more = f" and {len(paths) - 4} more" if len(paths) > 4 else ""
    return f" at {', '.join(paths[:4])}{more}" if paths else ""
