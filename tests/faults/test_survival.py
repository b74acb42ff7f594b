import signal
import socket
import time
from pathlib import Path

import h2.connection

import hardpoint as hp
from tests.kit.grpcio_kubelet import healthy
from tests.kit.sdk import Shelf
from tests.kit.waiting import eventually

NAME = "lab.example/thing"


def test_a_plug_lost_to_an_overflow_is_found(peer, serve, dev):
    daemon = serve(f"resources: {{{NAME}: {{paths: '{dev}/x{{n}}'}}}}")
    peer.plugin(NAME, {})
    daemon.popen.send_signal(signal.SIGSTOP)
    (dev / "a").touch()
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 4 + 100):
        (dev / "a").rename(dev / "b")
        (dev / "b").rename(dev / "a")
    (dev / "x1").symlink_to("/dev/null")
    daemon.popen.send_signal(signal.SIGCONT)
    daemon.logs("event queue overflowed")
    peer.plugin(NAME, healthy("n-1"))


def test_a_kubelet_that_never_reads_is_left(peer, sdk, caplog):
    peer.watches = False
    sdk.add(NAME, Shelf(hp.Device("a", slots=100_000)))
    endpoint = eventually(lambda: peer.clients.get(NAME)).path
    peer.watches = True
    connection = h2.connection.H2Connection()
    connection.initiate_connection()
    headers = {":method": "POST", ":scheme": "http", ":authority": "x", ":path": "/v1beta1.DevicePlugin/ListAndWatch"}
    connection.send_headers(1, [*headers.items(), ("content-type", "application/grpc"), ("te", "trailers")])
    connection.send_data(1, bytes(5), end_stream=True)
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.connect(str(endpoint))
        deaf.sendall(connection.data_to_send())
        eventually(lambda: len(deaf.recv(4096, socket.MSG_PEEK)) == 4096)
        eventually(lambda: sdk.jump(1) or "does not read the list" in caplog.text)
        assert len(peer.plugin(NAME).health) == 100_000


def test_a_jump_of_the_wall_clock_changes_nothing(peer, sdk, caplog, monkeypatch):
    shelf = sdk.add(NAME, Shelf("a", "b"))
    peer.plugin(NAME)
    shelf.put("a")
    client = peer.plugin(NAME, {"a": "Healthy", "b": "Unhealthy"})
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 86_400)
    sdk.jump(60)
    eventually(lambda: "the system clock jumped by +86400 s" in caplog.text)
    assert (len(client.lists), peer.count(NAME)) == (2, 1)
