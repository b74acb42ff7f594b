"""The second step: what the kubelet asks of a plugin for a pod.

Each resource is called once, also one that registers late. A call that hangs or ends the plugin breaks its own rule,
and the rules that were not tried by then are skipped.
"""

import asyncio
import re
from collections.abc import Iterator

from hardpoint.sdk.errors import Error
from hardpoint.tasks import TaskGroup
from hardpoint.testing.conformance.bench import Bench
from hardpoint.testing.kubelet.plugin_client import PRE_START_TIMEOUT
from hardpoint.wire import deviceplugin as api
from hardpoint.wire.generated import deviceplugin_pb2 as pb
from hardpoint.wire.rpc import In, Method, Out, RpcError, Status

_RULES_THAT_NEED_A_DEVICE = (
    "allocate-one",
    "allocate-many",
    "allocate-containers",
    "allocate-repeated",
    "allocate-concurrent",
    "answers-valid",
    "preferred-answers",
    "preferred-valid",
    "pre-start",
)
RULES = (*_RULES_THAT_NEED_A_DEVICE, "allocate-unknown", "answers-promptly", "stays-up")
_UNKNOWN_ID = "hardpoint-check-no-such-device"
_MOST_IDS = 32
_CRASH_SHOWS_WITHIN = 0.3


class _CannotGoOnError(Error):
    """The plugin hangs or has exited, so further calls would show nothing."""


async def try_calls(bench: Bench) -> None:
    calls = None
    for resource in bench.resources:
        if resource in bench.called or bench.verdicts.is_broken("answers-promptly"):
            continue
        if not await bench.revive():
            return
        bench.called.add(resource)
        calls = _Calls(bench, resource)
        try:
            await calls.run()
        except _CannotGoOnError as error:
            bench.verdicts.skip(RULES, str(error))
            if bench.verdicts.is_broken("answers-promptly"):
                await bench.kill_plugin()
                return
    if calls:
        await calls.check_alive("one of the calls")


