"""Owning the process: its signals, its limit of descriptors, and an exit that no plugin can delay."""

import asyncio
import contextlib
import resource
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from hardpoint.log import log
from hardpoint.sdk.errors import UsageError
from hardpoint.tasks import until_safety_tick

T = TypeVar("T")
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_NOTICEABLE_JUMP = 5.0
# A resource needs its socket and the kubelet's connection. In an upgrade it also has a connection to and from its
# sibling.
_LEAST_FOR_EACH, _LEAST_BESIDES = 2, 24
_AMPLE_FOR_EACH, _AMPLE_BESIDES = 6, 512


def run_until_signalled(main: Coroutine[Any, Any, T], signals: Iterable[signal.Signals] = STOP_SIGNALS) -> T | None:
    """The coroutine's result, or None after a signal. Unlike asyncio.run, it leaves stuck tasks behind."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(DaemonThreads())
    task = loop.create_task(main)

    def on_signal(number: signal.Signals) -> None:
        if not task.cancelling():
            log.info("stopping on %s", number.name)
            task.cancel()

    handled = list(signals) if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.getsignal(number) for number in handled}
    for number in handled:
        loop.add_signal_handler(number, on_signal, number)
    try:
        run_until_done(loop, task)
        return None if task.cancelled() else task.result()
    finally:
        finish(loop)
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def run_until_done(loop: asyncio.AbstractEventLoop, main: "asyncio.Future[Any]") -> None:
    """asyncio lets sys.exit() in any task end the loop, also in a task that one plugin started."""
    main.add_done_callback(lambda _: loop.stop())
    while not main.done():
        with contextlib.suppress(SystemExit):
            loop.run_forever()


def finish(loop: asyncio.AbstractEventLoop) -> None:
    loop.call_soon(loop.stop)
    loop.run_forever()
    if leftovers := asyncio.all_tasks(loop):
        for leftover in leftovers:
            leftover.cancel()
        loop.run_until_complete(asyncio.wait(leftovers, timeout=0.2))
    loop.close()


def reserve_descriptors(resources: int) -> None:
    """Raise the soft limit as far as this many resources need. Raises UsageError if the hard one is too low."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    least, ample = resources * _LEAST_FOR_EACH + _LEAST_BESIDES, resources * _AMPLE_FOR_EACH + _AMPLE_BESIDES
    if hard < least:
        raise UsageError(
            f"{resources:,} resources need at least {least:,} open files, and this process may have {hard:,}; "
            f"raise its hard limit (ulimit -Hn, or LimitNOFILE) to {ample:,}, or serve fewer"
        )
    if soft < min(ample, hard):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(ample, hard), hard))


async def report_clock_jumps() -> None:
    """No deadline depends on the wall clock, but whoever reads the log's times should know."""
    offset = time.time() - time.monotonic()
    while True:
        await asyncio.sleep(until_safety_tick())
        before, offset = offset, time.time() - time.monotonic()
        if abs(offset - before) > _NOTICEABLE_JUMP:
            log.warning("the system clock jumped by %+.0f s; no device is affected", offset - before)


class DaemonThreads(ThreadPoolExecutor):
    """For plugins that call `asyncio.to_thread`.

    The usual pool's threads are joined at exit, however long they block.
    """

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future
