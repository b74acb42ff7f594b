"""The plugin under test, kept running as a DaemonSet would keep it."""

import asyncio
import contextlib
import os
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hardpoint.host.commands import Command
from hardpoint.tasks import Backoff, stop

_KEPT_BYTES, _KEPT_LINES, _LONGEST_LINE = 16384, 12, 300


class Subject:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], changed: Callable[[], None]) -> None:
        self._arguments, self._env, self._changed = command, env, changed
        self._output = b""
        self._task: asyncio.Task[None] | None = None
        self._command: Command | None = None
        self._restarts = True
        self.exits: list[int] = []
        """The statuses of the exits that nobody asked for."""

    def output(self) -> str:
        lines = self._output.decode(errors="replace").rstrip().splitlines()[-_KEPT_LINES:]
        return "\n".join(line[:_LONGEST_LINE].expandtabs(4) for line in lines)

    def start(self) -> None:
        self._restarts = True
        self._task = asyncio.create_task(self._keep_running())

    async def kill(self) -> None:
        task, self._task = self._task, None
        if task:
            await stop(task)

    def handles_sigterm(self) -> bool:
        """True also where /proc does not tell."""
        with contextlib.suppress(OSError, ValueError):
            launcher = self._command.pid if self._command else 0
            child, *_ = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
            masks = re.findall(r"^Sig(?:Cgt|Blk):\s*(\w+)", Path(f"/proc/{child}/status").read_text(), re.MULTILINE)
            return any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in masks)
        return True

    async def terminate(self, timeout: float) -> bool:
        """False if it had to be killed after all."""
        self._restarts = False
        exited = True
        if self._task and self._command:
            os.kill(self._command.pid, signal.SIGTERM)
            exited = bool((await asyncio.wait([self._task], timeout=timeout))[0])
        await self.kill()
        return exited

    async def _keep_running(self) -> None:
        backoff = Backoff(0.1, 1)
        while self._restarts:
            command = self._command = Command(self._arguments, self._keep, self._env)
            try:
                status = await command.wait()
            finally:
                self._command = None
                await _despite_cancellation(asyncio.create_task(_end(command)))
            if self._restarts:
                self.exits.append(status)
                self._changed()
                await asyncio.sleep(backoff.next())

    def _keep(self, data: bytes) -> None:
        self._output = (self._output + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]


async def _despite_cancellation(task: "asyncio.Task[None]") -> None:
    try:
        await asyncio.shield(task)
    finally:
        await task


async def _end(command: Command) -> None:
    os.kill(command.pid, signal.SIGUSR1)  # The launcher knows the processes that left the session.
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(command.wait(), 5)
    await command.close()
