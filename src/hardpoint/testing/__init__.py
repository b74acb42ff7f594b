"""Test a device plugin without a cluster."""

import importlib
from typing import TYPE_CHECKING

from hardpoint.testing.conformance.report import Report
from hardpoint.testing.kubelet.pods import Container, Pod, PodError

if TYPE_CHECKING:
    from hardpoint.testing.check_call import check
    from hardpoint.testing.fixture import Kubelet
else:

    def __getattr__(name: str) -> object:
        # pytest imports this package in every run, most of which need no gRPC.
        module = {"Kubelet": "fixture", "check": "check_call"}.get(name)
        if module is None:
            raise AttributeError(f"module 'hardpoint.testing' has no attribute {name!r}")
        return getattr(importlib.import_module(f"hardpoint.testing.{module}"), name)


__all__ = ["Container", "Kubelet", "Pod", "PodError", "Report", "check"]
