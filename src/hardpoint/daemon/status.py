"""The private socket behind `hardpoint status`. A client connects, and reads one JSON report."""

import asyncio
import contextlib
import os
import re
import stat
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from hardpoint.daemon.state import Served, State
from hardpoint.host import files, sockets
from hardpoint.log import log
from hardpoint.model.names import RUN_DIR
from hardpoint.model.series import Series
from hardpoint.sdk.device import Device
from hardpoint.version import __version__

SOCKETS = re.compile(r"[0-9a-f]{8}\.sock")
_CLIENT_TIMEOUT = 5.0


def socket_folders(run_dir: str) -> list[str]:
    """The second is for a daemon without root, which cannot write to /run."""
    return [f"{run_dir}/status", *([f"/tmp/hardpoint-{os.geteuid()}"] if run_dir == RUN_DIR else [])]


def is_private(folder: str) -> bool:
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


@contextlib.asynccontextmanager
async def status_socket(state: State, run_dir: str) -> AsyncIterator[None]:
    """Each daemon has a socket of its own, since two overlap during an upgrade."""
    for folder in socket_folders(run_dir):
        path = f"{folder}/{os.urandom(4).hex()}.sock"
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
            if is_private(folder):
                sockets.remove_dead(folder, SOCKETS)
                sock = sockets.listen(path)
                break
        except OSError:
            continue
    else:
        log.warning("`hardpoint status` will not work: cannot make a private socket in %s/status", run_dir)
        yield
        return
    server = await asyncio.get_running_loop().create_unix_server(lambda: _Reporter(state), sock=sock)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            files.remove(path)
        server.close()


class _Reporter(asyncio.Protocol):
    def __init__(self, state: State) -> None:
        self._state = state

    def connection_made(self, transport: Any) -> None:
        self._timer = asyncio.get_running_loop().call_later(_CLIENT_TIMEOUT, transport.abort)
        config = self._state.config
        report = {
            "version": __version__,
            "config": config and {"path": _encodable(config.path), "error": config.error and _encodable(config.error)},
            "resources": [_resource(name, served) for name, served in self._state.served.items()],
        }
        transport.write(msgspec.json.encode(report))
        transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _resource(name: str, served: Served) -> dict[str, Any]:
    inventory, problem = served.inventory, served.front.problem
    content = inventory.stock.content if inventory.stock else {}
    return {
        "name": name,
        "api": inventory.resource.api,
        "ready": problem is None,
        "problem": problem and _encodable(problem),
        "registrations": inventory.counters.registrations,
        "notes": list(map(_encodable, inventory.notes)),
        "series": {"prefix": content.prefix, "length": content.length} if isinstance(content, Series) else None,
        "devices": list(map(_device, [content.like] if isinstance(content, Series) else content.values())),
    }


def _device(device: Device) -> dict[str, Any]:
    return {
        "id": device.id,
        "healthy": device.healthy,
        "reason": _encodable(device.reason),
        "slots": device.slots,
        "paths": [node.host_path for node in device.edits.nodes],
    }
