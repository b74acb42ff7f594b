"""The SDK's three ways to serve plugins: `Manager`, `serve` and `run`.

They check what the author passes, and start the same daemon as `hardpoint serve` does.
"""

from collections.abc import Mapping
from typing import Self, get_args

from hardpoint import log_output
from hardpoint.daemon.daemon import Daemon
from hardpoint.daemon.program import Program
from hardpoint.daemon.settings import Settings
from hardpoint.inventory.resource import Api, Resource
from hardpoint.model.names import check_resource_name
from hardpoint.sdk.edits import StrPath
from hardpoint.sdk.errors import UsageError
from hardpoint.sdk.hooks import check_plugin
from hardpoint.sdk.plugin import Plugin


class Manager:
    """Serves any number of resources inside `async with`.

    `plugin_dir` defaults to `HARDPOINT_PLUGIN_DIR`, else the kubelet's; `kubelet_socket` to
    `kubelet.sock` in it. `listen`, as `HOST:PORT`, opens the HTTP routes. `api` is the default for `add`.
    """

    def __init__(
        self,
        *,
        plugin_dir: StrPath | None = None,
        kubelet_socket: StrPath | None = None,
        listen: str | None = None,
        api: Api = "devicePlugin",
    ) -> None:
        self._settings = Settings.resolve(plugin_dir=plugin_dir, kubelet_socket=kubelet_socket, listen=listen)
        self._api = api
        self._daemon: Daemon | None = None

    async def __aenter__(self) -> Self:
        if self._daemon:
            raise UsageError("this Manager is already running")
        self._daemon = await Daemon(self._settings).__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        daemon, self._daemon = self._running(), None
        await daemon.__aexit__()

    @property
    def ready(self) -> bool:
        """Whether every resource is registered and the kubelet has its list."""
        return self._daemon is not None and not self._daemon.problems()

    async def add(self, name: str, plugin: Plugin, *, api: Api | None = None) -> None:
        """Start serving a resource. Returns at once; scans and registration go on in the background."""
        await self._running().add(resources_of({name: plugin}, api or self._api))

    async def remove(self, name: str) -> None:
        """Answer the calls in flight, remove the socket and stop the plugin."""
        if name not in self._running().served:
            raise UsageError(f"{name} is not served, so it cannot be removed")
        await self._running().remove(name)

    def _running(self) -> Daemon:
        if self._daemon is None:
            raise UsageError("the Manager is not running; use it inside `async with`")
        return self._daemon


async def serve(
    plugins: Mapping[str, Plugin],
    *,
    plugin_dir: StrPath | None = None,
    kubelet_socket: StrPath | None = None,
    listen: str | None = None,
    api: Api = "devicePlugin",
) -> None:
    """Serve plugins, by resource name, until cancelled. The options are `Manager`'s."""
    settings = Settings.resolve(plugin_dir=plugin_dir, kubelet_socket=kubelet_socket, listen=listen)
    await Program(settings, resources_of(plugins, api)).serve()


def run(
    plugins: Mapping[str, Plugin],
    *,
    plugin_dir: StrPath | None = None,
    kubelet_socket: StrPath | None = None,
    listen: str | None = None,
    api: Api = "devicePlugin",
) -> None:
    """Serve until SIGTERM or SIGINT. Logs to stderr unless the program has set logging up."""
    log_output.set_up_unless_done()
    settings = Settings.resolve(plugin_dir=plugin_dir, kubelet_socket=kubelet_socket, listen=listen)
    Program(settings, resources_of(plugins, api)).run()


def resources_of(plugins: Mapping[str, Plugin], api: Api = "devicePlugin") -> list[Resource]:
    if not isinstance(plugins, Mapping):
        raise UsageError("pass plugins by resource name, as in {'lab.example/radio': Radios()}")
    if api not in get_args(Api):
        raise UsageError(f"api is 'devicePlugin' or 'dra', not {api!r}")
    return [Resource(check_resource_name(name), check_plugin(plugin), api=api) for name, plugin in plugins.items()]
