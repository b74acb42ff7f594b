"""The only code that calls a plugin's hooks.

Nothing that a hook does can hang or end anything else: each call has a task of its own, most have a deadline, and
whatever a hook raises comes back as a `DeviceError` that names the cause.

No hook runs outside `on_start` … `on_stop`. A runner is used for one life of one plugin:

    new ── start() succeeds ──> started ── stop() ──> stopped
     └──────────────────────── stop() ──────────────────┘

In `new` only `start` is accepted, and once `stop` is called nothing is.
"""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from hardpoint import threads
from hardpoint.log import log
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits
from hardpoint.sdk.errors import DeviceError, Error, describe
from hardpoint.sdk.hooks import PREPARE_TIMEOUT, Hook, has_hook
from hardpoint.sdk.plugin import Choice, Plugin, Request
from hardpoint.tasks import Signal

_STOP_PATIENCE = 1.0  # For hooks that are still running, before they are left behind.
_STOP_TIMEOUT = 5.0
_REGISTER_PATIENCE = 1.0


class HookError(DeviceError):
    pass


class PluginStoppedError(HookError):
    pass


class PluginRunner:
    """Has a method for each hook. Where the plugin lacks an optional one, the method does nothing.

    Plain `def` hooks take turns on the plugin's own thread. `on_register` may keep that thread for as long as it likes,
    so once it has kept a scan waiting for a second, `discover` runs on a second thread until it returns.
    """

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._thread = threads.OwnThread("hardpoint-hooks")
        self._second_thread = threads.OwnThread("hardpoint-scans")
        self._register_keeps_the_thread = False
        self._signal = Signal()
        self._turn = asyncio.Lock()
        self._calls: set[asyncio.Task[Any]] = set()
        self._started = not self.has(Hook.START)
        self._stopping = False

    def has(self, hook: Hook) -> bool:
        return has_hook(self._plugin, hook)

    async def start(self) -> None:
        if not self._started:
            await self._call(Hook.START)

    async def discover(self) -> object:
        def thread_is_free() -> bool:
            return not (self._register_keeps_the_thread and self._is_plain(Hook.DISCOVER))

        if not await self._signal.until(thread_is_free, _REGISTER_PATIENCE):
            try:
                async with self._turn:
                    self._check_state(Hook.DISCOVER)
                    return await self._run(Hook.DISCOVER, (), self._plugin.hook_timeout, thread=self._second_thread)
            except HookError as error:  # Its library may work on one thread only, which is no fault of its devices.
                log.warning("%s; scanning again once on_register has returned", error)
                await self._signal.until(thread_is_free)
        return await self._call(Hook.DISCOVER)

    async def watch(self, changed: Callable[[], None], begun: Callable[[], None]) -> None:
        """Whoever `begun` wakes runs only after the hook has reached its first `await`."""
        self._check_state(Hook.WATCH)
        await self._run(Hook.WATCH, (changed,), None, begun=begun)

    async def register(self) -> None:
        if self.has(Hook.REGISTER):
            self._check_state(Hook.REGISTER)
            self._register_keeps_the_thread = self._is_plain(Hook.REGISTER)
            try:
                await self._run(Hook.REGISTER, (), None)
            finally:
                self._register_keeps_the_thread = False
                self._signal.notify()

    async def prefer(self, choice: Choice) -> list[str]:
        answer = await self._call(Hook.PREFER, choice) if self.has(Hook.PREFER) else None
        if answer is None:
            return []
        if isinstance(answer, Iterable) and not isinstance(answer, str):
            ids = [item.id if isinstance(item, Device) else item for item in answer]
            if all(isinstance(id, str) for id in ids):
                return ids
        raise HookError(f"on_prefer must return a list of IDs, not {answer!r:.80}")

    async def allocate(self, request: Request) -> Edits | None:
        answer = await self._call(Hook.ALLOCATE, request) if self.has(Hook.ALLOCATE) else None
        if answer is not None and not isinstance(answer, Edits):
            raise HookError(f"on_allocate must return a hardpoint.Edits or None, not {type(answer).__name__}")
        return answer

    async def prepare(self, request: Request) -> None:
        if self.has(Hook.PREPARE):
            await self._call(Hook.PREPARE, request, timeout=PREPARE_TIMEOUT)

    async def release(self, request: Request) -> None:
        if self.has(Hook.RELEASE):
            await self._call(Hook.RELEASE, request, timeout=PREPARE_TIMEOUT)

    async def stop(self) -> None:
        """End the hooks that still run, then call `on_stop`. Its error is logged."""
        self._stopping = True
        try:
            for call in self._calls:
                call.cancel()
            if self._calls:
                await asyncio.wait(self._calls, timeout=_STOP_PATIENCE)
            if stuck_in := await _stuck_in(self._thread) or await _stuck_in(self._second_thread):
                log.warning("the plugin's thread is stuck in %s; leaving it", stuck_in)
                if self._is_plain(Hook.STOP):
                    return
            if self._started and self.has(Hook.STOP):
                await self._run(Hook.STOP, (), min(self._plugin.hook_timeout, _STOP_TIMEOUT))
        except DeviceError as error:
            log.error("%s", error)
        finally:
            self._thread.close()
            self._second_thread.close()

    def _check_state(self, hook: Hook) -> None:
        if self._stopping:
            raise PluginStoppedError(f"{hook} cannot run, since the plugin has been stopped")
        if not self._started and hook is not Hook.START:
            raise HookError(f"{hook} cannot run, since the plugin's on_start has not succeeded")

    def _is_plain(self, hook: Hook) -> bool:
        method = getattr(self._plugin, hook)
        return not (inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method))

    async def _call(self, hook: Hook, *arguments: object, timeout: float | None = None) -> Any:
        self._check_state(hook)
        timeout = timeout or self._plugin.hook_timeout
        if not self._is_plain(hook):
            return await self._run(hook, arguments, timeout)
        loop = asyncio.get_running_loop()
        asked = loop.time()
        async with self._turn:
            self._check_state(hook)
            # Waiting for a hook that keeps its own deadline costs this one nothing. Waiting for a stuck one does,
            # or a queue of calls would each wait out a whole timeout in turn.
            spent = loop.time() - asked if self._thread.busy_with else 0
            return await self._run(hook, arguments, timeout, spent=spent)

    async def _run(
        self,
        hook: Hook,
        arguments: tuple[object, ...],
        timeout: float | None,
        *,
        spent: float = 0,
        thread: threads.OwnThread | None = None,
        begun: Callable[[], None] = lambda: None,
    ) -> Any:
        # Not in a TaskGroup, which would wait for a hook that ignores its cancellation. `stop` owns these tasks.
        call = asyncio.create_task(self._outcome(hook, arguments, thread or self._thread, begun))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        try:
            done, _ = await asyncio.wait([call], timeout=None if timeout is None else timeout - spent)
        finally:
            call.cancel()
        if not done:
            stuck = f"; the plugin's thread is stuck in {self._thread.busy_with}" if self._thread.busy_with else ""
            raise HookError(f"{hook} timed out: no answer within {timeout:g} s{stuck}")
        if call.cancelled():
            if self._stopping:
                raise PluginStoppedError(f"{hook} was cut off, since the plugin has been stopped")
            raise HookError(f"{hook} was cancelled by the plugin's own code")
        outcome = call.result()
        if isinstance(outcome, _Raised):
            raise outcome.as_error(hook)
        return outcome

    async def _outcome(
        self, hook: Hook, arguments: tuple[object, ...], thread: threads.OwnThread, begun: Callable[[], None]
    ) -> Any:
        """The hook's result, with any generator run to its end, or what it raised."""
        begun()
        try:
            if self._is_plain(hook):
                result = await thread.run(hook, partial(self._outcome_on_thread, hook, arguments))
            else:
                result = getattr(self._plugin, hook)(*arguments)
            if inspect.isawaitable(result):
                result = await result
                self._started |= hook is Hook.START
            if inspect.isasyncgen(result):
                return [item async for item in result]
            return list(result) if isinstance(result, Iterator) else result
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # Even sys.exit() in a plugin must not end the others.
            return _Raised(error)

    def _outcome_on_thread(self, hook: Hook, arguments: tuple[object, ...]) -> Any:
        if hook is Hook.START and self._started:  # The attempt before this one timed out, but then succeeded.
            return None
        try:
            result = getattr(self._plugin, hook)(*arguments)
            if hook is Hook.START and not inspect.isawaitable(result):
                self._started = True
            return list(result) if isinstance(result, Iterator) else result
        except BaseException as error:
            return _Raised(error)


async def _stuck_in(thread: threads.OwnThread) -> str | None:
    if not thread.busy_with:
        return None
    probe = thread.run("", lambda: None)
    await asyncio.wait([probe], timeout=_STOP_PATIENCE)
    return thread.busy_with if probe.cancel() else None


class _Raised:
    """What a hook raised, carried as a value: asyncio treats SystemExit and StopIteration in ways of its own."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def as_error(self, hook: Hook) -> DeviceError:
        cause = self._error
        if isinstance(cause, DeviceError) and str(cause):
            return cause
        log.debug("%s raised", hook, exc_info=cause)
        frames = [frame for frame in traceback.extract_tb(cause.__traceback__) if frame.filename != __file__]
        place = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames and not isinstance(cause, Error) else ""
        error = HookError(f"{hook} failed: {describe(cause)}{place}")
        error.__cause__ = cause
        return error
