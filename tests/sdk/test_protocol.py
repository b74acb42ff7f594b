import socket

import grpc
import pytest

import hardpoint as hp
from tests.kit.grpcio_kubelet import PluginClient, healthy, nodes, unhealthy
from tests.kit.sdk import Shelf, with_node
from tests.kit.waiting import eventually

NAME = "lab.example/thing"


def test_registers_with_a_bare_socket_name_and_no_options(peer, sdk):
    sdk.add(NAME, Shelf("a"))
    client = peer.plugin(NAME, healthy("a"))
    (request,) = peer.registrations
    assert (request.version, request.resource_name) == ("v1beta1", NAME)
    assert "/" not in request.endpoint
    assert client.announced == request.options
    assert not client.announced.pre_start_required
    assert not client.announced.get_preferred_allocation_available


def test_lists_health_and_topology_as_given(peer, sdk, caplog):
    sdk.add(NAME, Shelf(hp.Device("é" * 63, numa_nodes=[0, 300]), hp.Device("b", healthy=False)))
    first, second = peer.plugin(NAME, healthy("é" * 63) | unhealthy("b")).lists[-1].devices
    assert [node.ID for node in first.topology.nodes] == [0, 300]
    assert not second.HasField("topology")
    eventually(lambda: "NUMA node 300 does not exist" in caplog.text and "only some devices" in caplog.text)


def test_answers_each_container_with_everything_in_its_edits(peer, sdk):
    edits = hp.Edits(
        nodes=[hp.DeviceNode("/dev/a", container_path="/dev/x", permissions="r")],
        mounts=[hp.Mount("/opt/lib", read_only=True)],
        env={"A": "1"},
        annotations={"k": "v"},
        cdi_devices=["lab.example/gpu=0"],
    )
    sdk.add(NAME, Shelf(hp.Device("a", edits=edits), with_node("b", "/dev/b")))
    a, b, none = peer.plugin(NAME).allocate_many(["a"], ["b"], [])
    assert nodes(a) == [("/dev/a", "/dev/x", "r")]
    assert [(m.host_path, m.container_path, m.read_only) for m in a.mounts] == [("/opt/lib", "/opt/lib", True)]
    assert (dict(a.envs), dict(a.annotations)) == ({"A": "1"}, {"k": "v"})
    assert [device.name for device in a.cdi_devices] == ["lab.example/gpu=0"]
    assert nodes(b) == [("/dev/b", "/dev/b", "rw")]
    assert nodes(none) == []


def test_merging_never_fails_and_the_hook_has_the_last_word(peer, sdk):
    def device(id):
        own = [hp.DeviceNode(f"/dev/{id}", container_path="/dev/stick"), hp.DeviceNode("/dev/ctl")]
        return hp.Device(id, edits=hp.Edits(nodes=own, env={"IDS": id, "SAME": "1", "MODE": id}), slots=2)

    class Hooked(Shelf):
        def on_allocate(self, request):
            seen = f"{[device.id for device in request.devices]} {list(request.ids)}"
            return hp.Edits(env={"MODE": seen}, nodes=[hp.DeviceNode("/dev/other", container_path="/dev/ctl")])

    sdk.add(NAME, Hooked(device("a"), device("b")))
    answer = peer.plugin(NAME).allocate("b::1", "a", "b")
    assert dict(answer.envs) == {"IDS": "b,a", "SAME": "1", "MODE": "['b', 'a'] ['b::1', 'a', 'b']"}
    assert nodes(answer) == [
        ("/dev/b", "/dev/stick", "rw"),
        ("/dev/other", "/dev/ctl", "rw"),
        ("/dev/a", "/dev/stick1", "rw"),
    ]


@pytest.mark.parametrize(
    ("id", "words"),
    [
        ("nope", "unknown device 'nope'"),
        ("a::2", "unknown"),
        ("a::01", "unknown"),
        ("a::0", "unknown"),
        ("sick", "too hot"),
    ],
)
def test_refuses_unknown_and_unhealthy_ids_by_name_and_the_next_call_works(peer, sdk, id, words):
    sdk.add(NAME, Shelf(with_node("a", "/dev/a", slots=2), hp.Device("sick", healthy=False, reason="too hot")))
    client = peer.plugin(NAME)
    with pytest.raises(grpc.RpcError) as refusal:
        client.allocate("a", id)
    assert words in refusal.value.details()
    assert id in refusal.value.details()
    for _ in range(2):  # An init container's device is asked for again, with no release in between.
        assert nodes(client.allocate("a", "a::1")) == [("/dev/a", "/dev/a", "rw")]


