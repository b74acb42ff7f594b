import pytest

import hardpoint as hp
from hardpoint.sources import Fake
from hardpoint.testing import PodError

NAME = "lab.example/gpu"


def serve(kubelet, folder, fake):
    (folder / "c.yaml").write_text(f"resources: {{{NAME}: {{fake: {fake}}}}}")
    kubelet.serve(folder / "c.yaml")


@pytest.mark.kubelet(topology_policy="single-numa-node")
def test_listed_devices_have_health_and_numa_nodes(kubelet, folder):
    serve(kubelet, folder, "[{id: 007, numaNodes: [0]}, {id: b, numaNodes: 1}, {id: c, healthy: false}]")
    assert kubelet.wait_for(NAME) == {"007": True, "b": True, "c": False}
    with pytest.raises(PodError, match="TopologyAffinityError"):
        kubelet.admit({NAME: 2})


def test_a_file_in_the_faults_folder_flips_a_device(kubelet, folder):
    serve(kubelet, folder, "{count: 2, faults: faults}")
    (folder / "faults").mkdir()
    (folder / "faults/Dev-1").touch()
    kubelet.wait_for(NAME, healthy=["Dev-0"], unhealthy=["Dev-1"])
    (folder / "faults/Dev-1").unlink()
    kubelet.wait_for(NAME, healthy=2)


def test_python_flips_a_device(kubelet):
    fake = Fake([hp.Device("a"), hp.Device("b", healthy=False)])
    kubelet.serve({NAME: fake})
    fake.set_healthy("a", False)
    fake.set_healthy("b", True)
    kubelet.wait_for(NAME, healthy=["b"], unhealthy=["a"])
    with pytest.raises(hp.Error, match="no fake device 'c'"):
        fake.set_healthy("c", True)
