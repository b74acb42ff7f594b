"""Topology hints and the policies that merge them, as in the kubelet's topology manager.

A mask has one bit for each NUMA node. A resource gives a hint for each set of nodes that could meet its request,
and prefers the narrowest. Admission merges the hints of all resources into one. Nothing here has state.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

Policy = Literal["none", "best-effort", "restricted", "single-numa-node"]
Scope = Literal["container", "pod"]
MAX_NUMA_NODES = 8
HIGHEST_NUMA_NODE = 63


class Hint(NamedTuple):
    mask: int | None
    """None stands for any node."""
    preferred: bool


def mask_of(nodes: Iterable[int]) -> int:
    return sum({1 << node for node in nodes if 0 <= node <= HIGHEST_NUMA_NODE})


def device_hints(
    machine: Sequence[int],
    topology: Mapping[str, tuple[int, ...]],
    free: Collection[str],
    reusable: Collection[str],
    count: int,
) -> list[Hint]:
    """Every set of NUMA nodes that can meet the request."""
    if len(free) + len(reusable) < count:
        return []

    def by_mask(ids: Iterable[str]) -> list[tuple[int, int]]:
        return [(mask_of(nodes), n) for nodes, n in Counter(topology[id] for id in ids if id in topology).items()]

    def within(groups: list[tuple[int, int]], mask: int) -> int:
        return sum(n for nodes, n in groups if nodes & mask)

    listed, usable, must = by_mask(topology), by_mask([*free, *reusable]), by_mask(reusable)
    masks = [mask_of(nodes) for size in range(1, len(machine) + 1) for nodes in itertools.combinations(machine, size)]
    narrowest = min((mask.bit_count() for mask in masks if within(listed, mask) >= count), default=len(machine))
    return [
        Hint(mask, mask.bit_count() == narrowest)
        for mask in masks
        if all(nodes & mask for nodes, _ in must) and within(usable, mask) >= count
    ]


def merge(policy: Policy, machine: Sequence[int], hints: Iterable[list[Hint]]) -> tuple[Hint, bool]:
    """The best hint for all resources together, and whether the policy admits it."""
    everywhere = mask_of(machine)
    lists = [resource or [Hint(None, False)] for resource in hints]
    if policy == "single-numa-node":
        lists = [[h for h in resource if h.preferred and (h.mask or 1).bit_count() == 1] for resource in lists]
    merged = {Hint(None, True)}
    for resource in lists:
        merged = {both for one in merged for other in resource if (both := _combine(one, other)).mask != 0}
    target = max((min((h.mask.bit_count() for h in resource if h.mask), default=0) for resource in lists), default=0)
    candidates = [Hint(hint.mask or everywhere, hint.preferred) for hint in merged]
    best = min(candidates, key=lambda hint: _rank(hint, target), default=Hint(everywhere, False))
    if policy == "single-numa-node" and best.mask == everywhere:
        best = Hint(None, best.preferred)
    return best, best.preferred or policy == "best-effort"


def _combine(one: Hint, other: Hint) -> Hint:
    preferred = one.preferred and other.preferred
    if one.mask is None or other.mask is None:
        return Hint(one.mask or other.mask, preferred)
    return Hint(one.mask & other.mask, preferred and one.mask == other.mask)


def _rank(hint: Hint, target: int) -> tuple[int, int, int]:
    mask = hint.mask or 0
    size = mask.bit_count()
    if hint.preferred:
        return 0, size, mask
    return (1, -size, mask) if size <= target else (2, size, mask)
