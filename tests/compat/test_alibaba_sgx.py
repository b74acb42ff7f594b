import signal

import pytest

from tests.kit.grpcio_kubelet import healthy
from tests.kit.sgx import sgx_machine
from tests.kit.waiting import eventually

NAME = "alibabacloud.com/sgx_epc_MiB"


@pytest.mark.parametrize(
    ("flag", "mounts"), [("-enable-aesm-socket-attach", 1), ("--enable-aesm-socket-attach=false", 0)]
)
def test_serves_and_obeys_signals(peer, compat, folder, flag, mounts):
    (sgx_machine(folder) / "var/run/aesmd").mkdir(parents=True)
    daemon = compat("alibaba-sgx", flag, "--host-root", folder)
    answer = peer.plugin(NAME, healthy("0", "1")).allocate("1", "0")
    assert (dict(answer.envs), len(answer.devices), len(answer.mounts)) == ({"SGX_VISIBLE_DEVICES": "1,0"}, 4, mounts)
    daemon.popen.send_signal(signal.SIGHUP)
    eventually(lambda: peer.count(NAME) >= 2)
    assert daemon.stop(signal.SIGQUIT) == 0


@pytest.mark.parametrize(
    ("sizes", "nodes", "flags", "words"),
    [
        ([], [], [], "has no SGX"),
        ([2**20], ["gsgx"], [], "driver is not loaded"),
        ([], ["isgx"], [], "--epc-size"),
        ([], ["isgx"], ["--epc-size", "lots"], "--epc-size: 'lots'"),
    ],
)
def test_missing_hardware_is_a_plain_message(compat, folder, sizes, nodes, flags, words):
    daemon = compat("alibaba-sgx", "--host-root", sgx_machine(folder, sizes, nodes), *flags)
    assert daemon.popen.wait(20) == 2
    assert words in daemon.log
