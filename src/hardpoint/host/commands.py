"""Running a command that may hang, fork or flood its output."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence

_REAP_PATIENCE = 1.0


class Command:
    """A command in a session of its own, so that its children end with it."""

    def __init__(
        self, arguments: Sequence[str], output: Callable[[bytes], None], env: Mapping[str, str] | None = None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._output = output
        self._process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._pipe = self._process.stdout.fileno()  # type: ignore[union-attr]
        os.set_blocking(self._pipe, False)
        self._loop.add_reader(self._pipe, self._read)

    async def wait(self) -> int:
        """The exit status, or minus the signal. The process stays unreaped, so its group's number stays ours."""
        pause = 0.001
        while not (result := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.05)
        self._read()
        return result.si_status if result.si_code == os.CLD_EXITED else -result.si_status

    async def close(self) -> None:
        """Kill what is left of it."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._loop.remove_reader(self._pipe)
        self._process.stdout.close()  # type: ignore[union-attr]
        deadline = self._loop.time() + _REAP_PATIENCE
        while (self._process.poll() is None or self._orphans_remain()) and self._loop.time() < deadline:
            await asyncio.sleep(0.002)

    def _orphans_remain(self) -> bool:
        """As PID 1 of a pod we inherit its children, which would stay as zombies."""
        try:
            while os.waitpid(-self.pid, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return False
        return True

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._pipe, 65536):
                self._output(data)
            else:
                self._loop.remove_reader(self._pipe)


_KEPT_OUTPUT = 2000


async def run_command(arguments: Sequence[str], timeout: float) -> str | None:
    output = bytearray()

    def keep(data: bytes) -> None:
        output[:] = (output + data)[-_KEPT_OUTPUT:]

    try:
        command = Command(arguments, keep)
    except (OSError, ValueError) as error:
        return f"cannot run {arguments[0]}: {getattr(error, 'strerror', error)}"
    try:
        async with asyncio.timeout(timeout):
            status = await command.wait()
    except TimeoutError:
        return f"{arguments[0]} timed out after {timeout:g} s and was killed"
    finally:
        await command.close()
    if status == 0:
        return None
    last_line = output.decode(errors="replace").strip().rpartition("\n")[2][-200:]
    ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
    return f"{arguments[0]} {ending}" + (f": {last_line}" if last_line else "")
