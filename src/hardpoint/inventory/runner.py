"""Calling an author's code, so that nothing it does can hang or end anything else."""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from hardpoint.inventory.worker import Worker
from hardpoint.log import log
from hardpoint.sdk.errors import DeviceError, Error, UsageError, describe
from hardpoint.sdk.plugin import Plugin

PREPARE_TIMEOUT = 29.0
_STOP_PATIENCE = 1.0
_STOP_TIMEOUT = 5.0


class HookError(DeviceError):
    pass


def overrides(plugin: Plugin, hook: str) -> bool:
    method = getattr(plugin, hook)
    return getattr(method, "__func__", method) is not getattr(Plugin, hook)


def check_plugin(plugin: object) -> Plugin:
    if isinstance(plugin, type) and issubclass(plugin, Plugin):
        raise UsageError(f"pass an instance, {plugin.__name__}(), and not the class")
    kind = type(plugin).__name__
    if not isinstance(plugin, Plugin):
        raise UsageError(f"{kind} is not a plugin; make it a subclass of hardpoint.Plugin")
    if not overrides(plugin, "discover"):
        raise UsageError(f"{kind} needs a discover() method that returns its devices")
    if not inspect.iscoroutinefunction(plugin.watch):
        raise UsageError(
            f"{kind}.watch must be `async def`, since it runs for the plugin's life; "
            "wait for a blocking library with `await asyncio.to_thread(...)`"
        )
    if not (isinstance(plugin.linger, int | float) and plugin.linger >= 0):
        raise UsageError(f"{kind}.linger must be a number of seconds, 0 or more, not {plugin.linger!r}")
    if not (isinstance(plugin.hook_timeout, int | float) and plugin.hook_timeout > 0):
        raise UsageError(f"{kind}.hook_timeout must be a number of seconds above 0, not {plugin.hook_timeout!r}")
    return plugin


class Hooks:
    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self._worker = Worker()
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self.started = not self.has("on_start")

    def has(self, hook: str) -> bool:
        return overrides(self.plugin, hook)

    async def call(self, hook: str, *arguments: object, timeout: float | None = None) -> Any:
        """The hook's result, or a DeviceError that names the cause."""
        if not self.started and hook != "on_start":
            raise HookError(f"{hook} cannot run, since the plugin's on_start has not succeeded")
        limit = timeout or self.plugin.hook_timeout
        if not _blocks(getattr(self.plugin, hook)):
            return await self._call(hook, arguments, limit)
        began = asyncio.get_running_loop().time()
        async with self._turn:  # Time behind a hook that keeps to its own deadline does not count.
            lost = asyncio.get_running_loop().time() - began if self._worker.busy_with else 0
            return await self._call(hook, arguments, limit, lost)

    async def call_without_deadline(self, hook: str, *arguments: object) -> Any:
        return await self._call(hook, arguments, None)

    async def _call(self, hook: str, arguments: tuple[object, ...], timeout: float | None, lost: float = 0) -> Any:
        # A task of its own, so that we can walk away from a hook that ignores cancellation.
        task = asyncio.create_task(self._outcome(hook, arguments))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            done, _ = await asyncio.wait([task], timeout=None if timeout is None else timeout - lost)
        finally:
            task.cancel()
        if not done:
            stuck = f"; the plugin's thread is stuck in {self._worker.busy_with}" if self._worker.busy_with else ""
            raise HookError(f"{hook} timed out: no answer within {timeout:g} s{stuck}")
        if task.cancelled():
            raise HookError(f"{hook} was cancelled by the plugin's own code")
        outcome = task.result()
        if isinstance(outcome, _Raised):
            raise outcome.as_error(hook)
        return outcome

    async def close(self) -> None:
        try:
            if self._tasks:
                for task in self._tasks:
                    task.cancel()
                await asyncio.wait(self._tasks, timeout=_STOP_PATIENCE)
            if self._worker.busy_with and not await self._thread_is_free():
                log.warning("the plugin's thread is stuck in %s; leaving it", self._worker.busy_with)
                if _blocks(self.plugin.on_stop):
                    return
            if self.started and self.has("on_stop"):
                await self.call("on_stop", timeout=min(self.plugin.hook_timeout, _STOP_TIMEOUT))
        except DeviceError as error:
            log.error("%s", error)
        finally:
            self.started = not self.has("on_start")
            self._worker.close()

    async def _thread_is_free(self) -> bool:
        probe = self._worker.submit("", lambda: None)
        await asyncio.wait([probe], timeout=_STOP_PATIENCE)
        return not probe.cancel()

    async def _outcome(self, hook: str, arguments: tuple[object, ...]) -> Any:
        method = getattr(self.plugin, hook)
        try:
            if _blocks(method):
                result = await self._worker.submit(hook, lambda: self._blocking_outcome(hook, arguments))
            else:
                result = method(*arguments)
            if inspect.isawaitable(result):
                result = await result
                self.started |= hook == "on_start"
            if inspect.isasyncgen(result):
                return [item async for item in result]
            return list(result) if isinstance(result, Iterator) else result
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # Even sys.exit() in a plugin must not end the others.
            return _Raised(error)

    def _blocking_outcome(self, hook: str, arguments: tuple[object, ...]) -> Any:
        if hook == "on_start" and self.started:  # The last attempt was given up on, but got there.
            return None
        try:
            result = getattr(self.plugin, hook)(*arguments)
            self.started |= hook == "on_start" and not inspect.isawaitable(result)
            return list(result) if isinstance(result, Iterator) else result
        except BaseException as error:
            return _Raised(error)


def _blocks(method: Callable[..., Any]) -> bool:
    return not (inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method))


class _Raised:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def as_error(self, hook: str) -> DeviceError:
        error = self._error
        if isinstance(error, DeviceError) and str(error):
            return error
        log.debug("%s raised", hook, exc_info=error)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        place = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames and not isinstance(error, Error) else ""
        failure = HookError(f"{hook} failed: {describe(error)}{place}")
        failure.__cause__ = error
        return failure
