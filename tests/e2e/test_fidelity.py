"""The embedded kubelet against the real one."""

import functools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from hardpoint.testing import Kubelet, PodError
from tests.kit.grpcio_plugin import GrpcioPlugin, device
from tests.kit.realnode import PODS, container, pod
from tests.kit.scenarios import CASES, SCENARIOS
from tests.kit.worlds import RUNNING, Real, play_embedded, returning_to

CHECKPOINT = "kubelet_internal_checkpoint"


@pytest.fixture(scope="module")
def play_real(cluster):
    """Plays all scenarios of a policy together, when the first of them is asked for."""

    @functools.cache
    def play_group(group):
        policy, scope, alone = group
        cluster.set_topology(policy, scope)

        def play(scenario):
            try:
                return Real(scenario.__name__, cluster).play(scenario)
            finally:
                if alone:
                    cluster.drain()

        with ThreadPoolExecutor(1 if alone else 6) as pool:
            played = {scenario: pool.submit(play, scenario) for scenario in SCENARIOS[group]}
        cluster.drain()
        return played

    yield lambda group, scenario: play_group(group)[scenario].result()
    cluster.set_topology("none")


@pytest.mark.parametrize(("group", "scenario"), CASES, ids=[scenario.__name__ for _, scenario in CASES])
def test_both_kubelets_agree(play_real, group, scenario):
    assert play_embedded(group, scenario) == play_real(group, scenario)


def test_each_reads_the_others_checkpoint(node, folder):
    node.set_topology("none")
    world = Real("checkpoints", node)
    devices = [device("é 1", 0, 1), device("b")]
    real_plugin = world.plugin(devices, prefer=lambda *asked: ["é 1"])
    assert world.admit(1) == RUNNING
    holder = node.api("GET", f"{PODS}/{world.last}")
    node.tool("kubelet", "stop")
    shutil.copy(node.plugin_dir / CHECKPOINT, folder)

    with Kubelet(folder) as kubelet:
        plugin = GrpcioPlugin(folder, world.resource(), devices[::-1]).serve()
        plugin.register()
        kubelet.wait_for(world.resource())
        assert kubelet.admit(holder).container.env == {"T_IDS": "é 1"}
        assert plugin.calls == []
        with pytest.raises(PodError, match="Available: 1"):
            kubelet.admit({world.resource(): 2})
        plugin.stop()

    assert (folder / CHECKPOINT).read_bytes() != (node.plugin_dir / CHECKPOINT).read_bytes()
    shutil.copy(folder / CHECKPOINT, node.plugin_dir)
    with returning_to(node.plugin_dir, [real_plugin]):
        node.tool("kubelet", "start")
    greedy = node.create(pod(container(limits={world.resource(): 2}), nodeName="realnode"))
    assert "Available: 1" in node.reaches(greedy, "Failed", "Running")["message"]
    assert world.held(world.last) == {"c0": [(["é 1"], [0]), (["é 1"], [1])]}
    real_plugin.stop()
