"""The kernel's own device events. Unlike udev's, they reach a pod's network namespace."""

import asyncio
import errno
import socket
from collections.abc import Callable

from hardpoint.log import log
from hardpoint.tasks import forever

_NETLINK_KOBJECT_UEVENT = 15
_KERNEL_GROUP = 1
_POLL_INTERVAL = 2.0


def parse(message: bytes) -> dict[str, str]:
    fields = (field.decode(errors="replace").partition("=") for field in message.split(b"\0")[1:])
    return {key: value for key, equals, value in fields if equals}


async def follow_uevents(relevant: Callable[[dict[str, str]], bool], changed: Callable[[], None]) -> None:
    """An event only prompts a scan; nothing in it is believed."""
    try:
        sock = _open()
    except OSError as error:
        log.warning("cannot listen to the kernel's device events (%s); looking every %g s", error, _POLL_INTERVAL)
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            changed()

    def read() -> None:
        for _ in range(256):
            try:
                if relevant(parse(sock.recv(16384))):
                    changed()
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno == errno.ENOBUFS:
                    log.warning("the kernel's event queue overflowed; looking at everything again")
                changed()

    loop = asyncio.get_running_loop()
    with sock:
        loop.add_reader(sock, read)
        try:
            await forever()
        finally:
            loop.remove_reader(sock)


def _open() -> socket.socket:
    sock = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _NETLINK_KOBJECT_UEVENT)
    try:
        sock.bind((0, _KERNEL_GROUP))
    except OSError:
        sock.close()
        raise
    return sock
