import hashlib
import json

from tests.kit.command import HARDPOINT


def test_a_pod_gets_a_device_and_a_mount_under_the_originals_id(node, folder):
    (folder / "note").write_text("calibrated")
    paths = [
        {"path": "/dev/generic/tty*", "mountPath": "/dev/serial/"},
        {"path": str(folder), "mountPath": "/data", "type": "Mount", "readOnly": True},
    ]
    spec = json.dumps({"name": "serial", "groups": [{"paths": paths}]})
    node.spawn(*HARDPOINT, "compat", "generic-device-plugin", "--listen", "127.0.0.1:0", "--device", spec)
    node.offers("squat.ai/serial", 0)
    node.plug("/dev/generic/tty0")
    node.offers("squat.ai/serial", 1)
    command = "head -c 3 /dev/serial/tty0 | wc -c; cat /data/note; touch /data/new 2>/dev/null || echo ' read-only'"
    assert node.output({"squat.ai/serial": 1}, command).split() == ["3", "calibrated", "read-only"]
    id = hashlib.sha1(f"0/dev/generic/tty0{folder}".encode()).hexdigest()
    assert node.checkpoint()["RegisteredDevices"]["squat.ai/serial"] == [id]
    node.run("rm", "-r", "/dev/generic")
    node.offers("squat.ai/serial", 0)
