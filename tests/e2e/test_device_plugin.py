import signal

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
