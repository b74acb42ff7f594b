import gc
import json
import threading

import pytest

import hardpoint as hp
from hardpoint.sources import Counter
from tests.kit.waiting import eventually

NAME = "lab.example/seats"


def test_set_from_any_thread_grows_and_shrinks_at_once(kubelet):
    counter = Counter(2, prefix="seat-")
    kubelet.serve({NAME: counter})
    threading.Thread(target=counter.set, args=[3]).start()
    kubelet.wait_for(NAME, healthy=["seat-0", "seat-1", "seat-2"])
    counter.set(1)
    kubelet.wait_for(NAME, healthy=["seat-0"], unhealthy=0)
    for bad in (-1, "2", 10**9):
        with pytest.raises(hp.Error):
            counter.set(bad)


def test_follows_its_file_however_it_is_written(kubelet, folder, caplog):
    file = folder / "count"
    (folder / "c.yaml").write_text(f"resources: {{{NAME}: {{counter: {{file: count}}, env: {{SEAT: '{{id}}'}}}}}}")
    kubelet.serve(folder / "c.yaml")
    file.write_text("1\n")
    kubelet.wait_for(NAME, healthy=1)
    file.write_bytes(b"\xef\xbb\xbf 2\r\n")
    kubelet.wait_for(NAME, healthy=2)
    (folder / "new").write_text("3", encoding="utf-16")
    (folder / "new").rename(file)
    kubelet.wait_for(NAME, healthy=3)
    with file.open("w") as still_open:
        print(4, file=still_open, flush=True)
        kubelet.wait_for(NAME, healthy=4)
    file.unlink()
    file.symlink_to("..data/count")
    for count in (5, 6):  # As the kubelet updates a ConfigMap.
        (folder / f"..{count}").mkdir()
        (folder / f"..{count}/count").write_text(str(count))
        (folder / "..data_tmp").symlink_to(f"..{count}")
        (folder / "..data_tmp").rename(folder / "..data")
        kubelet.wait_for(NAME, healthy=count, unhealthy=0)
    for content, words in [("", "it is empty"), ("-1", "found '-1'"), ("1,000", "found '1,000'"), ("9" * 20, "4 MiB")]:
        file.write_text(content)
        eventually(lambda: any(words in line and "keeping the count at 6" in line for line in caplog.messages))
    assert kubelet.admit({NAME: 6}).container.env == {"SEAT": "0,1,2,3,4,5"}


def test_numbered_devices_take_placeholders_slots_and_cdi(peer, serve, folder):
    keys = "counter: {count: 3, prefix: s}, slots: 2, cdi: true, env: {SEAT: '{id}'}, mounts: ['/seats/{id}']"
    serve(f"resources: {{{NAME}: {{{keys}}}}}")
    client = peer.plugin(NAME)
    assert list(client.health) == ["s0", "s0::1", "s1", "s1::1", "s2", "s2::1"]
    answer = client.allocate("s2::1", "s0")
    assert (dict(answer.envs), [entry.name for entry in answer.cdi_devices]) == (
        {"SEAT": "s2,s0"},
        [f"{NAME}=s2", f"{NAME}=s0"],
    )
    (spec,) = [json.loads(path.read_text()) for path in folder.glob("cdi/*")]
    mounts = {device["name"]: device["containerEdits"]["mounts"][0]["hostPath"] for device in spec["devices"]}
    assert mounts == {"s0": "/seats/s0", "s1": "/seats/s1", "s2": "/seats/s2"}


def test_a_large_counter_with_a_placeholder_holds_no_object_for_each_id(kubelet, folder):
    def devices_in_memory():
        return sum(type(thing) is hp.Device for thing in gc.get_objects())

    (folder / "c.yaml").write_text(f"resources: {{{NAME}: {{counter: 5000, cdi: true, env: {{SEAT: '{{id}}'}}}}}}")
    before = devices_in_memory()
    kubelet.serve(folder / "c.yaml")
    assert devices_in_memory() - before < 10
