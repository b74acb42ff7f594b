import json

from tests.kit.command import HARDPOINT, hardpoint
from tests.kit.grpcio_plugin import GrpcioPlugin

NAME = "lab.example/thing"


def test_prints_lists_admits_pods_and_restarts_from_its_checkpoint(spawn, folder, plugin_dir):
    spec = {"containers": [{"name": "main", "resources": {"limits": {NAME: 1}}}]}
    (folder / "pod.json").write_text(json.dumps({"kind": "Pod", "metadata": {"name": "p"}, "spec": spec}))
    for ids, allocations in ((["a", "b"], 1), (["b", "a"], 0)):
        kubelet = spawn(*HARDPOINT, "kubelet", "--plugin-dir", plugin_dir, "--pods", folder / "pod.json")
        kubelet.logs("pod default/p: Pending")
        plugin = GrpcioPlugin(plugin_dir, NAME, ids).serve()
        assert plugin.register() is None
        kubelet.logs(f"{NAME}: registered(?s:.*)healthy: {', '.join(ids)}(?s:.*)T_IDS=a")
        assert len(plugin.calls) == allocations
        assert kubelet.stop() == 0
        plugin.stop()


def test_refuses_the_folder_of_a_live_kubelet(kubelet):
    plugin = GrpcioPlugin(kubelet.plugin_dir, NAME, ["a"]).serve()
    result = hardpoint("kubelet", "--plugin-dir", kubelet.plugin_dir)
    assert result.returncode == 2
    assert "a live kubelet answers" in result.stderr
    assert plugin.register() is None
    plugin.stop()