def test_slot_ids_are_stable_and_fit_63_characters(peer, sdk):
    long_a, long_b = "x" * 62 + "a", "x" * 62 + "b"
    shelf = sdk.add(
        NAME, Shelf(hp.Device("s", slots=2), with_node(long_a, "/dev/a", slots=2), hp.Device(long_b, slots=2))
    )
    before = peer.plugin(NAME).health
    assert len(before) == 6
    assert max(map(len, before)) == 63
    assert {"s", "s::1", long_a, long_b} < set(before)
    shelf.put(hp.Device("s", slots=3), with_node(long_a, "/dev/a", slots=200), hp.Device(long_b, slots=2))
    client = peer.plugin(NAME)
    eventually(lambda: len(client.health) == 205)
    assert set(before) < set(client.health)
    assert nodes(client.allocate(list(before)[3])) == [("/dev/a", "/dev/a", "rw")]


def test_slots_spread_over_devices_by_default(peer, sdk):
    sdk.add(NAME, Shelf(hp.Device("a", slots=5), hp.Device("b", slots=5)))
    client = peer.plugin(NAME)
    assert client.announced.get_preferred_allocation_available
    assert client.prefer(list(client.health), 2) == ["a", "b"]
    assert client.prefer(list(client.health), 2, must=["b::3"]) == ["b::3", "a"]
    assert client.prefer(["a::3", "b::1", "b::2"], 1) == ["b::1"]


def test_slots_that_appear_later_are_announced(peer, sdk):
    shelf = sdk.add(NAME, Shelf())
    peer.plugin(NAME, {})
    shelf.put(hp.Device("a", slots=2))
    eventually(lambda: peer.plugin(NAME, healthy("a", "a::1")).announced.get_preferred_allocation_available)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (["d", "c"], ["a", "d", "c"]),
        (["zzz", "d", "d"], ["a", "d", "b"]),
        (["b", "c", "d"], ["a", "b", "c"]),
        (None, ["a", "b", "c"]),
        (42, ["a", "b", "c"]),
        (RuntimeError("boom"), ["a", "b", "c"]),
    ],
)
def test_a_preference_is_always_valid(peer, sdk, answer, expected):
    class Picky(Shelf):
        def on_prefer(self, choice):
            assert (choice.size, choice.must_include, choice.devices["d"].id) == (3, ("a",), "d")
            if isinstance(answer, Exception):
                raise answer
            return answer

    sdk.add(NAME, Picky(*"abcd"))
    client = peer.plugin(NAME)
    assert client.announced.get_preferred_allocation_available
    assert client.prefer(list("abcd"), 3, must=["a"]) == expected


def test_pre_start_is_announced_and_its_refusal_reaches_the_kubelet(peer, sdk):
    prepared = []

    class Resetting(Shelf):
        async def on_prepare(self, request):
            if "b" in request.ids:
                raise hp.DeviceError("b is 100% jammed — reseat it")
            prepared.append(request.ids)

    sdk.add(NAME, Resetting("a", "b"))
    client = peer.plugin(NAME)
    assert client.announced.pre_start_required
    client.pre_start("a")
    assert prepared == [("a",)]
    with pytest.raises(grpc.RpcError) as refusal:
        client.pre_start("b")
    assert refusal.value.details() == "b is 100% jammed — reseat it"


def test_accepts_a_socket_path_as_authority(peer, sdk):
    sdk.add(NAME, Shelf(with_node("a", "/dev/a")))
    path = peer.plugin(NAME).path
    assert nodes(PluginClient(path, authority=str(path)).allocate("a")) == [("/dev/a", "/dev/a", "rw")]


def test_a_second_watcher_gets_every_list_and_its_leaving_changes_nothing(peer, sdk):
    shelf = sdk.add(NAME, Shelf("a"))
    stream = PluginClient(peer.plugin(NAME).path).open_stream()
    assert len(next(stream).devices) == 1
    shelf.put("a", "b")
    assert len(next(stream).devices) == 2
    stream.cancel()
    shelf.put("a", "b", "c")
    peer.plugin(NAME, healthy("a", "b", "c"))
    assert peer.count(NAME) == 1


@pytest.mark.parametrize(
    "garbage",
    [b"GET / HTTP/1.1\r\n\r\n" * 3, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\4\1\4\0\0\0\1\xff\xff\xff\xff"],
)
def test_garbage_on_the_socket_costs_only_that_connection(peer, sdk, caplog, garbage):
    sdk.add(NAME, Shelf(with_node("a", "/dev/a")))
    client = peer.plugin(NAME)
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(str(client.path))
        stranger.sendall(garbage)
        eventually(lambda: "garbage" in caplog.text)
    assert nodes(client.allocate("a")) == [("/dev/a", "/dev/a", "rw")]
    assert peer.count(NAME) == 1


@pytest.mark.parametrize("slots", [6 * 48 * 1024, 10**12])
def test_a_list_over_4_mib_is_never_sent(peer, sdk, caplog, slots):
    shelf = sdk.add(NAME, Shelf(hp.Device("gpu", slots=slots)))
    sdk.add("lab.example/other", Shelf("a"))
    peer.plugin("lab.example/other")
    eventually(lambda: "4 MiB" in caplog.text)
    assert "`slots`" in caplog.text
    assert peer.count(NAME) == 0
    assert not sdk.manager.ready
    shelf.put(hp.Device("gpu", slots=150_000))
    assert len(peer.plugin(NAME).health) == 150_000
