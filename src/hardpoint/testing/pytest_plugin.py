"""The `kubelet` fixture. pytest imports this module in every run, so it imports the kubelet only when a test asks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hardpoint.testing.fixture import Kubelet


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "kubelet(**options): arguments for the `kubelet` fixture's Kubelet")


@pytest.fixture
def kubelet(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> "Iterator[Kubelet]":
    """A running hardpoint.testing.Kubelet. HARDPOINT_PLUGIN_DIR points at its folder."""
    from hardpoint.testing.fixture import Kubelet

    marker = request.node.get_closest_marker("kubelet")
    with Kubelet(**(marker.kwargs if marker else {})) as running:
        monkeypatch.setenv("HARDPOINT_PLUGIN_DIR", str(running.plugin_dir))
        yield running
