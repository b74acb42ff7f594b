"""A plugin that knows only /var/lib/kubelet/device-plugins."""

import subprocess
import sys

import pytest

from tests.kit.command import HARDPOINT, ROOT

PLUGIN = ["env", "-u", "HARDPOINT_PLUGIN_DIR", sys.executable, "-m", "tests.kit.faulty_plugin"]
CHECK = [*HARDPOINT, "check", "--only", "allocate-one,kubelet-restart", "--", *PLUGIN]
# CAP_SETFCAP stays, since only with it may UID 0 be mapped; any other user needs none.
WITHOUT_MOUNTING = ["setpriv", "--bounding-set=-all,+setfcap", "--inh-caps=-all"]


@pytest.mark.parametrize("prefix", [[], WITHOUT_MOUNTING], ids=["root", "user namespace"])
def test_it_gets_a_private_folder(prefix):
    listing = ["ls", "-R", "/var/lib/kubelet"]
    before = subprocess.run(listing, capture_output=True)
    result = subprocess.run([*prefix, *CHECK], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, "2 passed" in result.stdout) == (0, True), result.stdout + result.stderr
    assert subprocess.run(listing, capture_output=True).stdout == before.stdout


def test_without_namespaces_it_offers_the_flag():
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'  # Only within the new user namespace.
    command = ["unshare", "--map-root-user", "sh", "-ec", forbid, "-", *WITHOUT_MOUNTING, *CHECK]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, "--plugin-dir" in result.stderr) == (2, True)


def test_a_real_kubelet_notices_nothing(node):
    daemon = node.serve("resources: {lab.example/bystander: {fake: 1}}")
    daemon.logs("registered with")
    assert "2 passed" in node.run("env", f"PYTHONPATH={ROOT}", *CHECK)
    assert "check.example/thing" not in node.checkpoint()["RegisteredDevices"]
    assert daemon.log.count("registered with") == 1
