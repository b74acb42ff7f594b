"""Calling an author's code, so that nothing it does can hang or end anything else."""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from hardpoint.inventory.worker import Worker
from hardpoint.model.errors import DeviceError, Error, UsageError, describe
from hardpoint.model.plugin import Plugin
from hardpoint.support.log import log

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
        self._tasks: set[asyncio.Task[Any]] = set()

    def has(self, hook: str) -> bool:
        return overrides(self.plugin, hook)

    async def call(self, hook: str, *arguments: object, timeout: float | None = None) -> Any:
        """The hook's result, or a DeviceError that names the cause."""
        return await self.call_within(timeout or self.plugin.hook_timeout, hook, *arguments)

    async def call_within(self, timeout: float | None, hook: str, *arguments: object) -> Any:
        # A task of its own, so that we can walk away from a hook that ignores cancellation.
        task = asyncio.create_task(self._outcome(hook, arguments))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            done, _ = await asyncio.wait([task], timeout=timeout)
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

    async def close(self, *, started: bool) -> None:
        try:
            if self._tasks:
                for task in self._tasks:
                    task.cancel()
                await asyncio.wait(self._tasks, timeout=_STOP_PATIENCE)
            if self._worker.busy_with and not await self._thread_is_free():
                log.warning("the plugin's thread is stuck in %s; leaving it", self._worker.busy_with)
                started = started and inspect.iscoroutinefunction(self.plugin.on_stop)
            if started and self.has("on_stop"):
                await self.call("on_stop", timeout=min(self.plugin.hook_timeout, _STOP_TIMEOUT))
        except DeviceError as error:
            log.error("%s", error)
        finally:
            self._worker.close()

    async def _thread_is_free(self) -> bool:
        probe = self._worker.submit("", lambda: None)
        await asyncio.wait([probe], timeout=_STOP_PATIENCE)
        return not probe.cancel()

    async def _outcome(self, hook: str, arguments: tuple[object, ...]) -> Any:
        method = getattr(self.plugin, hook)
        try:
            if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
                result = method(*arguments)
            else:
                result = await self._worker.submit(hook, lambda: _blocking_outcome(method, arguments))
            if inspect.isawaitable(result):
                result = await result
            if inspect.isasyncgen(result):
                return [item async for item in result]
            return list(result) if isinstance(result, Iterator) else result
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # Even sys.exit() in a plugin must not end the others.
            return _Raised(error)


def _blocking_outcome(method: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    try:
        result = method(*arguments)
        return list(result) if isinstance(result, Iterator) else result
    except BaseException as error:
        return _Raised(error)


class _Raised:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def as_error(self, hook: str) -> DeviceError:
        error = self._error
        if isinstance(error, DeviceError):
            return error
        log.debug("%s raised", hook, exc_info=error)
        frames = traceback.extract_tb(error.__traceback__)
        place = f" (at {frames[-1].filename}:{frames[-1].lineno})" if not isinstance(error, Error) else ""
        failure = HookError(f"{hook} failed: {describe(error)}{place}")
        failure.__cause__ = error
        return failure
