"""Test a device plugin without a cluster."""

import importlib
from typing import TYPE_CHECKING

from hardpoint.conformance.report import Report
from hardpoint.kubelet.pods import Container, Pod, PodError

if TYPE_CHECKING:
    from hardpoint.testing.conformance import check
    from hardpoint.testing.kubelet import Kubelet
else:

    def __getattr__(name: str) -> object:
        # pytest imports this package in every run, most of which need no gRPC.
        module = {"Kubelet": "kubelet", "check": "conformance"}.get(name)
        if module is None:
            raise AttributeError(f"module 'hardpoint.testing' has no attribute {name!r}")
        return getattr(importlib.import_module(f"hardpoint.testing.{module}"), name)


__all__ = ["Container", "Kubelet", "Pod", "PodError", "Report", "check"]
