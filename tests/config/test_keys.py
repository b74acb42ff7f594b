"""What each key does to a container."""

import codecs
import json

import pytest

from tests.kit.grpcio_kubelet import healthy, nodes, unhealthy

NAME = "lab.example/thing"


def test_every_key_reaches_the_container(peer, serve):
    serve(f"""
version: 1
resources:
  {NAME}:
    paths: [/dev/null, /dev/zero]
    slots: "2"
    containerPath: /dev/thing
    permissions: r
    sharedPaths: [/dev/ful?, /dev/absent]
    env: {{IDS: "{{id}}", MODE: 0403, FLAG: no, JSON: '{{{{"at": "{{path}}"}}}}'}}
    mounts: [/opt/lib, {{hostPath: "/srv/{{name}}", containerPath: /data, readOnly: true}}]
    annotations: {{lab.example/name: "{{name}}"}}
""")
    answer = peer.plugin(NAME, healthy("null", "null::1", "zero", "zero::1")).allocate("zero::1", "null")
    assert nodes(answer) == [
        ("/dev/zero", "/dev/thing", "r"),
        ("/dev/null", "/dev/thing1", "r"),
        ("/dev/full", "/dev/full", "r"),
    ]
    assert dict(answer.envs) == {
        "IDS": "zero,null",
        "MODE": "0403",
        "FLAG": "no",
        "JSON": '{"at": "/dev/zero"},{"at": "/dev/null"}',
    }
    assert [(m.host_path, m.container_path, m.read_only) for m in answer.mounts] == [
        ("/opt/lib", "/opt/lib", False),
        ("/srv/zero", "/data", True),
        ("/srv/null", "/data1", True),
    ]
    assert dict(answer.annotations) == {"lab.example/name": "zero,null"}


def test_container_paths_of_folders_and_groups(peer, serve, dev):
    (dev / "snd/sub").mkdir(parents=True)
    for name in ("snd/c0", "snd/p0", "snd/sub/x"):
        (dev / name).symlink_to("/dev/null")
    serve(f"""
resources:
  lab.example/folder: {{paths: {dev}/snd, containerPath: /dev/snd}}
  lab.example/group: {{paths: ["{dev}/snd/c{{n}}", "{dev}/snd/p{{n}}"], containerPath: "/dev/card{{n}}/"}}
""").logs("lab.example/folder and lab.example/group both claim")
    folder = peer.plugin("lab.example/folder")
    assert [path for _, path, _ in nodes(folder.allocate(*folder.health))] == [
        "/dev/snd/c0",
        "/dev/snd/p0",
        "/dev/snd/sub/x",
    ]
    group = peer.plugin("lab.example/group", healthy("n-0"))
    assert [path for _, path, _ in nodes(group.allocate("n-0"))] == ["/dev/card0/c0", "/dev/card0/p0"]


def test_hosts_choose_where_a_resource_is_served(peer, serve):
    daemon = serve(
        """
resources:
  lab.example/there: {python: "absent:OnOtherHosts", hosts: gpu-*}
  lab.example/here: {paths: /dev/null, hosts: [other, "edge-?"]}
""",
        env={"NODE_NAME": "edge-1"},
    )
    peer.plugin("lab.example/here")
    assert "lab.example/there: not served here" in daemon.log


def test_a_python_class_beside_the_config_gets_options_and_its_text_stays_text(peer, serve, folder):
    (folder / "radios.py").write_text("""
import hardpoint as hp

class Radios(hp.Plugin):
    def __init__(self, count, vendor, fast, serial):
        assert (count, vendor, fast) == (2, "0403", True)
        self.serial = serial

    def discover(self):
        node = hp.DeviceNode("/dev/null")
        return [hp.Device("a", attributes={"serial": self.serial}, edits=hp.Edits([node])), hp.Device("b")]
""")
    daemon = serve(f"""
resources:
  {NAME}:
    python: radios:Radios
    options: {{count: 2, vendor: 0403, fast: true, serial: "../../{{id}}"}}
    containerPath: "/dev/radio/{{serial}}"
    env: {{SERIAL: "{{serial}}"}}
""")
    answer = peer.plugin(NAME, healthy("a") | unhealthy("b")).allocate("a")
    assert nodes(answer) == [("/dev/null", "/dev/radio/.._.._{id}", "rw")]
    assert dict(answer.envs) == {"SERIAL": "../../{id}"}
    daemon.logs("device b found, Unhealthy: it has no {serial}")


CLEAN = f"resources:\n  {NAME}:\n    paths: /dev/null\n    slots: 2\n    env:\n      A: é😀\n"
AS_JSON = {"resources": {NAME: {"paths": "/dev/null", "slots": 2, "env": {"A": "é😀"}}}}
SAVED = {
    "bom and crlf": codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "separators": f"---\n# note\n---\n{CLEAN}\t\n---\n".encode(),
    "latin-1 comment": b"# caf\xe9\n" + CLEAN.encode(),
    "anchors": f"x-base: &base {{slots: 2, paths: /dev/zero}}\n{CLEAN.replace('slots: 2', '<<: *base')}".encode(),
    "json with tabs": ("\t" + json.dumps(AS_JSON, indent="\t")).encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it(kubelet, folder, saved):
    (folder / "config").write_bytes(saved)
    kubelet.serve(folder / "config")
    assert kubelet.admit({NAME: 2}).container.env == {"A": "é😀"}
