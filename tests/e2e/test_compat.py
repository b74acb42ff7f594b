from tests.kit.command import HARDPOINT
from tests.kit.realnode import container, pod
from tests.kit.sgx import sgx_machine
from tests.kit.waiting import eventually

COMPAT = [*HARDPOINT, "compat"]


def test_topology_sample_is_admitted_and_refused_by_numa_node(node, folder):
    node.set_topology("single-numa-node")
    devices = ", ".join(f"{{id: d{n}, healthy: true, numanode: {numa}}}" for n, numa in enumerate([0, 1, 1]))
    (folder / "acme_io_card.yaml").write_text(f"devices: {{realnode: [{devices}]}}")
    node.spawn(*COMPAT, "topology-sample", "-r", "acme.io/card", "-C", folder)
    node.offers("acme.io/card", 3)
    too_wide = node.create(pod(container(limits={"acme.io/card": 3})))
    assert node.reaches(too_wide, "Failed", "Running")["reason"] == "TopologyAffinityError"
    assert node.output({"acme.io/card": 2}, "echo $ACMEIOCARD_D1 $ACMEIOCARD_D2") == "1 1"
    node.set_topology("none")


def test_kubernetes_sample_registers_when_its_file_is_deleted(node, folder):
    (folder / "control").touch()
    daemon = node.spawn(*COMPAT, "kubernetes-sample", env={"REGISTER_CONTROL_FILE": folder / "control"})
    daemon.logs("waiting with the registration")
    (folder / "control").unlink()
    assert node.output({"example.com/resource": 2}, "echo /tmp/Dev-*") == "/tmp/Dev-1 /tmp/Dev-2"
    node.run("rm", "/tmp/Dev-1", "/tmp/Dev-2")


def test_alibaba_sgx_starts_a_pod_whose_ids_pass_the_limit_of_a_variable(node, folder):
    sgx_machine(folder, [2**35] * 2)
    node.plug("/dev/sgx_enclave")
    node.plug("/dev/sgx_provision")
    node.spawn(*COMPAT, "alibaba-sgx", "--host-root", folder)
    shown = node.output({"alibabacloud.com/sgx_epc_MiB": 30_000}, "echo /dev/sgx/* ${#SGX_VISIBLE_DEVICES}").split()
    assert shown[:2] == ["/dev/sgx/enclave", "/dev/sgx/provision"]
    assert 131_000 < int(shown[2]) < 131_072


def test_azure_nic_follows_a_real_node_info(node):
    group, nic = "multitenancy.acn.azure.com", "acn.azure.com/vnet-nic"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": "NodeInfo", "plural": "nodeinfo"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    node.api("POST", definitions, {"metadata": {"name": f"nodeinfo.{group}"}, "spec": definition})
    infos = f"/apis/{group}/v1alpha1/nodeinfo"
    eventually(lambda: node.api("GET", infos))
    node.spawn(*COMPAT, "azure-nic", env={"NODENAME": "realnode"}).logs("lacks the label")
    node.run("kubectl", "label", "node", "realnode", "kubernetes.azure.com/podnetwork-multi-tenancy-enabled=true")
    info = {"apiVersion": f"{group}/v1alpha1", "kind": "NodeInfo", "metadata": {"name": "realnode"}}
    node.api("POST", infos, {**info, "status": {"deviceInfos": [{"deviceType": nic}]}})
    assert node.output({nic: 1}, "grep -a -o 'NIC-0=NIC-.' /proc/1/environ; true") == "NIC-0=NIC-0"
    more = {"status": {"deviceInfos": [{"deviceType": nic}] * 3}}
    node.api("PATCH", f"{infos}/realnode", more, "application/merge-patch+json")
    node.offers(nic, 3)
