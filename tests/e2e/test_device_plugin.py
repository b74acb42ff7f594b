import base64
import signal

from hardpoint.wire.generated import deviceplugin_pb2 as pb
from tests.kit.realnode import RESTARTABLE, container
from tests.kit.waiting import eventually

WHICH = "stat -c %t:%T"


def test_a_pod_reads_a_device_that_was_plugged_in_later(node):
    daemon = node.serve("""
resources:
  lab.example/stick: {paths: /dev/sticks/*, containerPath: /dev/stick, env: {STICK: "{name}"}}
""")
    daemon.logs("registered with the kubelet: 0 devices")
    node.plug("/dev/sticks/one")
    assert node.output({"lab.example/stick": 1}, "echo $STICK $(head -c 2 /dev/stick | xxd -p)") == "one 0000"
    node.run("rm", "/dev/sticks/one")
    node.offers("lab.example/stick", 0)
    assert node.status()["capacity"]["lab.example/stick"] == "1"


def test_a_kubelet_restart_spares_a_pod_whose_init_container_used_a_device(node):
    daemon = node.serve("resources: {lab.example/init: {paths: /dev/zero, slots: 2}}")
    limits = {"lab.example/init": 1}
    name = node.start(container(limits=limits), initContainers=[container("init", limits, "true")])
    node.tool("kubelet", "restart")
    eventually(lambda: daemon.log.count("registered with the kubelet") == 2, 40)
    assert node.output(limits, "echo admitted") == "admitted"  # By now the older pod has been admitted again, too.
    status = node.pod_status(name)
    assert (status["phase"], status["containerStatuses"][0]["restartCount"]) == ("Running", 0)
    assert node.inside(name, "echo alive") == "alive"


def test_pods_are_admitted_whichever_of_two_instances_leaves(node):
    config = "resources: {lab.example/twice: {paths: /dev/zero, slots: 4}}"
    first = node.serve(config)
    first.logs("registered with")
    second = node.serve(config)
    second.logs("registered with")
    assert first.stop() == 0
    eventually(lambda: second.log.count("registered with") == 2)
    assert node.output({"lab.example/twice": 1}, "echo admitted") == "admitted"
    third = node.serve(config)
    third.logs("registered with")
    third.stop(signal.SIGKILL)
    eventually(lambda: second.log.count("registered with") == 3)
    assert node.output({"lab.example/twice": 1}, "echo admitted") == "admitted"


def test_after_kill_9_a_running_pod_keeps_its_device(node):
    node.plug("/dev/kept/a", 5)
    node.plug("/dev/kept/b", 7)
    config = "resources: {lab.example/kept: {paths: /dev/kept/*, containerPath: /dev/thing}}"
    daemon = node.serve(config)
    name = node.start(container(limits={"lab.example/kept": 1}))
    held = node.inside(name, f"{WHICH} /dev/thing")
    daemon.stop(signal.SIGKILL)
    node.serve(config).logs("registered with")
    assert {held, node.output({"lab.example/kept": 1}, f"{WHICH} /dev/thing")} == {"1:5", "1:7"}
    assert node.inside(name, f"{WHICH} /dev/thing") == held
    assert len(list(node.plugin_dir.glob("hp-kept-*"))) == 1


def test_a_restarted_container_follows_a_link_to_its_new_target(node):
    node.plug("/dev/ttyGPS5", 5)
    node.run("ln", "-s", "ttyGPS5", "/dev/gps")
    node.serve("resources: {lab.example/gps: {paths: /dev/gps}}")
    name = node.start(container(limits={"lab.example/gps": 1}, command=RESTARTABLE))
    assert node.inside(name, f"{WHICH} /dev/gps") == "1:5"
    node.plug("/dev/ttyGPS7", 7)
    node.run("ln", "-sf", "ttyGPS7", "/dev/gps")
    node.restart_container(name)
    assert node.inside(name, f"{WHICH} /dev/gps") == "1:7"


def test_a_pod_gets_a_device_through_cdi_and_restarts_while_the_daemon_is_down(node, folder):
    node.plug("/dev/cdi-a", 5)
    node.run("ln", "-s", "cdi-a", "/dev/cdi-link")
    (folder / "note").write_text("mounted")
    daemon = node.serve(f"""
resources:
  x/y:
    paths: /dev/cdi-link
    cdi: true
    containerPath: /dev/thing
    env: {{FROM: "{{name}}"}}
    mounts: [{{hostPath: {folder}, containerPath: /data, readOnly: true}}]
""")
    name = node.start(container(limits={"x/y": 1}, command=RESTARTABLE))
    assert node.inside(name, f"echo $({WHICH} /dev/thing) $FROM $(cat /data/note)") == "1:5 cdi-link mounted"
    (record,) = [entry for entry in node.checkpoint()["PodDeviceEntries"] if entry["ResourceName"] == "x/y"]
    answer = pb.ContainerAllocateResponse.FromString(base64.b64decode(record["AllocResp"]))
    assert (len(answer.cdi_devices), len(answer.devices), len(answer.mounts)) == (1, 0, 0)
    node.plug("/dev/cdi-b", 7)
    node.run("ln", "-sf", "cdi-b", "/dev/cdi-link")
    daemon.logs("-> /dev/cdi-b")
    daemon.stop()
    node.restart_container(name)
    assert node.inside(name, f"{WHICH} /dev/thing") == "1:7"


def test_a_restarted_container_gets_its_own_stick_after_ttys_swap(node, host):
    node.plug("/dev/ttyUSB0", 5)
    node.plug("/dev/ttyUSB1", 7)
    own = host.usb("1-1", serial="MINE", nodes=["tty/ttyUSB0"])
    config = "resources: {lab.example/usb: {usb: {vendor: 0403, subsystem: tty}, containerPath: /dev/stick}}"
    daemon = node.serve(config, "--host-root", host.root)
    name = node.start(container(limits={"lab.example/usb": 1}, command=RESTARTABLE))
    assert node.inside(name, f"{WHICH} /dev/stick") == "1:5"
    host.unplug(own)
    host.usb("1-2", serial="OTHER", nodes=["tty/ttyUSB0"])
    host.usb("1-3", serial="MINE", nodes=["tty/ttyUSB1"])
    daemon.logs("device MINE is .*at /dev/ttyUSB1")
    node.restart_container(name)
    assert node.inside(name, f"{WHICH} /dev/stick") == "1:7"
