import json
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

import hardpoint as hp
from tests.kit.command import HARDPOINT, hardpoint
from tests.kit.grpcio_kubelet import healthy
from tests.kit.waiting import eventually

NAME = "lab.example/thing"
CONFIG = f"resources: {{{NAME}: {{paths: /dev/null}}}}"
LISTEN = ("--listen", "127.0.0.1:0")


def test_version():
    assert hardpoint("--version").stdout == f"hardpoint {hp.__version__}\n"


def test_losing_the_kubelet_fails_readiness_but_never_liveness(peer, serve, dev):
    daemon = serve(f"resources: {{{NAME}: {{paths: {dev}/absent}}}}", *LISTEN)
    peer.plugin(NAME, {})
    eventually(lambda: daemon.get("/readyz") == (200, "ok\n"))
    peer.stop()
    eventually(lambda: f"{NAME}: waiting for the kubelet" in daemon.get("/readyz")[1])
    assert daemon.get("/readyz")[0] == 503
    assert daemon.get("/healthz?verbose")[0] == 200
    assert daemon.get("/other")[0] == 404


def test_slow_and_broken_clients_lock_no_probe_out(serve):
    daemon = serve(CONFIG, *LISTEN)
    clients = [socket.create_connection(("127.0.0.1", daemon.port), 10) for _ in range(300)]
    for request, status in [
        (b"\x16\x03\x01\n", b"400"),
        (b"POST /healthz HTTP/1.1\r\n\r\n", b"405"),
        (b"G" * 20_000, b"431"),
    ]:
        clients.append(socket.create_connection(("127.0.0.1", daemon.port), 10))
        clients[-1].sendall(request)
        assert clients[-1].recv(100).split()[1] == status
    assert daemon.get("/healthz")[0] == 200
    assert len(os.listdir(f"/proc/{daemon.pid}/fd")) < 150
    for client in clients:
        client.close()


def test_a_port_in_use_is_exit_1(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        daemon = serve(CONFIG, "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
        assert daemon.popen.wait(20) == 1
    assert "already in use" in daemon.log


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("registered", [True, False])
def test_a_signal_ends_it_cleanly(peer, serve, number, registered):
    peer.refusals = 0 if registered else 10**6
    daemon = serve(CONFIG)
    daemon.logs("registered with" if registered else "not now")
    assert daemon.stop(number) == 0
    assert os.listdir(peer.folder) == ["kubelet.sock"]


def test_a_crashs_socket_is_removed_but_no_one_elses(peer, serve):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(peer.folder / "other-plugin.sock"))
    crashed = serve(CONFIG)
    old = peer.plugin(NAME)
    crashed.stop(signal.SIGKILL)
    eventually(lambda: old.ended)
    assert old.path.exists()
    serve(CONFIG)
    new = peer.plugin(NAME, healthy("null"))
    assert set(os.listdir(peer.folder)) == {"kubelet.sock", "other-plugin.sock", new.path.name}


def test_the_older_instance_returns_when_the_newer_is_killed(peer, serve):
    older = serve(CONFIG)
    older.logs("registered with")
    newer = serve(None)
    newer.logs("registered with")
    newer.stop(signal.SIGKILL)
    eventually(lambda: peer.count(NAME) >= 3)
    peer.plugin(NAME, healthy("null"))


@pytest.mark.parametrize("format", ["json", "text"])
def test_a_log_event_is_one_line_whatever_a_device_is_called(peer, serve, dev, format):
    (dev / "a\nFORGED \x1b[31m%s").symlink_to("/dev/null")
    daemon = serve(f"resources: {{{NAME}: {{paths: '{dev}/*'}}}}", "--log-format", format)
    daemon.logs("registered with")
    (line,) = [line for line in daemon.log.splitlines() if "FORGED" in line]
    assert "\x1b" not in line
    if format == "json":
        assert (json.loads(line)["resource"], json.loads(line)["level"]) == (NAME, "info")


def test_the_log_level_hides_lesser_lines(peer, serve):
    daemon = serve(CONFIG, "--log-level", "error")
    peer.plugin(NAME)
    daemon.stop()
    assert daemon.log == ""


def test_a_folder_that_is_not_writable_is_explained(peer, spawn, folder):
    (folder / "config.yaml").write_text(CONFIG)
    peer.folder.chmod(0o555)
    without_privilege = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    daemon = spawn(
        *without_privilege, *HARDPOINT, "serve", "-c", folder / "config.yaml", "--plugin-dir", peer.folder, *LISTEN
    )
    daemon.logs(f"cannot create a socket in {peer.folder}: Permission denied.*UID {os.geteuid()}.*root.*SELinux")
    assert daemon.get("/readyz")[0] == 503
    peer.folder.chmod(0o755)
    peer.plugin(NAME)


def test_stuck_plugins_do_not_delay_the_exit(peer, spawn, folder):
    Path(folder / "stuck.py").write_text(f"""
import asyncio, threading
import hardpoint as hp

class Stuck(hp.Plugin):
    hook_timeout = 3600

    def discover(self):
        print("scanning", flush=True)
        threading.Event().wait()

    async def watch(self, changed):
        await asyncio.to_thread(threading.Event().wait)

    def on_stop(self):
        pass

hp.run({{"{NAME}": Stuck()}})
""")
    program = spawn(sys.executable, folder / "stuck.py", env={"HARDPOINT_PLUGIN_DIR": peer.folder})
    program.logs("scanning")
    assert program.stop() == 0
    assert "stuck in discover" in program.log


def test_the_soft_limit_of_descriptors_is_raised_and_a_low_hard_one_refused(peer, spawn, folder):
    resources = {f"lab.example/r{number}": {"fake": 1} for number in range(40)}
    (folder / "c.yaml").write_text(json.dumps({"resources": resources}))
    serve = [*HARDPOINT, "serve", "-c", folder / "c.yaml", "--plugin-dir", peer.folder]
    refused = spawn("prlimit", "--nofile=64:64", *serve)
    assert refused.popen.wait(20) == 2
    assert "40 resources need at least 104 open files, and this process may have 64" in refused.log
    daemon = spawn("prlimit", "--nofile=64:1024", *serve)
    for name in resources:
        peer.plugin(name)
    assert "Too many open files" not in daemon.log


def test_the_status_socket_and_the_links_return_when_the_run_folder_is_deleted(peer, serve, host, folder):
    host.usb("1-1", serial="A", nodes=["tty/ttyUSB0"])
    serve(f"resources: {{{NAME}: {{usb: {{serial: A, subsystem: tty}}}}}}", "--host-root", host.root)
    link = peer.plugin(NAME).allocate("A").devices[0].host_path
    for _ in range(2):
        shutil.rmtree(folder / "run")
        eventually(lambda: os.path.islink(link) and list(folder.glob("run/status/*")))
        assert f"{NAME}: registered" in hardpoint("status", "--kubelet-root", folder).stdout
