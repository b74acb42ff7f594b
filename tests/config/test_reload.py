import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit.command import HARDPOINT, hardpoint
from tests.kit.grpcio_kubelet import healthy, unhealthy
from tests.kit.waiting import eventually

A, B, C = (f"lab.example/{name}" for name in "abc")


def test_only_the_difference_is_applied(peer, serve, folder):
    daemon = serve(
        f"resources:\n  {A}: {{fake: 1}}\n  {B}: {{paths: [/dev/null, /dev/zero]}}\n  {C}: {{fake: 1, cdi: true}}"
    )
    untouched, changed, removed = (peer.plugin(name) for name in (A, B, C))
    assert list(folder.glob("cdi/*"))
    (folder / "config.yaml").write_text(
        f"resources:\n  {A}: {{fake: '1'}}\n  {B}: {{paths: /dev/null, slots: 2, env: {{A: new}}}}\n"
        "  a.b/new: {fake: 2}"
    )
    assert peer.plugin(B, healthy("null", "null::1")) is changed
    assert dict(changed.allocate("null").envs) == {"A": "new"}
    peer.plugin("a.b/new")
    daemon.logs(f"{C}: no longer served")
    assert (removed.path.exists(), list(folder.glob("cdi/*"))) == (False, [])
    assert (len(untouched.lists), len(changed.lists), peer.count(A), peer.count(B)) == (1, 2, 1, 1)


def test_an_edit_that_keeps_the_source_keeps_unplugged_devices(peer, serve, folder, dev):
    (dev / "x").symlink_to("/dev/null")
    serve(f"resources: {{{A}: {{paths: {dev}/x}}}}")
    (id,) = peer.plugin(A).health
    (dev / "x").unlink()
    peer.plugin(A, unhealthy(id))
    (folder / "config.yaml").write_text(
        f"resources: {{{A}: {{paths: {dev}/x, slots: 2, health: {{file: {dev}/ok, interval: 0.01}}}}}}"
    )
    peer.plugin(A, unhealthy(id, f"{id}::1"))
    (dev / "ok").touch()
    (dev / "x").symlink_to("/dev/null")
    peer.plugin(A, healthy(id, f"{id}::1"))


def test_no_allocation_fails_while_a_plugin_is_replaced(peer, serve, folder):
    (folder / "exclusive.py").write_text("""
import time, hardpoint as hp

opened = []

class Exclusive(hp.Plugin):
    def __init__(self, number):
        self.number = number

    def on_start(self):
        assert not opened
        time.sleep(0.02)
        opened.append(self)

    def on_stop(self):
        opened.remove(self)

    def discover(self):
        return [hp.Device("a")]

    def on_allocate(self, request):
        time.sleep(0.005)
        assert opened == [self]
        return hp.Edits(env={"N": str(self.number)})
""")

    def config(number):
        return f"resources: {{{A}: {{python: 'exclusive:Exclusive', options: {{number: {number}}}}}}}"

    daemon = serve(config(0))
    client = peer.plugin(A)
    with ThreadPoolExecutor() as pool:
        for number in map(str, range(1, 5)):
            askers = [pool.submit(eventually, lambda: client.allocate("a").envs["N"] == number) for _ in range(3)]
            (folder / "config.yaml").write_text(config(number))
            assert all(asker.result() for asker in askers)
    assert (peer.count(A), len(client.lists)) == (1, 1)
    assert "ERROR" not in daemon.log


def test_a_broken_file_keeps_the_last_good_config_and_shows_everywhere(peer, serve, folder):
    daemon = serve(f"resources: {{{A}: {{fake: 1}}}}", "--listen", "127.0.0.1:0")
    peer.plugin(A)
    for broken, words in [
        (f"resources:\n  {A}: {{fkae: 2}}", "config.yaml:2: .*did you mean 'fake'"),
        ("", "is empty"),
        (None, "cannot read"),
    ]:
        (folder / "config.yaml").unlink() if broken is None else (folder / "config.yaml").write_text(broken)
        daemon.logs(f"{words}.*keeping the last good config")
    assert "hardpoint_config_last_reload_successful 0.0" in daemon.get("/metrics")[1]
    assert "The config is broken" in hardpoint("status", "--kubelet-root", folder).stdout
    assert daemon.get("/readyz")[0] == 200
    (folder / "config.yaml").write_text(f"resources: {{{A}: {{fake: 2}}}}")
    peer.plugin(A, healthy("Dev-0", "Dev-1"))
    daemon.popen.send_signal(signal.SIGHUP)
    eventually(lambda: 'hardpoint_config_reloads_total{result="success"} 2.0' in daemon.get("/metrics")[1])
    assert 'hardpoint_config_reloads_total{result="failure"} 3.0' in daemon.get("/metrics")[1]
    assert peer.count(A) == 1


def test_a_new_source_that_fails_never_hands_out_the_old_ones_devices(peer, serve, folder):
    (folder / "broken.py").write_text(
        "import hardpoint\nclass Broken(hardpoint.Plugin):\n    discover = lambda self: 1 / 0"
    )
    serve(f"resources: {{{A}: {{paths: /dev/null}}}}")
    peer.plugin(A)
    (folder / "config.yaml").write_text(f"resources: {{{A}: {{python: 'broken:Broken'}}}}")
    peer.plugin(A, unhealthy("null"))


