import pytest

from hardpoint.sources import Pci
from hardpoint.testing import PodError

NAME = "lab.example/my-card"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"vendor": "0x10DE"}, ["0000:3b:00.0"]),
        ({"class_": "02"}, ["0000:5e:00.0", "0000:5e:00.2"]),
        ({"address": "5e:00.*", "driver": "none"}, ["0000:5e:00.2"]),
        ({"parent": "5E:00.0"}, ["0000:5e:00.2"]),
        ({"parent": "eth0"}, ["0000:5e:00.2"]),
    ],
)
async def test_selectors(host, rule, expected):
    host.pci("0000:3b:00.0")
    port = host.pci("0000:5e:00.0", "15b3", kind="020000", driver="mlx5_core")
    (port / "net/eth0").mkdir(parents=True)
    host.pci("0000:5e:00.2", "15b3", kind="020000", parent=port)
    assert [device.id for device in await Pci(**rule, host_root=host.root).discover()] == expected


async def test_the_drivers_nodes_and_numa_for_all_or_none(host):
    host.pci("0000:3b:00.0", numa=1, nodes=["drm/card0", "drm/renderD128", "i2c-dev/i2c-3", "infiniband_verbs/uverbs0"])
    host.node("infiniband/rdma_cm")
    source = Pci(vendor="10de", host_root=host.root)
    (card,) = await source.discover()
    paths = ["/dev/dri/card0", "/dev/dri/renderD128", "/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm"]
    assert ([node.host_path for node in card.edits.nodes], card.numa_nodes) == (paths, (1,))
    assert card.attributes["pcieRoot"] == "pci0000:3b"
    host.pci("0000:3c:00.0", numa=-1)
    assert [device.numa_nodes for device in await source.discover()] == [(), ()]


def test_vfio_gives_one_device_for_each_viable_group(kubelet, host):
    for address, group in [("3b:00.0", 7), ("3b:00.1", 7), ("3c:00.0", 8), ("3d:00.0", 9)]:
        host.pci(f"0000:{address}", driver="vfio-pci", group=group)
    host.pci("0000:3d:00.1", "8086", driver="snd_hda_intel", group=9)
    kubelet.serve({NAME: Pci(vendor="10de", host_root=host.root)})
    kubelet.wait_for(NAME, healthy=["0000:3b:00.0", "0000:3c:00.0"], unhealthy=["0000:3d:00.0"])
    container = kubelet.admit({NAME: 2}).container
    assert [node.container_path for node in container.nodes] == ["/dev/vfio/7", "/dev/vfio/vfio", "/dev/vfio/8"]
    addresses = "0000:3b:00.0,0000:3c:00.0,0000:3b:00.1"
    assert container.env == {"PCI_RESOURCE_LAB_EXAMPLE_MY-CARD": addresses, "PCIDEVICE_LAB_EXAMPLE_MY-CARD": addresses}
    with pytest.raises(PodError):
        kubelet.admit({NAME: 1})
