import signal
from concurrent.futures import ThreadPoolExecutor

from tests.kit.command import hardpoint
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
