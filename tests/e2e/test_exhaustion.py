"""Faults that take namespaces or mounts to stage."""

import os
import subprocess

import pytest

import hardpoint as hp
from tests.kit.command import HARDPOINT
from tests.kit.grpcio_kubelet import GrpcioKubelet, healthy, nodes
from tests.kit.sdk import Shelf
from tests.kit.waiting import eventually

NAME = "lab.example/thing"


@pytest.mark.parametrize("limit", ["instances", "watches"])
def test_without_inotify_everything_is_found_by_polling(peer, spawn, folder, dev, limit):
    config = f"resources: {{{NAME}: {{paths: '{dev}/sub/x{{n}}'}}}}"
    (folder / "c.yaml").write_text(config)
    exhaust = f'echo 0 >/proc/sys/user/max_inotify_{limit}; exec "$@"'  # Only within the new user namespace.
    serve = [*HARDPOINT, "serve", "-c", folder / "c.yaml", "--plugin-dir", peer.folder, "--run-dir", folder]
    daemon = spawn("unshare", "--map-root-user", "sh", "-ec", exhaust, "-", *serve)
    peer.plugin(NAME, {})
    (dev / "sub").mkdir()
    (dev / "sub/x1").symlink_to("/dev/null")
    peer.plugin(NAME, healthy("n-1"))
    peer.restart()
    peer.plugin(NAME, healthy("n-1"))
    (folder / "c.yaml").write_text(config.replace("paths", "slots: 2, paths"))
    peer.plugin(NAME, healthy("n-1", "n-1::1"))
    assert daemon.log.count(f"raise the sysctl fs.inotify.max_user_{limit}") == 1


@pytest.mark.parametrize(
    ("options", "cause"), [("nr_inodes=2", "No space left on device"), ("ro", "Read-only file system")]
)
def test_a_full_or_read_only_folder_is_named_and_outlasted(serve, plugin_dir, folder, options, cause):
    plugin_dir.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", plugin_dir], check=True)
    kubelet = GrpcioKubelet(plugin_dir).start()
    try:
        subprocess.run(["mount", "-o", f"remount,{options}", plugin_dir], check=True)
        serve(f"resources: {{{NAME}: {{fake: 1}}}}", "--run-dir", folder).logs(
            f"cannot create a socket in {plugin_dir}: {cause}"
        )
        subprocess.run(["mount", "-o", "remount,rw,nr_inodes=100", plugin_dir], check=True)
        kubelet.plugin(NAME)
    finally:
        kubelet.stop()
        subprocess.run(["umount", "--lazy", plugin_dir], check=True)


def test_on_a_really_full_disk_a_link_takes_the_room_of_its_old_self(peer, sdk, folder):
    def stick(path):
        return hp.Device("a", edits=hp.Edits(nodes=[hp.DeviceNode(path, container_path="/dev/stick", link="tty")]))

    run = folder / "run"
    run.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=20", "none", run], check=True)
    try:
        plugin = sdk.add(NAME, Shelf(stick("/dev/null")))
        ((link, _, _),) = nodes(peer.plugin(NAME).allocate("a"))
        while os.statvfs(run).f_ffree:
            (run / f"filler-{os.statvfs(run).f_ffree}").touch()
        plugin.put(stick("/dev/zero"))
        eventually(lambda: os.path.realpath(link) == "/dev/zero")
    finally:
        subprocess.run(["umount", "--lazy", run], check=True)
