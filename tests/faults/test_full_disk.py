"""Files fail closed: on a full disk, a link or CDI spec is removed rather than left leading to another device."""

import json
import os

import hardpoint as hp
from tests.kit import full_disk
from tests.kit.grpcio_kubelet import nodes
from tests.kit.sdk import Shelf
from tests.kit.waiting import eventually

NAME = "lab.example/thing"


def stick(id, path):
    return hp.Device(id, edits=hp.Edits(nodes=[hp.DeviceNode(path, link="tty")]))


def test_an_outdated_link_is_removed_and_comes_back_with_room(peer, sdk, folder, monkeypatch):
    full_disk.install(monkeypatch.setattr)
    plugin = sdk.add(NAME, Shelf(stick("a", "/dev/tty0"), stick("b", "/dev/tty1")))
    (moved, _, _), (stayed, _, _) = nodes(peer.plugin(NAME).allocate("a", "b"))
    with full_disk.filled(folder / "run"):
        plugin.put(stick("a", "/dev/tty2"), stick("b", "/dev/tty1"), stick("stranger", "/dev/tty0"))
        eventually(lambda: "stranger" in peer.plugin(NAME).health)
        assert (os.path.lexists(moved), os.readlink(stayed)) == (False, "/dev/tty1")
    eventually(lambda: os.path.lexists(moved))
    assert os.readlink(moved) == "/dev/tty2"


def test_an_outdated_spec_is_removed_and_comes_back_with_room(peer, spawn, folder, dev):
    (dev / "a").symlink_to("/dev/null")
    (folder / "c.yaml").write_text(f"resources: {{{NAME}: {{paths: {dev}/*, cdi: true}}}}")
    spawn(*full_disk.HARDPOINT_ON_A_DISK_THAT_FILLS, "serve", "-c", folder / "c.yaml", "--plugin-dir", peer.folder)
    peer.plugin(NAME)
    (spec,) = folder.glob("cdi/*.json")
    with full_disk.filled(folder / "cdi"):
        (dev / "a").rename(dev / "stranger")
        eventually(lambda: len(peer.plugin(NAME).health) == 2)
        assert not spec.exists()
    eventually(spec.exists)
    (device,) = json.loads(spec.read_text())["devices"]
    assert "stranger" in device["name"]
