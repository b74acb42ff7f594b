"""DRA through the chart and its service account."""

from tests.kit.dra import CLAIMS, SLICES, published
from tests.kit.realnode import PODS, container
from tests.kit.waiting import eventually

DRIVER, WHICH = "thing.dra.example", "stat -c %t:%T /dev/thing"
CONFIG = {
    "resources": {
        "dra.example/thing": {"paths": "/dev/dra/*", "containerPath": "/dev/thing", "api": "dra"},
        "dra.example/Many_Of": {"fake": 100, "slots": 3, "api": "dra"},
        "dra.example/classic": {"paths": "/dev/zero"},
    }
}


def request(device_class, expression=None):
    selectors = [{"cel": {"expression": expression}}] if expression else []
    return {
        "devices": {
            "requests": [{"name": "main", "exactly": {"deviceClassName": device_class, "selectors": selectors}}]
        }
    }


def start(node, **reference):
    main = container()
    main["resources"] = {"claims": [{"name": "wanted"}]}
    return node.start(main, resourceClaims=[{"name": "wanted", **reference}])


def offered(node, driver, count):
    def slices():
        return node.api("GET", f"{SLICES}?fieldSelector=spec.driver={driver}")["items"]

    return eventually(lambda: len(published(found := slices()) or ()) == count and found, 40, seen=slices)


def test_claims_from_selection_to_clean_up(node, chart):
    node.plug("/dev/dra/a", 5)
    node.plug("/dev/dra/b", 7)
    chart.install(config=CONFIG)
    first = chart.ready()
    classes = [item["metadata"]["name"] for item in node.api("GET", "/apis/resource.k8s.io/v1/deviceclasses")["items"]]
    (many,) = set(classes) - {DRIVER}
    assert len(offered(node, many, 300)) == 3

    selection = request(DRIVER, f'device.attributes["{DRIVER}"].name == "b"')
    node.api("POST", CLAIMS, {"metadata": {"name": "wanted"}, "spec": selection})
    sharers = [start(node, resourceClaimName="wanted") for _ in range(2)]
    assert [node.inside(name, WHICH) for name in sharers] == ["1:7", "1:7"]
    assert f"held by default/{sharers[0]}" in chart.exec("hardpoint", "status").replace(sharers[1], sharers[0])

    templates = CLAIMS.replace("resourceclaims", "resourceclaimtemplates")
    node.api("POST", templates, {"metadata": {"name": "any"}, "spec": {"spec": request(DRIVER)}})
    node.api(
        "POST",
        templates,
        {"metadata": {"name": "slot"}, "spec": {"spec": request(many, f'device.attributes["{many}"].slot == 2')}},
    )
    assert node.inside(start(node, resourceClaimTemplateName="any"), WHICH) == "1:5"
    start(node, resourceClaimTemplateName="slot")
    assert node.output({"dra.example/classic": 1}, "echo admitted") == "admitted"

    node.plug("/dev/dra/c", 8)
    (before,) = offered(node, DRIVER, 3)
    node.tool("kubelet", "restart")
    eventually(lambda: offered(node, DRIVER, 3)[0]["metadata"]["uid"] != before["metadata"]["uid"], 40)
    assert node.inside(start(node, resourceClaimTemplateName="any"), WHICH) == "1:8"

    chart.install(config=CONFIG, podAnnotations={"release": "second"})
    chart.ready(other_than=first)
    print(f"peak memory with DRA: {chart.peak_memory_mib():.1f} MiB")
    chart.kill()
    node.api("DELETE", PODS)  # Gracefully, so each pod stays until its claims are unprepared.
    eventually(lambda: not node.api("GET", PODS)["items"], 120)
    records = node.dir / "var-lib/kubelet/plugins/hardpoint"
    eventually(lambda: not list(records.glob("*/claims/*")), 120)
    assert "dra.example" not in node.run("ls", "/var/run/cdi")
    offered(node, many, 300)
