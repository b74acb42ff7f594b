"""No task dies unseen, and the suite's own guard notices one that does, or a blocked event loop."""

import asyncio
import subprocess
import sys
import threading

import pytest

from hardpoint.host import files
from hardpoint.ledger.host_files import HostFiles
from hardpoint.tasks import TaskGroup, forever
from hardpoint.threads import Lane
from tests.kit.grpcio_kubelet import healthy
from tests.kit.sdk import Sdk, Shelf

NAME = "lab.example/thing"


def take(breaches):
    found = breaches.read_text()
    breaches.write_text("")
    return found


async def fail():
    raise KeyError("a bug")


async def test_a_childs_failure_interrupts_its_owner_and_ends_its_siblings():
    with pytest.raises(KeyError, match="a bug"):
        async with TaskGroup() as tasks:
            sibling = tasks.start(forever())
            tasks.start(fail())
            await forever()
    assert sibling.cancelled()
    assert not asyncio.current_task().cancelling()


async def test_a_child_that_a_stray_cancellation_ends_has_failed():
    stray = asyncio.get_running_loop().create_future()

    async def wait_for_it():
        await stray

    with pytest.raises(RuntimeError, match="not meant for it"):
        async with TaskGroup() as tasks:
            tasks.start(wait_for_it())
            stray.cancel()
            await forever()


async def test_a_failure_while_the_owner_is_cancelled_hides_neither(breaches):
    begun = asyncio.Event()

    async def fail_in_clean_up():
        try:
            begun.set()
            await forever()
        finally:
            await fail()

    async def own():
        async with TaskGroup() as tasks:
            tasks.start(fail_in_clean_up())
            await forever()

    owner = asyncio.create_task(own())
    await begun.wait()
    owner.cancel()
    await asyncio.wait([owner])
    assert owner.cancelled()
    assert "KeyError: 'a bug'" in take(breaches)


async def test_a_lane_that_is_stuck_holds_up_only_its_own_jobs():
    release, stuck = threading.Event(), Lane(3)
    begun = []
    waits = [stuck.run(lambda: begun.append(1) or release.wait()) for _ in range(10)]
    while len(begun) < 3:
        assert await Lane().run(sum, [1, 2]) == 3
    assert (await Lane().run(len, begun), any(wait.done() for wait in waits)) == (3, False)
    release.set()
    assert await asyncio.gather(*waits) == [True] * 10


def test_a_bug_in_one_of_a_resources_tasks_is_logged_and_the_resource_recovers(peer, plugin_dir, monkeypatch, breaches):
    real, bugs = HostFiles.update, [KeyError("a bug")]

    async def update(*arguments, **options):
        if bugs:
            raise bugs.pop()
        await real(*arguments, **options)

    monkeypatch.setattr(HostFiles, "update", update)
    sdk = Sdk(plugin_dir=plugin_dir)
    sdk.add(NAME, Shelf("a"))
    peer.plugin(NAME, healthy("a")).allocate("a")
    sdk.close()
    assert f"{NAME}: internal error; starting this part again" in take(breaches)


async def test_the_guard_sees_a_write_on_the_event_loop_but_not_one_on_a_thread(folder, breaches):
    await Lane().run(files.ensure_content, f"{folder}/a", b"")
    assert take(breaches) == ""
    files.write_atomically(f"{folder}/b", b"", durable=True)
    assert "the event loop was blocked by fsync" in take(breaches)


def test_the_guard_is_in_every_python_that_a_test_starts(breaches):
    program = "import asyncio\nasync def main(): asyncio.get_running_loop().call_soon(len); await asyncio.sleep(0)\n"
    subprocess.run([sys.executable, "-c", program + "asyncio.run(main())"], capture_output=True, check=True)
    assert "a task or callback died" in take(breaches)
