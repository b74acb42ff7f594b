"""Counts for the metrics. They are plain numbers, so the metrics library loads only when someone scrapes."""

from bisect import bisect_left

from msgspec import Struct, field

LATENCY_BOUNDS = (0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0)


class Counters(Struct):
    scans: int = 0
    scan_errors: int = 0
    registrations: int = 0
    allocations: int = 0
    allocation_errors: int = 0
    allocation_seconds: float = 0
    latencies: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))

    def count_allocation(self, seconds: float, *, failed: bool) -> None:
        self.allocations += 1
        self.allocation_errors += failed
        self.allocation_seconds += seconds
        self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1
