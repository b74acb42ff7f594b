import os
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hardpoint as hp
from tests.kit.grpcio_kubelet import GrpcioKubelet, healthy
from tests.kit.sdk import Sdk, Shelf
from tests.kit.waiting import eventually

NAME = "lab.example/thing"


def our_sockets(folder):
    return {path.name for path in folder.glob("hp-*.sock")}


def again(peer, name, old):
    return eventually(lambda: (new := peer.plugin(name)) is not old and new)


def test_all_resources_return_after_restarts_in_quick_succession(peer, sdk, caplog):
    names = [f"lab.example/r{n}" for n in range(3)]
    for name in names:
        sdk.add(name, Shelf("a", "b"))
        peer.plugin(name)
    peer.restart()
    peer.restart()
    for name in names:
        peer.plugin(name, healthy("a", "b"))
    eventually(lambda: sdk.manager.ready and len(our_sockets(peer.folder)) == 3)
    assert len({request.endpoint for request in peer.registrations}) == len(peer.registrations)
    assert 1 <= caplog.text.count("the kubelet restarted") <= 2


def test_waits_for_a_folder_then_a_socket_then_a_willing_kubelet(sdk, plugin_dir, caplog):
    sdk.add(NAME, Shelf("a"))
    eventually(lambda: f"the folder {plugin_dir} does not exist" in caplog.text)
    plugin_dir.mkdir()
    (plugin_dir / "someone-elses.file").touch()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(plugin_dir / "kubelet.sock"))
    eventually(lambda: "refuses connections" in caplog.text)
    assert not sdk.manager.ready
    kubelet = GrpcioKubelet(plugin_dir)
    kubelet.refusals = 2
    kubelet.start()
    client = kubelet.plugin(NAME)
    assert kubelet.attempts == 3
    assert caplog.text.count("not now") == 1
    assert set(os.listdir(plugin_dir)) == {"kubelet.sock", "someone-elses.file", client.path.name}
    kubelet.stop()


def test_refusals_back_off_but_a_new_kubelet_is_answered_at_once(peer, sdk):
    peer.refusals = 10**6
    sdk.add(NAME, Shelf("a"))
    eventually(lambda: sdk.jump(5) or peer.attempts >= 16)
    frozen = sdk.loop.time()
    sdk.loop.time = lambda: frozen  # No timer can fire now.
    peer.stop()
    peer.refusals = 0
    peer.start()
    peer.plugin(NAME)
    del sdk.loop.time


@pytest.mark.parametrize("fault", ["stream", "socket"])
def test_one_resource_returns_alone(peer, sdk, fault):
    sdk.add(NAME, Shelf("a"))
    sdk.add("lab.example/other", Shelf("b"))
    peer.plugin("lab.example/other")
    for _ in range(3):
        old = peer.plugin(NAME)
        peer.drop(NAME) if fault == "stream" else old.path.unlink()
        assert again(peer, NAME, old).path != old.path
        eventually(lambda: old.ended)
    assert peer.count("lab.example/other") == 1


def test_returns_when_the_whole_folder_is_made_anew(peer, sdk):
    sdk.add(NAME, Shelf("a"))
    peer.plugin(NAME)
    peer.stop()
    eventually(lambda: not sdk.manager.ready and not our_sockets(peer.folder))
    shutil.rmtree(peer.folder)
    peer.start()
    peer.plugin(NAME, healthy("a"))


def test_a_kubelet_that_never_opens_the_stream_is_tried_again(peer, sdk, caplog):
    peer.watches = False
    sdk.add(NAME, Shelf("a"))
    eventually(lambda: peer.count(NAME))
    assert not sdk.manager.ready
    peer.watches = True
    eventually(lambda: sdk.jump(1) or "does not read the list" in caplog.text)
    peer.plugin(NAME)


def test_a_kubelet_that_accepts_and_never_answers_is_given_up_on(sdk, plugin_dir, caplog):
    plugin_dir.mkdir()
    with socket.socket(socket.AF_UNIX) as mute:
        mute.bind(str(plugin_dir / "kubelet.sock"))
        mute.listen()
        sdk.add(NAME, Shelf("a"))
        eventually(lambda: sdk.jump(3) or "deadline exceeded" in caplog.text)
        kubelet = GrpcioKubelet(plugin_dir).start()
        kubelet.plugin(NAME)
        kubelet.stop()


