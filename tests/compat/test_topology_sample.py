import os

import pytest

from tests.kit.grpcio_kubelet import healthy, nodes, unhealthy

NAME = "acme.io/netCard"
ENV = {"DEVICE_RESOURCE_NAME": NAME}


def test_reads_this_hosts_entry_and_follows_edits(peer, compat, folder):
    file = folder / "acme_io_netCard.yaml"
    file.write_text(f"""
devices:
  '*': [{{id: other, healthy: true}}]
  {os.uname().nodename}:
    - {{id: port-4, healthy: true, numanode: 2, colour: red}}
    - {{id: 010, healthy: true, numanode: -1}}
    - {{id: off}}
""")
    daemon = compat("topology-sample", "--alsologtostderr", "-v=4", "--log_dir", "/x", "-C", folder, env=ENV)
    client = peer.plugin(NAME, healthy("port-4", "010") | unhealthy("off"))
    assert [[node.ID for node in device.topology.nodes] for device in client.lists[-1].devices] == [[2], [], [0]]
    answer = client.allocate("port-4", "010")
    assert nodes(answer) == [("/dev/null", "/dev/null", "rw")]
    assert dict(answer.envs) == {
        "_SAMPLE_DEVICE_RESOURCE": NAME,
        "_SAMPLE_DEVICE_ASSIGNED": "010",
        "_SAMPLE_DEVICE_NUMA_LOCALITY": "-1",
        "ACMEIONETCARD_PORT-4": "2",
        "ACMEIONETCARD_010": "-1",
    }
    file.write_text("devices: [")
    daemon.logs("keeping the last devices")
    file.write_text("devices: {'*': [{id: new, healthy: yes}]}")
    peer.plugin(NAME, healthy("new"))


def test_flags_beat_variables(peer, compat):
    compat("topology-sample", "-r", "a.b/c", "-G2", "--logtostderr=false", env=ENV | {"DEVICE_GENERATE_COUNT": "5"})
    peer.plugin("a.b/c", healthy("Dev-0", "Dev-1"))


@pytest.mark.parametrize(
    ("flags", "env", "content", "status", "words"),
    [
        ([], {}, None, 0, "nothing to do"),
        (["--nonsense"], ENV, None, 2, "--nonsense"),
        ([], ENV | {"DEVICE_GENERATE_COUNT": "x"}, None, 255, "DEVICE_GENERATE_COUNT is 'x'"),
        (["-C", "."], ENV, None, 255, "acme_io_netCard.yaml: cannot read"),
        (["-C", "."], ENV, "devices: {elsewhere: [{id: a}]}", 255, "no entry for this host"),
        (["-C", "."], ENV, "devices: {'*': []}", 255, "empty"),
        (["-C", "."], ENV, "devices:\n '*':\n - id: a\n - id: a", 255, ".yaml:4: devices.*: the ID 'a' is repeated"),
        (["-C", "."], ENV, "devices: {'*': [{healthy: true}]}", 255, "cannot be empty"),
    ],
)
def test_exit_statuses(compat, folder, flags, env, content, status, words):
    if content:
        (folder / "acme_io_netCard.yaml").write_text(content)
    daemon = compat("topology-sample", *flags, env=env, cwd=folder)
    assert daemon.popen.wait(20) == status
    assert words in daemon.log
