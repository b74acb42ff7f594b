"""Give Kubernetes pods a node's devices.

This module, `hardpoint.sources` and `hardpoint.testing` are public. All else is internal.
"""

from typing import TYPE_CHECKING

from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import DeviceNode, Edits, Mount
from hardpoint.sdk.errors import DeviceError, Error
from hardpoint.sdk.plugin import Choice, Plugin, Request
from hardpoint.version import __version__ as __version__

if TYPE_CHECKING:
    from hardpoint.daemon.manager import Manager, run, serve
else:

    def __getattr__(name: str) -> object:
        # These load gRPC, which `hardpoint --help` and every pytest run would otherwise wait for.
        if name in ("Manager", "run", "serve"):
            from hardpoint.daemon import manager

            return getattr(manager, name)
        raise AttributeError(f"module 'hardpoint' has no attribute {name!r}")


__all__ = [
    "Choice",
    "Device",
    "DeviceError",
    "DeviceNode",
    "Edits",
    "Error",
    "Manager",
    "Mount",
    "Plugin",
    "Request",
    "run",
    "serve",
]
