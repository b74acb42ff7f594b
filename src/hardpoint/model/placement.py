"""Which free slots a container should get."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from hardpoint.model.plugin import Choice


def complete(choice: Choice, wanted: Iterable[str]) -> list[str]:
    """A valid answer: the IDs that must be in it, then the wanted ones that are free, then any."""
    free = set(choice.available)
    picked = dict.fromkeys(choice.must_include)
    for id in chain(wanted, spread(choice)):
        if len(picked) >= choice.size:
            break
        if id in free:
            picked[id] = None
    return list(picked)


def spread(choice: Choice) -> Iterator[str]:
    """Different devices for one container, and the least used devices first."""
    taken = Counter(choice.devices[id].id for id in choice.must_include if id in choice.devices)
    queue = []
    for device_id, ids in _free_by_device(choice).items():
        in_use = choice.devices[ids[0]].slots - len(ids) - taken[device_id]
        queue.append((taken[device_id], in_use, len(device_id), device_id, iter(ids)))
    heapq.heapify(queue)
    while queue:
        picks, *rank, remaining = heapq.heappop(queue)
        for id in islice(remaining, 1):
            yield id
            heapq.heappush(queue, (picks + 1, *rank, remaining))  # type: ignore[misc]


def _free_by_device(choice: Choice) -> dict[str, list[str]]:
    required = set(choice.must_include)
    free: dict[str, list[str]] = {}
    for id in sorted(set(choice.available) - required, key=lambda id: (len(id), id)):
        if (device := choice.devices.get(id)) and device.healthy:
            free.setdefault(device.id, []).append(id)
    return free
