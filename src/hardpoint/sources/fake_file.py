"""Fake devices by host, in the format of the topology sample plugin, and with its reading of numbers."""

import msgspec

from hardpoint.documents.convert import convert
from hardpoint.documents.parse import parse
from hardpoint.documents.text import read_text
from hardpoint.sdk.device import Device
from hardpoint.sdk.errors import UsageError


class _Entry(msgspec.Struct):
    id: str = ""
    healthy: bool = False
    numanode: str = "0"


def _yaml_number(text: str) -> int:
    try:
        return int(text, 8 if text.isdigit() and text.startswith("0") else 0)
    except ValueError:
        raise UsageError(f"numanode must be a whole number, not {text!r:.40}") from None


def read_devices(path: str, hosts: list[str]) -> list[Device]:
    documents = parse(read_text(path, regular_only=True), path)
    by_host = documents[0].get("devices") if documents else None
    if by_host is None or not isinstance(by_host.value, dict):
        raise UsageError(f"{path}: it needs the key 'devices', with a list for each host name or for '*'")
    key = next((host for host in hosts if host in by_host.value), "*")
    if key not in by_host.value:
        raise by_host.error(f"devices has no entry for this host, {hosts[0]!r}, and none for '*'")
    listed, where = by_host.value[key], f"devices.{key}"
    entries = convert(listed, list[_Entry], where, ignore_unknown=True)
    if not isinstance(listed.value, list) or not entries:
        raise by_host.error(f"{where}: the list is empty", key=key)
    devices: dict[str, Device] = {}
    for node, entry in zip(listed.value, entries, strict=True):
        try:
            if entry.id in devices:
                raise UsageError(f"the ID {entry.id!r} is repeated")
            devices[entry.id] = Device(
                entry.id,
                healthy=entry.healthy,
                reason="" if entry.healthy else f"{path} does not say `healthy: true`",
                numa_nodes=[number for number in [_yaml_number(entry.numanode)] if number != -1],
            )
        except UsageError as error:
            raise node.error(f"{where}: {error}") from None
    return list(devices.values())
