"""PCI functions, with the nodes that their drivers made. No driver is ever rebound."""

import re
from collections.abc import Iterable

from hardpoint.host.hardware import roles
from hardpoint.host.sysfs import PCI_ADDRESS, SysDevice, Sysfs
from hardpoint.model.hardware_ids import hex_id, pci_address, pci_class, subsystem_name
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits, StrPath
from hardpoint.sdk.plugin import Request
from hardpoint.sources.kernel import KernelSource, device_of
from hardpoint.sources.rules import Key, Selection, Texts, as_texts, first_match, nearest_miss, rules_of

_USUAL_SUBSYSTEMS = ("drm", "accel", "nvme", "nvme-generic", "infiniband_verbs", "infiniband_mad", "uio")
_HARMLESS_IN_A_GROUP = (None, "pci-stub", "pcieport")
_VFIO_CONTROL, _RDMA_CONTROL = "/dev/vfio/vfio", "/dev/infiniband/rdma_cm"


def _hex(device: SysDevice, name: str) -> str:
    return (device.attribute(name) or "").removeprefix("0x")


def _parent(device: SysDevice) -> list[str | None]:
    return [device.link("physfn"), *device.names_in("physfn/net")]


def _address_or_interface(given: object) -> str:
    return pci_address(given) if ":" in str(given) else str(given)


_KEYS = {
    "vendor": Key(lambda device: [_hex(device, "vendor")], hex_id),
    "device": Key(lambda device: [_hex(device, "device")], hex_id),
    "class": Key(lambda device: [_hex(device, "class")[:length] for length in (6, 4, 2)], pci_class),
    "driver": Key(lambda device: [device.link("driver") or "none"]),
    "address": Key(lambda device: [device.name], pci_address),
    "parent": Key(_parent, _address_or_interface),
}


def is_vfio(device: SysDevice) -> bool:
    """Also true for vendors' variants, such as mlx5_vfio_pci."""
    return (device.link("driver") or "").replace("_", "-").endswith("vfio-pci")


def driver_nodes(device: SysDevice, subsystems: Iterable[str] = ()) -> dict[str, str | None]:
    chosen = tuple(subsystems)
    wanted = [
        child
        for child in device.node_devices
        if child.subsystem in (chosen or _USUAL_SUBSYSTEMS) or (not chosen and child.name.startswith("nvme"))
    ]
    nodes: dict[str, str | None] = {child.node: role for child, role in roles(wanted).items() if child.node}
    for controller in [child for child in wanted if child.subsystem == "nvme" and not chosen]:
        # With multipath, a controller holds only a hidden twin of each namespace.
        for twin in filter(None, (re.fullmatch("(nvme[0-9]+)c[0-9]+(n[0-9]+)", n) for n in controller.names_in("."))):
            nodes[f"/dev/{twin[1]}{twin[2]}"] = f"nvme{twin[2]}"
    if any(child.subsystem == "infiniband_verbs" for child in wanted) and device.sysfs.walk.resolve(_RDMA_CONTROL):
        nodes[_RDMA_CONTROL] = None
    return nodes


class Pci(KernelSource):
    """Each key takes a value or a list; `any_of` holds whole alternatives. `parent` selects SR-IOV functions."""

    def __init__(
        self,
        *,
        vendor: Texts | None = None,
        device: Texts | None = None,
        class_: Texts | None = None,
        driver: Texts | None = None,
        address: Texts | None = None,
        parent: Texts | None = None,
        any_of: Iterable[Selection] = (),
        subsystem: Texts | None = None,
        host_root: StrPath = "/",
    ) -> None:
        super().__init__(host_root)
        common = dict(zip(_KEYS, (vendor, device, class_, driver, address, parent), strict=True))
        self._rules = rules_of([{**common, **choice} for choice in any_of] or [common], _KEYS)
        self._subsystems = [subsystem_name(name) for name in as_texts(subsystem)]

    async def on_allocate(self, request: Request) -> Edits:
        """KubeVirt takes one address for each device from the front, so a group's other functions come last."""
        functions = [f for device in request.devices for f in str(device.attributes.get("functions", "")).split()]
        addresses = ",".join(dict.fromkeys([*(device.id for device in request.devices), *functions]))
        name = request.resource.upper().replace("/", "_").replace(".", "_")
        return Edits(env={f"PCI_RESOURCE_{name}": addresses, f"PCIDEVICE_{name}": addresses})

    def _concerns(self, event: dict[str, str]) -> bool:
        return event.get("SUBSYSTEM") == "vfio" or PCI_ADDRESS.search(event.get("DEVPATH", "")) is not None

    def _find(self, sysfs: Sysfs, notes: list[str]) -> list[Device]:
        candidates = sorted((device for device in sysfs.subsystem("pci") if device.is_pci), key=lambda d: d.name)
        groups: dict[str, list[SysDevice]] = {}
        for function in candidates:
            if first_match(self._rules, function):
                group = function.link("iommu_group") if is_vfio(function) else None
                groups.setdefault(group or function.name, []).append(function)
        if not groups:
            notes.append(nearest_miss("PCI", self._rules, candidates))
        return [
            _vfio_group(functions) if is_vfio(functions[0]) else self._function(functions[0])
            for functions in groups.values()
        ]

    def _function(self, function: SysDevice) -> Device:
        nodes = driver_nodes(function, self._subsystems)
        lacking = self._subsystems and not nodes
        return device_of(
            function.name, function, nodes, f"it has no {' or '.join(self._subsystems)} node" if lacking else ""
        )


def _vfio_group(functions: list[SysDevice]) -> Device:
    first = functions[0]
    group = first.link("iommu_group")
    if group is None:
        return device_of(
            first.name, first, {}, "it is in no IOMMU group; turn the IOMMU on in the firmware and the kernel"
        )
    unprotected = f"/dev/vfio/noiommu-{group}"
    node = unprotected if first.sysfs.walk.resolve(unprotected) else f"/dev/vfio/{group}"
    members = filter(
        None, (first.sysfs.behind(f"/sys/bus/pci/devices/{n}") for n in first.names_in("iommu_group/devices"))
    )
    blockers = [m for m in members if not is_vfio(m) and m.link("driver") not in _HARMLESS_IN_A_GROUP]
    fault = ""
    if blockers:
        fault = (
            f"{blockers[0].name} shares its IOMMU group and is bound to {blockers[0].link('driver')}, not to vfio-pci"
        )
    addresses = " ".join(function.name for function in functions)
    return device_of(first.name, first, {node: "group", _VFIO_CONTROL: None}, fault, functions=addresses)
