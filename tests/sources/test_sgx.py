import subprocess

import pytest

from hardpoint.sources import Sgx
from tests.kit.command import hardpoint
from tests.kit.sgx import sgx_machine

NAME = "lab.example/sgx"
MIB = 2**20


def test_bytes_are_added_before_rounding_and_new_nodes_get_aliases(kubelet, folder):
    sgx_machine(folder, [MIB * 3 // 2] * 2)
    (folder / "dev/sgx").mkdir()
    (folder / "var/run/aesmd").mkdir(parents=True)
    kubelet.serve({NAME: Sgx(aesm=True, host_root=folder)})
    kubelet.wait_for(NAME, healthy=["0", "1", "2"])
    container = kubelet.admit({NAME: 2}).container
    assert container.env == {"SGX_VISIBLE_DEVICES": "0,1"}
    assert container.mounts == [("/var/run/aesmd", "/var/run/aesmd", True)]
    assert container.nodes == [
        ("/dev/sgx_enclave", "/dev/sgx_enclave", "rw"),
        ("/dev/sgx_provision", "/dev/sgx_provision", "rw"),
        ("/dev/sgx_enclave", "/dev/sgx/enclave", "rw"),
        ("/dev/sgx_provision", "/dev/sgx/provision", "rw"),
    ]


def test_an_old_driver_with_a_given_size_goes_and_returns(kubelet, folder):
    sgx_machine(folder, [], ["isgx", "gsgx"])
    kubelet.serve({NAME: Sgx(size=64, unit=16, host_root=folder)})
    assert [node.host_path for node in kubelet.admit({NAME: 1}).container.nodes] == ["/dev/isgx", "/dev/gsgx"]
    (folder / "dev/isgx").unlink()
    kubelet.wait_for(NAME, healthy=0, unhealthy=4)
    (folder / "dev/isgx").touch()
    kubelet.wait_for(NAME, healthy=4)


@pytest.mark.parametrize("kind", ["enclave", "provision"])
def test_intels_resources_need_both_nodes(kubelet, folder, kind):
    sgx_machine(folder, [], ["sgx_enclave"])
    kubelet.serve({NAME: Sgx(kind, host_root=folder)})
    assert kubelet.wait_for(NAME) == {}
    (folder / "dev/sgx_provision").touch()
    kubelet.wait_for(NAME, healthy=110)
    container = kubelet.admit({NAME: 1}).container
    assert (container.ids[NAME], container.env) == ([f"sgx-{kind}-0"], {})
    assert container.nodes == [(f"/dev/sgx_{kind}", f"/dev/sgx_{kind}", "rw")]


def test_a_huge_request_still_starts(kubelet, folder):
    kubelet.serve({NAME: Sgx(host_root=sgx_machine(folder, [65_536 * MIB]))})
    env = kubelet.admit({NAME: 30_000}).container.env
    subprocess.run(["/bin/true"], env=env, check=True)
    visible = env["SGX_VISIBLE_DEVICES"].split(",")
    assert visible == list(map(str, range(len(visible))))
    assert len(visible) > 23_000


@pytest.mark.parametrize(("sgx", "status", "words"), [("epc", 1, "`unit` key"), ("{unit: 1Gi}", 0, "512 devices")])
def test_a_unit_is_the_way_past_4_mib(folder, sgx, status, words):
    sgx_machine(folder, [512 * 1024 * MIB])
    (folder / "c.yaml").write_text(f"resources: {{{NAME}: {{sgx: {sgx}}}}}")
    result = hardpoint("try", "-c", folder / "c.yaml", "--host-root", folder)
    assert result.returncode == status
    assert words in result.stdout
