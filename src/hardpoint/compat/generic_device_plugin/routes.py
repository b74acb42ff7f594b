"""The original's /health and /metrics."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from hardpoint.compat.generic_device_plugin.plugin import GenericDevices
from hardpoint.daemon.daemon import Daemon
from hardpoint.daemon.http import PROMETHEUS_TEXT, Reply

if TYPE_CHECKING:
    from prometheus_client import Metric

_PREFIX = "generic_device_plugin"


async def add_routes(plugins: Mapping[str, GenericDevices], daemon: Daemon) -> None:
    daemon.routes["/health"] = lambda: Reply(200, "")
    daemon.routes["/metrics"] = _Metrics(plugins, daemon).scrape


class _Metrics:
    def __init__(self, plugins: Mapping[str, GenericDevices], daemon: Daemon) -> None:
        self._plugins = plugins
        self._daemon = daemon

    def scrape(self) -> Reply:
        from prometheus_client import generate_latest  # Costs memory that a daemon without a scraper need not pay.

        return Reply(200, generate_latest(self).decode(), PROMETHEUS_TEXT)

    def collect(self) -> "Iterator[Metric]":
        from prometheus_client import PROCESS_COLLECTOR
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        labels = ["resource"]
        devices = GaugeMetricFamily(f"{_PREFIX}_devices", "Devices in the list.", labels=labels)
        allocations = CounterMetricFamily(f"{_PREFIX}_allocations", "Containers that got devices.", labels=labels)
        restarts = CounterMetricFamily(f"{_PREFIX}_restarts", "Registrations after the first.", labels=labels)
        for name, served in self._daemon.served.items():
            devices.add_metric([name], len(served.inventory.devices or ()))
            allocations.add_metric([name], self._plugins[name].allocations)
            restarts.add_metric([name], max(served.inventory.counters.registrations - 1, 0))
        yield from (devices, allocations, restarts, *PROCESS_COLLECTOR.collect())
