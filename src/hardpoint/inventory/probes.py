"""One run of a health check. The result is the fault, or None."""

import asyncio
import os

from hardpoint.documents.text import decode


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
