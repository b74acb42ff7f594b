"""Matching hardware against rules, and saying what came nearest when nothing does."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hardpoint.host.sysfs import SysDevice
from hardpoint.sdk.errors import UsageError

Texts = str | Iterable[str]
Selection = Mapping[str, Texts | None]


@dataclass(frozen=True)
class Term:
    key: str
    patterns: tuple[str, ...]
    read: Callable[[SysDevice], Iterable[str | None]]
    """All that counts as the device's value, the most telling first."""

    def holds(self, device: SysDevice) -> bool:
        values = [value for value in self.read(device) if value is not None]
        return any(value == pattern or fnmatchcase(value, pattern) for value in values for pattern in self.patterns)

    def value_of(self, device: SysDevice) -> str:
        return next(filter(None, self.read(device)), "")

    def __str__(self) -> str:
        return f"{self.key} {' or '.join(self.patterns)}"


Rule = Sequence[Term]


@dataclass(frozen=True)
class Key:
    read: Callable[[SysDevice], Iterable[str | None]]
    normal: Callable[[object], str] = str


def as_texts(given: Texts | None) -> list[str]:
    return (
        [] if given is None else list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )


def rules_of(selections: Iterable[Selection], keys: Mapping[str, Key]) -> list[Rule]:
    rules: list[Rule] = []
    for selection in selections:
        if unknown := selection.keys() - keys.keys():
            raise UsageError(f"unknown key {min(unknown)!r}; choose from {', '.join(keys)}")
        given = {name: as_texts(value) for name, value in selection.items()}
        rules.append(
            [
                Term(name, tuple(map(keys[name].normal, texts)), keys[name].read)
                for name, texts in given.items()
                if texts
            ]
        )
    if not rules or not all(rules):
        raise UsageError(f"it would match every device; give at least one of {', '.join(keys)}")
    return rules


def first_match(rules: Sequence[Rule], device: SysDevice) -> Rule | None:
    return next((rule for rule in rules if all(term.holds(device) for term in rule)), None)


def nearest_miss(kind: str, rules: Sequence[Rule], candidates: Sequence[SysDevice]) -> str:
    wanted = f"no {kind} device has {', or '.join(' and '.join(map(str, rule)) for rule in rules)}"
    if not candidates:
        return f"{wanted}: this machine shows no {kind} device at all" if any(rules) else f"there is no {kind} device"

    def distance(miss: tuple[SysDevice, list[Term]]) -> tuple[int, int, int]:
        device, terms = miss
        values = [term.value_of(device) for term in terms]
        alike = sum(len(os.path.commonprefix([v, term.patterns[0]])) for v, term in zip(values, terms, strict=True))
        return len(terms), values.count(""), -alike

    device, terms = min(((d, [t for t in rule if not t.holds(d)]) for d in candidates for rule in rules), key=distance)
    model = device.usb and device.usb.attribute("product")
    faults = " and ".join(f"whose {term.key} is {term.value_of(device) or 'missing'}" for term in terms)
    return f"{wanted}; the nearest is {device.name}{f' ({model})' if model else ''}, {faults}"
