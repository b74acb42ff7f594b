"""Keeping a pool's ResourceSlices equal to its devices, whoever else touches them."""

import asyncio
import contextlib

from hardpoint.cluster.client import ApiError, KubeClient, Object
from hardpoint.cluster.follow import FIRST_RETRY, LONGEST_RETRY
from hardpoint.fronts.dra.slices import Pool
from hardpoint.host.lock import file_lock
from hardpoint.log import Notes, log
from hardpoint.tasks import Backoff, Signal, abandon

SLICES = "/apis/resource.k8s.io/v1/resourceslices"
_HANDOVER_POLL = 0.1
_CALM = 2.0  # Repairs closer together than this are a fight with another writer.


class Publisher:
    def __init__(self, client: KubeClient, pool: Pool, lock_path: str) -> None:
        self._client = client
        self._pool = pool
        self._lock_path = lock_path
        self._selector = {"fieldSelector": f"spec.driver={pool.driver},spec.nodeName={pool.node}"}
        self._loop = asyncio.get_running_loop()
        self._signal = Signal()
        self._notes = Notes()
        self._listed: list[Object] | None = None
        self._stored: dict[str, Object] = {}
        self._newest: dict[str, tuple[int, str, bool]] = {}
        self._as_sent: dict[str, tuple[str, Object]] = {}
        """The version and spec of each of our writes, so that a server that alters them causes no loop."""
        self._generation = 1
        self._dirty = False
        self.problem: str | None = "its ResourceSlices are not published yet"

    def publish(self, listed: list[Object]) -> None:
        if listed != self._listed:
            self._listed, self._dirty = listed, True
            self._signal.notify()

    async def run(self) -> None:
        def standing_by() -> None:  # Two writers would fight, so during an upgrade the old instance goes on.
            self.problem = None

        backoff = Backoff(FIRST_RETRY / 10, LONGEST_RETRY)
        await self._signal.until(lambda: self._listed is not None)
        async with file_lock(self._lock_path, _HANDOVER_POLL, standing_by):
            while True:
                began = self._loop.time()
                try:
                    await self._follow()
                except ApiError as error:
                    self._setback(error)
                if self._loop.time() - began > LONGEST_RETRY:
                    backoff.reset()
                await asyncio.sleep(backoff.next())

    async def withdraw(self) -> None:
        try:
            await self._list()
            for name in list(self._stored):
                await self._delete(name)
        except ApiError as error:
            log.warning("%s; the kubelet deletes the slices of %s in 30 s", error, self._pool.driver)

    def _setback(self, error: ApiError) -> None:
        if error.status not in (409, 410):  # Those only mean that we have to list again.
            hint = "; DRA needs Kubernetes 1.34" if error.status == 404 and f"list {SLICES}" in str(error) else ""
            self.problem = f"{error}{hint}"
            self._notes.set([f"{self.problem}; trying again"])

    async def _follow(self) -> None:
        """Returns when the watch ends."""
        node = await self._client.call("GET", f"/api/v1/nodes/{self._pool.node}")
        owner = {
            "apiVersion": "v1",
            "kind": "Node",
            "name": self._pool.node,
            "uid": node["metadata"]["uid"],
            "controller": True,
        }
        opened = asyncio.Event()
        watch = asyncio.create_task(self._watch(await self._list(), opened))
        watch.add_done_callback(lambda _: opened.set())
        watch.add_done_callback(lambda _: self._signal.notify())
        repairs, last_repair, published = Backoff(0.02, LONGEST_RETRY), 0.0, None
        try:
            await opened.wait()
            while True:
                self._dirty, listed = False, self._listed
                wrote = await self._reconcile(listed or [], owner)
                if watch.done():
                    return watch.result()
                self.problem = None
                self._notes.set([])
                if wrote and listed is published:
                    if self._loop.time() - last_repair > _CALM:
                        repairs.reset()
                    await self._signal.until(lambda: self._listed is not listed, repairs.next())
                    last_repair = self._loop.time()
                published = listed
                await self._signal.until(lambda: self._dirty or watch.done())
        finally:
            await abandon(watch)

    async def _list(self) -> str:
        answer = await self._client.call("GET", SLICES, query=self._selector)
        self._stored = {item["metadata"]["name"]: item for item in answer.get("items") or ()}
        self._newest = {name: (*_version(item), False) for name, item in self._stored.items()}
        return str(answer["metadata"]["resourceVersion"])

    async def _watch(self, version: str, opened: asyncio.Event) -> None:
        query = {**self._selector, "resourceVersion": version}
        async with contextlib.aclosing(self._client.watch(SLICES, query, opened.set)) as events:
            async for kind, state in events:
                self._take(state, deleted=kind == "DELETED")
                self._dirty = True
                self._signal.notify()

    def _take(self, state: Object, *, deleted: bool = False) -> None:
        """The watch and the answers to our own writes overtake each other, and the older must not win."""
        name, age = state["metadata"]["name"], (*_version(state), deleted)
        if age > self._newest.get(name, (0, "", False)):
            self._newest[name] = age
            self._stored.pop(name, None) if deleted else self._stored.update({name: state})

    async def _reconcile(self, listed: list[Object], owner: Object) -> bool:
        specs = {name: self._spec_as_sent(name, state) for name, state in self._stored.items()}
        obsolete, writes = self._pool.plan(listed, specs, self._generation)
        for name in obsolete:
            await self._delete(name)
        for name, body in writes.items():
            await self._write(name, body, owner)
        if writes:
            log.info("published %d devices of the driver %s", len(listed), self._pool.driver)
        return bool(obsolete or writes)

    def _spec_as_sent(self, name: str, state: Object) -> Object:
        version, spec = self._as_sent.get(name, (None, {}))
        return spec if version == state["metadata"]["resourceVersion"] else _spec(state)

    async def _write(self, name: str, body: Object, owner: Object) -> None:
        known = self._stored.get(name)
        metadata = {**(known or body)["metadata"], "ownerReferences": [owner]}
        method, path = ("PUT", f"{SLICES}/{name}") if known else ("POST", SLICES)
        try:
            stored = await self._client.call(method, path, {**body, "metadata": metadata})
        except ApiError as error:
            raise ApiError(str(error), 409) if known and error.status == 404 else error from None
        if _spec(stored) != body["spec"] and name not in self._as_sent:
            log.warning("the API server stored %s differently from how it was sent", name)
        self._as_sent[name] = stored["metadata"]["resourceVersion"], body["spec"]
        self._generation = body["spec"]["pool"]["generation"]
        self._take(stored)

    async def _delete(self, name: str) -> None:
        self._as_sent.pop(name, None)
        if state := self._stored.pop(name, None):
            preconditions = {key: state["metadata"][key] for key in ("uid", "resourceVersion")}
            try:
                await self._client.call("DELETE", f"{SLICES}/{name}", {"preconditions": preconditions})
            except ApiError as error:
                if error.status != 404:
                    raise


def _spec(state: Object) -> Object:
    """The API server writes an empty list of devices as null."""
    return {key: value for key, value in state["spec"].items() if value is not None}


def _version(state: Object) -> tuple[int, str]:
    version = state["metadata"]["resourceVersion"]
    return len(version), version
