import json
from pathlib import Path

import grpc
import pytest

from tests.kit.grpcio_kubelet import healthy, unhealthy
from tests.kit.waiting import eventually

NAME = "lab.example/thing"


def config(health, source="fake: [a, b]"):
    return f"resources:\n  {NAME}:\n    {source}\n    health: {json.dumps(health)}"


def test_the_first_list_is_checked_and_devices_recover(peer, serve, folder):
    (folder / "a").write_text("ok\r\n")
    daemon = serve(config({"file": f"{folder}/{{id}}", "equals": "ok", "interval": "20ms"}))
    client = peer.plugin(NAME)
    assert [device.health for device in client.lists[0].devices] == ["Healthy", "Unhealthy"]
    (folder / "b").write_text("ok")
    (folder / "new").write_text("overheated")
    (folder / "new").rename(folder / "a")
    peer.plugin(NAME, unhealthy("a") | healthy("b"))
    with pytest.raises(grpc.RpcError, match="holds 'overheated', not 'ok'"):
        client.allocate("a")
    daemon.logs("device a is Unhealthy: its health check failed")


def test_thresholds_count_results_in_a_row(peer, serve, folder):
    """The check passes or fails by the next letter of a script, and reports which one."""
    script = "+--+--+---+-++"
    program = f'echo >>{folder}/runs; n=$(wc -l <{folder}/runs); echo run $n; [ "$(echo {script} | cut -c$n)" != - ]'
    health = {"command": ["sh", "-c", program], "interval": 0.03, "failureThreshold": 3, "successThreshold": 2}
    daemon = serve(config(health, "counter: 2"))
    eventually(lambda: (folder / "runs").exists() and len((folder / "runs").read_text()) > len(script) + 2)
    assert [message.devices[0].health for message in peer.plugin(NAME).lists] == ["Healthy", "Unhealthy", "Healthy"]
    assert "exited with status 1: run 10" in daemon.log


def test_a_check_that_cannot_run_means_unhealthy_and_arguments_stay_text(peer, serve, folder):
    serve(
        config({"command": ["test", "{id}", "=", "$(x); y"]}, "fake: ['$(x); y', other]")
        + """
  lab.example/broken: {fake: [a], health: {command: [/absent]}}"""
    ).logs("cannot run /absent: No such file")
    peer.plugin(NAME, healthy("$(x); y") | unhealthy("other"))


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_hung_checks_are_bounded_delay_no_allocation_and_die_with_their_children(peer, serve, folder):
    program = f"[ -e {folder}/hang ] || exit 0; sleep 600 & echo $! >>{folder}/pids; wait # {{id}}"
    daemon = serve(config({"command": ["sh", "-c", program], "interval": 0.01, "timeout": 2}, "fake: 20"))
    client = peer.plugin(NAME, healthy(*(f"Dev-{n}" for n in range(20))))
    (folder / "pids").touch()
    (folder / "hang").touch()
    first = eventually(lambda: len(pids := (folder / "pids").read_text().split()) >= 8 and pids)
    client.allocate("Dev-0")
    assert sum(map(alive, (folder / "pids").read_text().split())) <= 8
    daemon.logs("timed out after 2 s and was killed")
    eventually(lambda: not any(map(alive, first)))
    assert daemon.stop() == 0
    eventually(lambda: not any(map(alive, (folder / "pids").read_text().split())))
