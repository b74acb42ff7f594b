"""Which free slots a container should get, by the strategies of the config's `prefer`.

The answer is always one that the kubelet can use: it has the IDs that must be in it, and otherwise only free ones.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Literal, TypeVar

from hardpoint.sdk.plugin import Choice

T = TypeVar("T")
Strategy = Literal["spread", "pack", "numa"]
_Free = dict[str, list[str]]
"""Free IDs by device."""


def choose(choice: Choice, strategy: Strategy, wanted: Iterable[str] = ()) -> list[str]:
    """A valid answer: the IDs that must be in it, then the wanted ones that are free, then the strategy's."""
    available = set(choice.available)
    picked = dict.fromkeys(choice.must_include)
    for id in chain(wanted, _ranked(choice, strategy), choice.available):
        if len(picked) >= choice.size:
            break
        if id in available:
            picked[id] = None
    return list(picked)


def _ranked(choice: Choice, strategy: Strategy) -> Iterator[str]:
    taken = Counter(choice.devices[id].id for id in choice.must_include if id in choice.devices)
    yield from {"spread": _spread, "pack": _pack, "numa": _numa}[strategy](choice, _free_by_device(choice), taken)


def _spread(choice: Choice, free: _Free, taken: Counter[str]) -> Iterator[str]:
    """Different devices for one container, and the least used devices first."""
    queue = [
        (taken[device], choice.devices[ids[0]].slots - len(ids) - taken[device], order, iter(ids))
        for order, (device, ids) in enumerate(free.items())
    ]
    heapq.heapify(queue)
    while queue:
        picks, in_use, order, remaining = heapq.heappop(queue)
        for id in islice(remaining, 1):
            yield id
            heapq.heappush(queue, (picks + 1, in_use, order, remaining))


def _pack(choice: Choice, free: _Free, taken: Counter[str]) -> Iterator[str]:
    """As few devices as possible, and the fullest that will do, so that others stay whole."""
    for device in _best_fit({device: len(ids) for device, ids in free.items()}, set(taken), _needed(choice)):
        yield from free[device]


def _numa(choice: Choice, free: _Free, taken: Counter[str]) -> Iterator[str]:
    """As few NUMA nodes as possible, spread over the devices there."""
    by_place: dict[tuple[int, ...], _Free] = {}
    for device, ids in free.items():
        by_place.setdefault(choice.devices[ids[0]].numa_nodes, {})[device] = ids
    sizes = {place: sum(map(len, devices.values())) for place, devices in sorted(by_place.items()) if place}
    begun = {choice.devices[id].numa_nodes for id in choice.must_include if id in choice.devices}
    for place in [*_best_fit(sizes, begun, _needed(choice)), ()]:
        yield from _spread(choice, by_place.get(place, {}), taken)


def _needed(choice: Choice) -> int:
    return choice.size - len(set(choice.must_include))


def _best_fit(sizes: dict[T, int], begun: set[T], needed: int) -> list[T]:
    """Bins in the order to fill them: those begun, then the largest until the smallest that suffices will do."""
    order = [key for key in sizes if key in begun]
    needed -= sum(sizes[key] for key in order)
    rest = sorted((key for key in sizes if key not in begun), key=lambda key: -sizes[key])
    for position, key in enumerate(rest):
        if sizes[key] >= needed:
            return [
                *order,
                *rest[:position],
                min((k for k in rest[position:] if sizes[k] >= needed), key=sizes.__getitem__),
            ]
        needed -= sizes[key]
    return order + rest


def _free_by_device(choice: Choice) -> dict[str, list[str]]:
    required = set(choice.must_include)
    free: dict[str, list[str]] = {}
    for id in sorted(set(choice.available) - required, key=lambda id: (len(id), id)):
        if (device := choice.devices.get(id)) and device.healthy:
            free.setdefault(device.id, []).append(id)
    return free