def test_devices_stay_healthy_while_an_edited_check_first_runs(peer, serve, folder):
    check = "{command: [sh, -c, sleep 600, '{id}'], timeout: 1h}"
    daemon = serve(f"resources: {{{A}: {{fake: [a]}}}}")
    client = peer.plugin(A)
    (folder / "config.yaml").write_text(f"resources: {{{A}: {{fake: [a, b], health: {check}}}}}")
    peer.plugin(A, healthy("a") | unhealthy("b"))
    client.allocate("a")
    assert (len(client.lists), daemon.stop()) == (2, 0)


def test_a_constructor_that_hangs_stalls_no_other_resource(peer, serve, folder):
    (folder / "slow.py").write_text("import threading\nprint('importing', flush=True)\nthreading.Event().wait()")
    daemon = serve(f"resources: {{{A}: {{paths: /dev/null}}}}")
    client = peer.plugin(A)
    (folder / "config.yaml").write_text(f"resources: {{{A}: {{paths: /dev/null}}, {B}: {{python: 'slow:Slow'}}}}")
    daemon.logs("importing")
    assert len(client.allocate("null").devices) == 1
    assert daemon.stop() == 0


def test_the_config_is_followed_after_the_working_folder_is_removed(peer, spawn, folder):
    (folder / "cwd").mkdir()
    (folder / "cwd/c.yaml").write_text(f"resources: {{{A}: {{fake: 1}}}}")
    daemon = spawn(*HARDPOINT, "serve", "-c", "c.yaml", "--plugin-dir", peer.folder, cwd=folder / "cwd")
    peer.plugin(A)
    shutil.rmtree(folder / "cwd")
    daemon.logs(f"{folder}/cwd/c.yaml: cannot read it.*keeping the last good config")
    (folder / "cwd").mkdir()
    (folder / "cwd/c.yaml").write_text(f"resources: {{{A}: {{fake: 2}}}}")
    peer.plugin(A, healthy("Dev-0", "Dev-1"))


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("def __getattr__(name): raise ImportError('no vendor library')", "ImportError: no vendor library"),
        ("def __getattr__(name): raise SystemExit(3)", "SystemExit: 3"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    ],
)
def test_whatever_a_module_raises_the_last_good_config_stays(peer, serve, folder, module, words):
    (folder / "lazy.py").write_text(module)
    daemon = serve(f"resources: {{{A}: {{fake: 1}}}}")
    client = peer.plugin(A)
    (folder / "config.yaml").write_text(f"resources: {{{A}: {{python: 'lazy:Radios'}}}}")
    daemon.logs(f"config.yaml:1: .*{words}.*keeping the last good config")
    client.allocate("Dev-0")


SLOW_TO_STOP = """
import os, time, hardpoint as hp

def note(text):
    with open(os.path.dirname(__file__) + "/calls", "a") as calls:
        print(text, file=calls)

class Slow(hp.Plugin):
    def __init__(self, name):
        self.name = name

    def discover(self):
        return [hp.Device("a"), hp.Device("b")]

    def on_stop(self):
        note(f"stop {self.name}")
        while not os.path.exists(os.path.dirname(__file__) + "/go"):
            time.sleep(0.005)

    async def on_prefer(self, choice):
        note(f"prefer {self.name}")
        return ["b"]

    async def on_prepare(self, request):
        note(f"prepare {self.name}")
"""


@pytest.mark.parametrize(
    ("hook", "call"),
    [("prefer", lambda client: client.prefer(["a", "b"], 1)), ("prepare", lambda client: client.pre_start("a"))],
)
def test_a_call_during_a_reload_waits_for_the_new_plugin(peer, serve, folder, hook, call):
    (folder / "slow.py").write_text(SLOW_TO_STOP)
    (folder / "calls").touch()
    serve(f"resources: {{{A}: {{python: 'slow:Slow', options: {{name: old}}}}}}")
    client = peer.plugin(A)
    (folder / "config.yaml").write_text(f"resources: {{{A}: {{python: 'slow:Slow', options: {{name: new}}}}}}")
    eventually((folder / "calls").read_text)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(call, client)
        eventually(answer.running)
        for _ in range(50):  # These share its connection, so by their end it has arrived.
            client.options()
        (folder / "go").touch()
        answer.result()
    assert (folder / "calls").read_text().splitlines() == ["stop old", f"{hook} new"]


def test_a_resource_that_is_slow_to_leave_delays_no_later_edit(peer, serve, folder):
    (folder / "slow.py").write_text(SLOW_TO_STOP)
    daemon = serve(f"resources: {{{A}: {{python: 'slow:Slow', options: {{name: old}}}}}}")
    peer.plugin(A)
    (folder / "config.yaml").write_text("resources: {}")
    eventually((folder / "calls").exists)
    (folder / "config.yaml").write_text(f"resources: {{{A}: {{fake: 1}}, {B}: {{fake: 1}}}}")
    peer.plugin(B)
    assert ("no longer served" in daemon.log, peer.count(A)) == (False, 1)
    (folder / "go").touch()
    peer.plugin(A, healthy("Dev-0"))
