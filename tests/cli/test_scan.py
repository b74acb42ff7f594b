import json

import pytest

from tests.kit.command import hardpoint


@pytest.fixture
def scan(host):
    host.usb("1-1", serial="A*1😀", nodes=["tty/ttyUSB0"], model="[bold]Evil\nresources: {x\x1b[2J")
    host.usb("1-2", serial="A21😀", nodes=["tty/ttyUSB1"])
    for port in (3, 4):
        host.usb(f"1-{port}", "1a86", "7523", serial="0001", nodes=[f"tty/ttyUSB{port}"])
    host.usb("1-5", "046d", "0825", nodes=["video4linux/video0", "sound/controlC1"], model="Webcam")
    host.pci("0000:00:02.0", "8086", "9a49", driver="i915", nodes=["drm/renderD128"])
    host.pci("0000:01:00.0", "144d", "a808", "010802", driver="nvme", nodes=["nvme/nvme0"])
    (host.root / "usr/share/hwdata").mkdir(parents=True)
    (host.root / "usr/share/hwdata/pci.ids").write_text("# list\n8086  Intel\n\t9a49  Iris Xe\n\t\t1028 0001  Other\n")
    return lambda *flags: hardpoint("scan", "--host-root", host.root, *flags)


def test_the_table_names_devices_and_gives_the_remedy_for_twins(scan):
    table = scan().stdout
    rows = [line.split() for line in table.splitlines()]
    assert ["gpu", "Intel", "Iris", "Xe", "8086:9a49", "-", "0000:00:02.0", "i915", "-", "/dev/dri/renderD128"] in rows
    assert ["video", "Webcam", "046d:0825", "-", "0000:00:14.0-5", "-", "-", "/dev/video0"] in rows
    assert "[bold]Evil\\nresources" in table
    assert "\x1b" not in table
    assert "identity: port" in table


def test_the_suggested_config_offers_each_device_once_and_not_the_hosts_disk(scan, folder):
    suggested = scan("--yaml").stdout
    assert 'vendor: "0403"' in suggested
    assert "limits:" in suggested
    (folder / "c.yaml").write_text(suggested)
    resources = json.loads(scan("-c", folder / "c.yaml", "--json").stdout)["resources"]
    offered = sorted(path for resource in resources for device in resource["devices"] for path in device["paths"])
    assert offered == [
        "/dev/dri/renderD128",
        "/dev/snd/controlC1",
        *(f"/dev/ttyUSB{n}" for n in (0, 1, 3, 4)),
        "/dev/video0",
    ]
    assert not (folder / "run").exists()


def test_a_rule_that_matches_nothing_shows_the_nearest_miss(scan, folder):
    (folder / "c.yaml").write_text("""
resources:
  a.b/usb: {usb: {vendor: 046d, product: 0826}}
  a.b/pci: {pci: {vendor: 8086, driver: vfio-pci}}
  a.b/child: {usb: {vendor: 046d, subsystem: tty}}
  a.b/path: {paths: /dev/ttyusb*}
""")
    result = scan("-c", folder / "c.yaml")
    assert result.returncode == 0
    assert "the nearest is 1-5 (Webcam), whose product is 0825" in result.stdout
    assert "the nearest is 0000:00:02.0, whose driver is i915" in result.stdout
    assert "no node of the subsystem tty, only of sound, video4linux" in result.stdout
    assert "the nearest name is /dev/ttyUSB0" in result.stdout


def test_a_machine_without_sysfs(folder):
    result = hardpoint("scan", "--host-root", folder)
    assert (result.returncode, "No device" in result.stdout) == (0, True)
