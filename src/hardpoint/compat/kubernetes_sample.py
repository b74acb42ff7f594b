"""The drop-in for the sample plugin of Kubernetes' own end-to-end tests.

Those tests rely on its name, its IDs, its files in /tmp and its control file, so all of these are the original's.
"""

import asyncio
import os
import shutil
import signal
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from hardpoint.compat.flags import ExitError, GoFlags
from hardpoint.daemon.flags import start_logging
from hardpoint.daemon.process import STOP_SIGNALS
from hardpoint.daemon.program import Program
from hardpoint.daemon.settings import Settings
from hardpoint.host import files
from hardpoint.host.follow import follow_deletions
from hardpoint.inventory.resource import Resource
from hardpoint.log import log
from hardpoint.model import cdi
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import Edits, Mount
from hardpoint.sdk.plugin import Request
from hardpoint.sources.fake import Fake
from hardpoint.tasks import background

NAME = "example.com/resource"
IDS = ("Dev-1", "Dev-2")
_PANIC = 2


class _Samples(Fake):
    """Two devices, each a file that is made anew at every allocation. Its CDI spec lasts as long as it runs."""

    cdi_spec: str | None = None

    def on_start(self) -> None:
        if self.cdi_spec:
            devices = {
                f"CDI-{id}": {
                    "env": [f"CDI_DEVICE=CDI-{id}"],
                    "deviceNodes": [{"path": f"/tmp/CDI-{id}", "type": "b", "major": 1, "minor": minor}],
                }
                for minor, id in enumerate(IDS)
            }
            files.ensure_content(self.cdi_spec, b"".join(cdi.spec(NAME, devices.items())))

    def on_stop(self) -> None:
        if self.cdi_spec:
            files.remove(self.cdi_spec)

    def on_allocate(self, request: Request) -> Edits:
        paths = [f"/tmp/{device.id}" for device in request.devices]
        for path in paths:
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            elif os.path.lexists(path):
                os.unlink(path)
            open(path, "x").close()  # "x" follows no link that someone plants in between.
        names = [f"{NAME}=CDI-{device.id}" for device in request.devices if self.cdi_spec]
        return Edits(mounts=map(Mount, paths), cdi_devices=names)


class _GatedSamples(_Samples):
    def __init__(self, devices: list[Device], control_file: str) -> None:
        super().__init__(devices)
        self._control_file = control_file
        self._deleted = asyncio.Event()

    async def watch(self, changed: Callable[[], None]) -> None:
        async with background(follow_deletions(self._control_file, self._deleted.set)):
            await super().watch(changed)

    async def on_register(self) -> None:
        log.info("serving, and waiting with the registration until %s is deleted", self._control_file)
        await self._deleted.wait()
        self._deleted.clear()


def translate(arguments: Sequence[str]) -> Program:
    flags = GoFlags(
        "kubernetes-sample",
        "Stands in for Kubernetes' sample device plugin. Reads PLUGIN_SOCK_DIR, REGISTER_CONTROL_FILE, CDI_ENABLED.",
    )
    options = flags.read(arguments, ignore_unknown=True)
    start_logging(options)
    settings = Settings.from_flags(options)
    if not options.plugin_dir and (folder := os.environ.get("PLUGIN_SOCK_DIR")):
        settings = replace(settings, plugin_dir=folder)
    devices = [Device(id) for id in IDS]
    plugin = _Samples(devices)
    if control_file := os.environ.get("REGISTER_CONTROL_FILE"):
        control_file = os.path.abspath(control_file)
        if not os.path.isdir(os.path.dirname(control_file)):
            raise ExitError(_PANIC, f"REGISTER_CONTROL_FILE is {control_file}, but its folder does not exist")
        plugin = _GatedSamples(devices, control_file)
    if os.environ.get("CDI_ENABLED"):
        plugin.cdi_spec = f"{settings.places.cdi_dir}/example.com.json"
    return Program(settings, [Resource(NAME, plugin)], stop_signals=(*STOP_SIGNALS, signal.SIGHUP, signal.SIGQUIT))
