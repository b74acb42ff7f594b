"""What a health command leaves behind, and what it must leave alone."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.kit.command import HARDPOINT
from tests.kit.grpcio_kubelet import healthy, unhealthy
from tests.kit.waiting import eventually

NAME = "lab.example/thing"
AS_PID_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
# Processes that leave the group, the session and the environment, in turn.
ESCAPES = "timeout 600 sleep 600 & setsid sleep 600 & env -i setsid sleep 600 &"


def config(script, source="fake: [a]", **health):
    health = {"command": ["sh", "-c", script], "interval": 3600, **health}
    return f"resources:\n  {NAME}:\n    {source}\n    health: {json.dumps(health)}"


def processes():
    """PID → (name, state, parent)."""
    found = {}
    for path in Path("/proc").glob("[0-9]*"):
        try:
            head, _, tail = (path / "stat").read_text().rpartition(")")
        except OSError:
            continue
        found[int(path.name)] = head.partition("(")[2], tail.split()[0], int(tail.split()[1])
    return found


def descendants(ancestor):
    table, family = processes(), {ancestor}
    while more := {pid for pid, (_, _, parent) in table.items() if parent in family} - family:
        family |= more
    return {pid: table[pid][:2] for pid in family - {ancestor}}


def sleepers(ancestor, count):
    def found():
        pids = [pid for pid, (name, _) in descendants(ancestor).items() if name == "sleep"]
        return len(pids) == count and pids

    return eventually(found, seen=lambda: descendants(ancestor))


def living(pids):
    return [pid for pid, (_, state, _) in processes().items() if pid in pids and state != "Z"]


@pytest.fixture
def gate(folder):
    """A script waits at `read _ <gate` until the test writes a line."""
    os.mkfifo(folder / "gate")
    return folder / "gate"


@pytest.fixture
def serve_as_pid_1(spawn, folder, plugin_dir):
    if subprocess.run([*AS_PID_1, "true"], capture_output=True).returncode:
        assert not os.environ.get("CI"), "CI has to be able to make a PID namespace"
        pytest.skip("this user cannot make a PID namespace")

    def start(text):
        (folder / "config.yaml").write_text(text)
        outer = spawn(*AS_PID_1, *HARDPOINT, "serve", "-c", folder / "config.yaml", "--plugin-dir", plugin_dir)
        outer.logs("serves")
        (pid,) = [pid for pid, (_, _, parent) in processes().items() if parent == outer.pid]
        return outer, pid

    return start


def test_a_lost_exit_status_fails_the_check_and_the_next_one_runs(peer, serve, folder, gate):
    (folder / "library.py").write_text("""
import signal
import hardpoint as hp

def toggle(*_):
    ignores = signal.signal(signal.SIGCHLD, signal.SIG_IGN) != signal.SIG_IGN
    if not ignores:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    print("ignores SIGCHLD:", ignores, flush=True)

class Things(hp.Plugin):
    async def discover(self):
        signal.signal(signal.SIGUSR1, toggle)
        return [hp.Device("a")]
""")
    script = f"[ -e {folder}/slow ] || exit 0; rm {folder}/slow; sleep 600 & read _ <{gate}"
    daemon = serve(config(script, "python: library:Things", interval=0.02, timeout=60))
    peer.plugin(NAME, healthy("a"))
    (folder / "slow").touch()
    left = sleepers(daemon.pid, 1)
    daemon.popen.send_signal(signal.SIGUSR1)
    daemon.logs("ignores SIGCHLD: True")
    gate.write_text("\n")
    daemon.logs("the exit status of sh was lost: .*SIGCHLD")
    peer.plugin(NAME, unhealthy("a"))
    assert not living(left)
    daemon.popen.send_signal(signal.SIGUSR1)
    peer.plugin(NAME, healthy("a"))


def test_a_signal_to_the_daemon_ends_what_left_the_session(serve):
    daemon = serve(config(f"{ESCAPES} wait", timeout=60))
    left = sleepers(daemon.pid, 3)
    assert daemon.stop() == 0
    assert not living(left)


@pytest.mark.parametrize("ending", ["exit", "timeout", "cancellation"])
def test_as_pid_1_neither_child_nor_zombie_is_left(peer, serve_as_pid_1, folder, gate, ending):
    script = f"(setsid true &); (timeout 600 true &); {ESCAPES} read _ <{gate}"
    if ending == "exit":  # An orphan with neither session nor environment cannot be told from a plugin's process.
        script = "exec >/dev/null 2>&1; " + script.replace("env -i setsid", "env -i timeout 600")
    daemon, pid = serve_as_pid_1(config(script, timeout=2 if ending == "timeout" else 60))
    if ending == "timeout":
        daemon.logs("timed out after 2 s")
    else:
        sleepers(pid, 3)
        eventually(lambda: ("true", "Z") in descendants(pid).values())
    if ending == "exit":
        gate.write_text("\n")
        peer.plugin(NAME, healthy("a"))
    if ending == "cancellation":
        (folder / "new").write_text(f"resources: {{{NAME}: {{fake: [b]}}}}")
        (folder / "new").rename(folder / "config.yaml")
    eventually(lambda: not descendants(pid), seen=lambda: descendants(pid))


def test_as_pid_1_a_plugin_keeps_its_processes_and_their_statuses(peer, serve_as_pid_1, folder, gate):
    (folder / "parent.py").write_text("""
import os, subprocess
import hardpoint as hp

class Things(hp.Plugin):
    def discover(self):
        return [hp.Device("a")]

    def on_allocate(self, request):
        if not hasattr(self, "children"):
            commands = [["sh", "-c", "exit 7"], ["sleep", "600"]]
            self.children = [subprocess.Popen(c, start_new_session=own) for c in commands for own in (False, True)]
            for child in self.children[:2]:
                os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            return None
        return hp.Edits(env={"STATUSES": str([child.poll() for child in self.children])})
""")
    script = f"[ -e {folder}/slow ] || exit 0; rm {folder}/slow; setsid sleep 600 & read _ <{gate}; exit 1"
    _, pid = serve_as_pid_1(config(script, "python: parent:Things", interval=0.2, timeout=60))
    client = peer.plugin(NAME, healthy("a"))
    (folder / "slow").touch()
    sleepers(pid, 1)
    client.allocate("a")
    gate.write_text("\n")
    eventually(lambda: [message.devices[0].health for message in client.lists] == ["Healthy", "Unhealthy", "Healthy"])
    assert client.allocate("a").envs["STATUSES"] == "[7, 7, None, None]"
    sleepers(pid, 2)


def test_a_fork_that_hangs_delays_nothing_and_its_process_is_killed(peer, serve, folder, gate):
    (folder / "hung_mount.py").write_text(f"""
import sys
import hardpoint as hp

def hang(event, arguments):
    if event == "subprocess.Popen":
        open("{gate}").read()
    if event == "os.killpg":
        print("killed", arguments[0], flush=True)

class Things(hp.Plugin):
    def discover(self):
        return [hp.Device("a")]

sys.addaudithook(hang)
""")
    daemon = serve(config("sleep 600", "python: hung_mount:Things", timeout=0.05), "--listen", "127.0.0.1:0")
    daemon.logs("sh timed out")
    assert daemon.get("/healthz")[0] == 200
    gate.write_text("\n")
    late = int(daemon.logs(r"killed (\d+)")[1])
    eventually(lambda: late not in processes())
