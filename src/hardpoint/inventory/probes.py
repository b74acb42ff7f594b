"""One run of a health check. The result is the fault, or None."""

import asyncio
import os
from collections.abc import Sequence

from hardpoint.documents.text import decode
from hardpoint.host.commands import Command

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


class FileProbe:
    """Reads on a thread, since a sick driver can block a read for good. At most one is ever stuck."""

    def __init__(self, host_root: str, path: str, expected: str | None = None) -> None:
        self._path, self._expected = path, expected
        self._local = host_root.rstrip("/") + path if path.startswith(("/sys/", "/dev/")) else path
        self._reading: asyncio.Future[str | None] | None = None

    async def run(self, timeout: float) -> str | None:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.get_running_loop().run_in_executor(None, self._fault)
        done, _ = await asyncio.wait([self._reading], timeout=timeout)
        return self._reading.result() if done else f"reading {self._path} timed out after {timeout:g} s"

    def _fault(self) -> str | None:
        try:
            if self._expected is None:  # Merely opening a serial port resets some boards.
                os.stat(self._local)
                return None
            with open(os.open(self._local, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", buffering=0) as file:
                content = decode(file.read(4096) or b"").strip()
        except (OSError, ValueError) as error:
            return f"cannot read {self._path}: {getattr(error, 'strerror', error)}"
        return (
            None
            if content == self._expected.strip()
            else f"{self._path} holds {content!r:.100}, not {self._expected!r}"
        )