class _Calls:
    """The calls to one resource, made past the kubelet's accounts, so that IDs can be repeated or made up."""

    def __init__(self, bench: Bench, resource: str) -> None:
        self._bench = bench
        self._resource = resource
        self._endpoint = bench.node.manager.endpoints[resource]
        self._ids = bench.ids(resource, healthy_only=True)[:_MOST_IDS]
        self._exits = len(bench.subject.exits)

    async def run(self) -> None:
        if self._ids:
            await self._allocations()
            await self._preferences()
            await self._pre_start()
        fault = await self._allocate([[_UNKNOWN_ID]], "Allocate with an unknown ID", inspect=False)
        self._judge("allocate-unknown", None if fault else f"it allocated {_UNKNOWN_ID!r}, which it never listed")
        why_untried = "no allocation succeeded" if self._ids else "no device is healthy"
        self._bench.verdicts.skip(_RULES_THAT_NEED_A_DEVICE, why_untried)

    async def check_alive(self, after: str) -> bool:
        exits = self._bench.subject.exits
        died = await self._bench.until(lambda: len(exits) > self._exits, _CRASH_SHOWS_WITHIN)
        self._judge("stays-up", f"it exited with status {exits[-1]} on {after}" if died else None)
        return not died

    def _judge(self, rule: str, fault: str | None) -> None:
        self._bench.verdicts.judge(rule, fault and f"{self._resource}: {fault}")

    async def _allocations(self) -> None:
        """IDs are fresh for as long as they last, so that a refusal to repeat one breaks that rule alone."""
        ids, verdicts = self._ids, self._bench.verdicts
        fault = await self._allocate([ids[:1]])
        self._judge("allocate-one", fault)
        if fault:
            return
        repeat_fault = await self._allocate([ids[:1]])
        self._judge("allocate-repeated", repeat_fault)
        pool = ids[1:] if repeat_fault else [*ids[1:], *ids[:1]] * 8
        for rule, size in (("allocate-many", 2), ("allocate-containers", 2), ("allocate-concurrent", 4)):
            some, pool = pool[:size], pool[size:]
            if len(some) < size or (len(set(some)) < 2 and rule == "allocate-many"):
                verdicts.skip([rule], "too few devices are healthy")
            elif rule == "allocate-concurrent":
                await self._allocate_at_once(some)
            elif rule == "allocate-many":
                self._judge(rule, await self._allocate([some]))
            else:
                self._judge(rule, await self._allocate([[id] for id in some]))

    async def _allocate_at_once(self, ids: list[str]) -> None:
        """Every call runs to its end, even if another shows that the step cannot go on."""

        async def attempt(id: str) -> str | _CannotGoOnError | None:
            try:
                return await self._allocate([[id]])
            except _CannotGoOnError as error:
                return error

        async with TaskGroup() as tasks:
            attempts = [tasks.start(attempt(id)) for id in ids]
            await asyncio.wait(attempts)
        for outcome in (task.result() for task in attempts):
            if isinstance(outcome, _CannotGoOnError):
                raise outcome
            self._judge("allocate-concurrent", outcome)

    async def _allocate(self, containers: list[list[str]], what: str = "", *, inspect: bool = True) -> str | None:
        what = what or f"Allocate of {containers}"
        request = pb.AllocateRequest(
            container_requests=[pb.ContainerAllocateRequest(devices_ids=c) for c in containers]
        )
        try:
            answers = (await self._call(api.ALLOCATE, request, what)).container_responses
        except RpcError as error:
            return f"{what} failed: {error}"
        for answer in answers if inspect else ():
            self._judge("answers-valid", next(_flaws(answer), None))
        return None if len(answers) == len(containers) else f"{what} gave {len(answers)} container responses"

    async def _preferences(self) -> None:
        if not self._endpoint.options.get_preferred_allocation_available:
            self._bench.verdicts.skip(["preferred-answers", "preferred-valid"], "it does not announce the call")
            return
        ids = self._ids[::-1]
        half = (len(ids) + 1) // 2
        for available, must, size in (
            (ids, [], 1),
            (ids[:half], [], half),
            (ids, ids[:1], half),
            (ids, ids[-1:], 1),
            (ids, [], len(ids)),
        ):
            request = pb.PreferredAllocationRequest()
            request.container_requests.add(
                available_deviceIDs=available, must_include_deviceIDs=must, allocation_size=size
            )
            what = f"GetPreferredAllocation of {size} out of {len(available)}, with {must},"
            try:
                answers = (await self._call(api.PREFER, request, what)).container_responses
            except RpcError as error:
                self._judge("preferred-answers", f"{what} failed: {error}")
                self._bench.verdicts.skip(["preferred-valid"], "the call fails")
                return
            self._judge("preferred-answers", None)
            chosen = list(answers[0].deviceIDs) if answers else []
            valid = len(chosen) == len(set(chosen)) == size and set(must) <= set(chosen) <= set(available)
            self._judge("preferred-valid", None if valid else f"{what} gave {chosen[:8]}")

    async def _pre_start(self) -> None:
        if not self._endpoint.options.pre_start_required:
            self._bench.verdicts.skip(["pre-start"], "it does not announce the call")
            return
        for ordinal in ("first", "second"):
            try:
                await self._endpoint.pre_start(self._ids[:1])
            except Error as error:
                late = isinstance(error, RpcError) and error.status is Status.DEADLINE_EXCEEDED
                how = f"took over {PRE_START_TIMEOUT:g} s" if late else f"failed: {error}"
                self._judge("pre-start", f"the {ordinal} PreStartContainer of {self._ids[:1]} {how}")
                return
        self._judge("pre-start", None)

    async def _call(self, method: Method[In, Out], request: In, what: str) -> Out:
        assert self._endpoint.client
        try:
            async with asyncio.timeout(self._bench.timeout):
                answer = await self._endpoint.client.call(method, request)
        except TimeoutError:
            self._judge("answers-promptly", f"{what} had no answer after {self._bench.timeout:g} s")
            raise _CannotGoOnError("an earlier call hangs") from None
        except RpcError as error:
            if error.status is Status.UNAVAILABLE and not await self.check_alive(what):
                raise _CannotGoOnError("the plugin exited") from None
            self._judge("answers-promptly", None)
            raise
        self._judge("answers-promptly", None)
        return answer


def _flaws(answer: pb.ContainerAllocateResponse) -> Iterator[str]:
    entries: list[pb.DeviceSpec | pb.Mount] = [*answer.devices, *answer.mounts]
    for entry in entries:
        for path in (entry.host_path, entry.container_path):
            if not path.startswith("/"):
                yield f"the path {path!r} is not absolute"
    for node in answer.devices:
        if not re.fullmatch("[rwm]+", node.permissions):
            yield f"{node.host_path} has the permissions {node.permissions!r}"
    for name, value in answer.envs.items():
        if not name or "=" in name or "\0" in name + value:
            yield f"the variable {name!r} cannot be set"
    for device in answer.cdi_devices:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+=[\w.:-]+", device.name):
            yield f"{device.name!r} is no CDI name"
