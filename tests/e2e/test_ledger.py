"""The ordinary ways in which two pods could get one stick, on a real kubelet."""

import json
import time

import pytest

from tests.kit.command import HARDPOINT
from tests.kit.dra import CLAIMS, SLICES, published
from tests.kit.realnode import PODS, container, pod
from tests.kit.waiting import eventually

WHICH = "stat -c %T /dev/stick"


@pytest.fixture
def sticks(node):
    """Two sticks, with the minors 0 and 1. No driver has their major, so nothing can be opened through them."""
    script = """rm -rf /dev/ledger; mkdir -p /dev/ledger/by-id; cd /dev/ledger
    for n in 0 1; do mknod ttyUSB$n c 60 $n; ln -s ../ttyUSB$n by-id/B$n; done"""
    node.run("sh", "-ec", script)
    yield
    node.drain()


def config(**globs):
    """Each test has names of its own, since a node's counts outlast their plugin."""
    rules = {name: {"paths": f"/dev/ledger/{glob}", "containerPath": "/dev/stick"} for name, glob in globs.items()}
    return {"resources": {f"ledger.example/{name}": rule for name, rule in rules.items()}}


def healthy_ids(node, name):
    return node.checkpoint()["RegisteredDevices"].get(f"ledger.example/{name}") or []


def hold(node, name):
    holder = node.start(container(limits={f"ledger.example/{name}": 1}))
    return holder, node.inside(holder, WHICH)


def test_two_links_to_one_stick_are_one_device(node, sticks):
    node.run("ln", "-s", "../ttyUSB0", "/dev/ledger/by-id/also-B0")
    node.serve(json.dumps(config(links="by-id/*")))
    node.offers("ledger.example/links", 2)
    assert sorted(hold(node, "links")[1] for _ in range(2)) == ["0", "1"]


@pytest.mark.parametrize("by_init_container", [False, True])
def test_two_rules_that_match_one_stick(node, sticks, by_init_container):
    both, one = f"both{by_init_container:d}", f"one{by_init_container:d}"
    daemon = node.serve(json.dumps(config(**{both: "by-id/*", one: "by-id/*B1"})))
    node.offers(f"ledger.example/{one}", 1)
    limits = {f"ledger.example/{one}": 1}
    if by_init_container:
        holder = node.start(container(), initContainers=[container("flash", limits, "true")])
    else:
        holder = node.start(container(limits=limits))
    node.offers(f"ledger.example/{both}", 1)
    assert hold(node, both)[1] == "0"

    node.tool("kubelet", "restart")
    eventually(lambda: daemon.log.count("registered with the kubelet") == 4, 30)
    node.output({}, "true", nodeName="realnode", hostNetwork=True)
    assert (node.pod_status(holder)["phase"], len(healthy_ids(node, both))) == ("Running", 1)

    node.api("DELETE", f"{PODS}/{holder}?gracePeriodSeconds=0")
    deleted = time.monotonic()
    eventually(lambda: len(healthy_ids(node, both)) == 2, 30, seen=lambda: daemon.log)
    print(f"the twin was back {time.monotonic() - deleted:.1f} s after its holder's deletion")


def test_a_twin_returns_when_its_holder_has_finished(node, sticks):
    daemon = node.serve(json.dumps(config(jobs="by-id/*B1", twin="ttyUSB1")))
    node.offers("ledger.example/jobs", 1)
    node.reaches(
        node.create(pod(container(limits={"ledger.example/jobs": 1}, command="true"), restartPolicy="Never")),
        "Succeeded",
    )
    daemon.logs("(?s)withheld.*is Healthy")
    eventually(lambda: healthy_ids(node, "twin"))


def test_an_edit_that_changes_the_ids(node, sticks):
    daemon = node.serve(json.dumps(config(edited="by-id/*")))
    node.offers("ledger.example/edited", 2)
    _, held = hold(node, "edited")
    daemon.config.write_text(json.dumps(config(edited="ttyUSB*")))
    daemon.logs("for as long as a pod holds it")
    assert hold(node, "edited")[1] != held


def test_going_from_the_drop_in_to_a_config(node, sticks):
    spec = {"name": "moved", "groups": [{"paths": [{"path": "/dev/ledger/ttyUSB*", "mountPath": "/dev/stick"}]}]}
    flags = ["--domain=ledger.example", f"--device={json.dumps(spec)}", "--listen=127.0.0.1:0"]
    old = node.spawn(*HARDPOINT, "compat", "generic-device-plugin", *flags)
    node.offers("ledger.example/moved", 2)
    _, held = hold(node, "moved")
    old.stop()
    node.serve(json.dumps(config(moved="by-id/*"))).logs("registered with the kubelet")
    node.offers("ledger.example/moved", 2)
    assert hold(node, "moved")[1] != held


def test_a_claim_holds_a_stick_that_a_reload_offers_through_the_other_api(node, sticks, chart):
    rules = config(claimed="by-id/*B1")
    rules["resources"]["ledger.example/claimed"]["api"] = "dra"
    chart.install(config=rules)
    chart.ready()
    slices = f"{SLICES}?fieldSelector=spec.driver=claimed.ledger.example"
    eventually(lambda: published(node.api("GET", slices)["items"]), 40)
    wanted = {"name": "main", "exactly": {"deviceClassName": "claimed.ledger.example"}}
    node.api("POST", CLAIMS, {"metadata": {"name": "stick"}, "spec": {"devices": {"requests": [wanted]}}})
    main = container() | {"resources": {"claims": [{"name": "wanted"}]}}
    holder = node.start(main, resourceClaims=[{"name": "wanted", "resourceClaimName": "stick"}])

    rules["resources"] |= config(classic="ttyUSB*")["resources"]
    chart.install(config=rules)
    eventually(lambda: chart.nudge() or "withheld: the claim default/stick" in chart.logs(), 90, seen=chart.logs)
    node.offers("ledger.example/classic", 1)
    assert hold(node, "classic")[1] == "0"
    node.api("DELETE", f"{PODS}/{holder}?gracePeriodSeconds=0")
    node.offers("ledger.example/classic", 2)
    node.api("DELETE", f"{CLAIMS}/stick")