@pytest.mark.parametrize("leaver", ["old", "new"])
def test_the_survivor_of_two_instances_ends_up_registered(peer, sdk, plugin_dir, leaver):
    sdk.add(NAME, Shelf("old"))
    first = peer.plugin(NAME)
    second = Sdk(plugin_dir=plugin_dir)
    second.add(NAME, Shelf("new"))
    peer.plugin(NAME, healthy("new"))
    assert first.path.exists()
    before = peer.count(NAME)
    (sdk if leaver == "old" else second).close()
    eventually(lambda: peer.count(NAME) > before)
    peer.plugin(NAME, healthy("new" if leaver == "old" else "old"))
    second.close()


def test_long_names_that_differ_at_the_end_get_their_own_short_sockets(peer, sdk):
    names = [f"{'d' * 60}.{'e' * 60}.example/{'n' * 62}{end}" for end in "ab"]
    for name in names:
        sdk.add(name, Shelf("a"))
    paths = {peer.plugin(name).path for name in names}
    assert len(paths) == 2
    assert all(len(f"/var/lib/kubelet/device-plugins/{path.name}") <= 107 for path in paths)


def test_registers_only_after_the_first_scan(peer, sdk):
    scanning, finish = threading.Event(), threading.Event()

    class Slow(hp.Plugin):
        def discover(self):
            scanning.set()
            finish.wait()
            return [hp.Device("a")]

    sdk.add(NAME, Slow())
    sdk.add("lab.example/other", Shelf())
    peer.plugin("lab.example/other", {})
    assert scanning.wait(10)
    assert peer.count(NAME) == 0
    finish.set()
    assert len(peer.plugin(NAME).lists[0].devices) == 1


def test_removal_answers_calls_in_flight_and_then_stops_the_plugin(peer, sdk):
    events, entered, finish = [], threading.Event(), threading.Event()

    class Slow(Shelf):
        def on_allocate(self, request):
            entered.set()
            finish.wait()
            events.append("answered")
            return hp.Edits(annotations={"BIG": "x" * 1_000_000})

        def on_stop(self):
            events.append("stopped")

    sdk.add(NAME, Slow("a"))
    client = peer.plugin(NAME)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.allocate, "a")
        assert entered.wait(10)
        removal = pool.submit(sdk.remove, NAME)
        eventually(lambda: not client.path.exists())
        finish.set()
        assert len(answer.result().annotations["BIG"]) == 1_000_000
        removal.result()
    assert events == ["answered", "stopped"]
    sdk.add(NAME, Shelf("b"))
    peer.plugin(NAME, healthy("b"))


def test_the_kubelet_socket_can_be_elsewhere_and_the_folder_comes_from_the_environment(peer, folder, monkeypatch):
    (folder / "elsewhere.sock").symlink_to(peer.folder / "kubelet.sock")
    monkeypatch.setenv("HARDPOINT_PLUGIN_DIR", str(peer.folder))
    sdk = Sdk(kubelet_socket=folder / "elsewhere.sock")
    sdk.add(NAME, Shelf("a"))
    peer.plugin(NAME)
    peer.restart()
    peer.plugin(NAME)
    sdk.close()
    assert not our_sockets(peer.folder)


def test_registering_again_waits_for_a_call_in_flight(peer, sdk):
    entered, finish = threading.Event(), threading.Event()
    shelf = Shelf("a")
    shelf.on_allocate = lambda request: entered.set() or (finish.wait() and hp.Edits(env={"A": "1"}))
    sdk.add(NAME, shelf)
    client = peer.plugin(NAME)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.allocate, "a")
        assert entered.wait(10)
        client.path.unlink()
        eventually(lambda: not sdk.manager.ready)
        sdk.jump(5)
        finish.set()
        assert dict(answer.result().envs) == {"A": "1"}
    again(peer, NAME, client)
