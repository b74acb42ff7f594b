"""Devices by their paths.

One reading lists the names that the globs match. Each match then has a reading of its own, which finds its device files
and the hardware behind them. A scan only puts those together, so a plug costs one listing and one match.

The IDs are in kubelets' checkpoints, so `path_id` and `_group_id` never change.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from hardpoint.host.expand import Match, Parent, Words, list_matches, look_at
from hardpoint.host.hardware import attributes_of
from hardpoint.host.readings import Reader, Reading
from hardpoint.host.sysfs import Sysfs
from hardpoint.host.walk import Found, Walk
from hardpoint.model.globs import PathGlob
from hardpoint.model.names import plain_name
from hardpoint.sdk.device import Attribute, Device
from hardpoint.sdk.edits import DeviceNode, Edits, StrPath
from hardpoint.sdk.errors import UsageError
from hardpoint.sdk.values import is_utf8
from hardpoint.sources.base import DeviceCache, HostSource, NumaForAllOrNone, Scanner

MAX_FOLDER_DEPTH = 8
_VISIBLE = re.compile(r"[^.].*", re.DOTALL)


class Paths(HostSource):
    """Each device file that a glob matches is a device; so is a folder, with the device files below it.

    A word in braces matches as `*` does. `controlC{card}` and `pcmC{card}D*` share `{card}`, so `controlC0` and
    `pcmC0D0p` become one device.
    """

    def __init__(self, paths: StrPath | Iterable[StrPath], *, host_root: StrPath = "/") -> None:
        super().__init__(host_root)
        self._hardware_root = self._root
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not given:
            raise UsageError("paths needs at least one path")
        self._globs = [PathGlob.parse(path) for path in given]

    def _open_scanner(self, changed: Callable[[], None]) -> Scanner:
        return _PathsScanner(self._globs, Reader(self._root, changed), changed)


class _Listing(NamedTuple):
    names: list[tuple[int, Parent, list[str]]]
    """The number of a glob, a folder, and the names in that folder that fit the glob's last part."""
    notes: list[str]


class _Finding(NamedTuple):
    """What one match turned out to be."""

    device: Device | None
    """As it is if no other match has its ID. None if the match is skipped."""
    notes: list[str]
    target: str | None = None
    """Where it leads, if it is a link."""
    words: Words = ()
    hardware: Mapping[str, Attribute] | None = None
    """Its hardware's attributes, if it may be merged with other matches."""
    real_paths: tuple[str, ...] = ()
    """Kept so that a link among its files that leads elsewhere counts as a change."""


class _PathsScanner:
    """Keeps a reading for each match, in the order of the globs and then of the names."""

    def __init__(self, globs: list[PathGlob], reader: Reader, changed: Callable[[], None]) -> None:
        self._globs = globs
        self._grouping_words = _grouping_words(globs)
        self._changed = changed
        self._matches: dict[tuple[int, Parent], dict[str, Reading[_Finding]]] = {}
        self._merged = DeviceCache(_merge)
        self._numa_for_all_or_none = NumaForAllOrNone()
        self.reader = reader
        self.overview = reader.start(self._read_listing, self._take_listing, title=globs[0].text)

    def close(self) -> None:
        self.reader.close()

    async def collect(self, notes: list[str]) -> Sequence[Device]:
        findings = [one.value for folder in self._matches.values() for one in folder.values() if one.has_value]
        notes += self.overview.value.notes
        notes += [note for finding in findings for note in finding.notes]
        notes += _links_to_other_matches(findings)
        devices = [finding.device for finding in findings if finding.device]
        self._merged.begin_scan()
        if len({device.id for device in devices}) < len(devices):
            devices = self._merge_by_id(findings)
        return self._numa_for_all_or_none(devices)

    def _merge_by_id(self, findings: list[_Finding]) -> list[Device]:
        by_id: dict[str, list[_Finding]] = {}
        for finding in findings:
            if finding.device:
                by_id.setdefault(finding.device.id, []).append(finding)
        return [self._merged.get(id, *group) for id, group in by_id.items()]

    def _take_listing(self, listing: _Listing) -> None:
        before, self._matches = self._matches, {}
        for number, parent, names in listing.names:
            known = before.get((number, parent), {})
            self._matches[number, parent] = {
                name: known.pop(name) if name in known else self._follow(number, parent, name) for name in names
            }
        for folder in before.values():
            for reading in folder.values():
                reading.close()
        self._changed()

    def _follow(self, number: int, parent: Parent, name: str) -> Reading[_Finding]:
        read = partial(self._read_match, number, parent, name)
        return self.reader.start(read, self._take_finding, title=f"{parent.path}/{name}")

    def _take_finding(self, _: _Finding) -> None:
        self._changed()

    # These run on threads.

    def _read_listing(self, walk: Walk) -> _Listing:
        listing = _Listing([], [])
        for number, glob in enumerate(self._globs):
            folders = list_matches(walk, glob)
            listing.names.extend((number, parent, names) for parent, names in folders)
            if not folders:
                listing.notes.append(_why_nothing(walk, glob))
        listing.notes.extend(walk.notes())
        return listing

    def _read_match(self, number: int, parent: Parent, name: str, walk: Walk) -> _Finding:
        match = look_at(walk, parent, self._globs[number].parts[-1], name)
        notes: list[str] = []
        files = device_files_of(walk, match, notes) if match else {}
        if not (match and match.found and files):
            return _Finding(None, notes + walk.notes())
        sysfs, words = Sysfs(walk), dict(match.words)
        hardware = list(filter(None, map(sysfs.of_device_file, files.values())))
        facts = attributes_of(hardware[0]) if hardware else {}
        target = match.found.path if match.found.path != match.path else None
        grouping = {word: words[word] for word in self._grouping_words[number]}
        device = Device(
            _group_id(grouping) if grouping else path_id(match.path),
            edits=Edits(nodes=[DeviceNode(path) for path in files]),
            numa_nodes=sorted({node for device in hardware if (node := device.numa_node) is not None}),
            attributes={"path": match.path, "name": name, **({"target": target} if target else {}), **facts, **words},
        )
        real_paths = tuple(file.path for path, file in files.items() if file.path != path)
        return _Finding(device, walk.notes(), target, match.words, facts if grouping else None, real_paths)


def _grouping_words(globs: list[PathGlob]) -> list[list[str]]:
    """For each glob, the words that tell its devices apart: those that all globs with words share, else its own."""
    with_words = [set(glob.words) for glob in globs if glob.words]
    shared = set.intersection(*with_words) if with_words else set()
    return [sorted(shared.intersection(glob.words) or glob.words) for glob in globs]


def _merge(*findings: _Finding) -> Device:
    """One device of several matches. It goes by the first, and by the first hardware among them."""
    devices = [finding.device for finding in findings if finding.device]
    hardware = next((finding.hardware for finding in findings if finding.hardware), {})
    return Device(
        devices[0].id,
        edits=Edits(nodes=dict.fromkeys(node for device in devices for node in device.edits.nodes).keys()),
        numa_nodes=sorted({node for device in devices for node in device.numa_nodes}),
        attributes={**devices[0].attributes, **hardware, **dict(findings[0].words)},
    )


def _links_to_other_matches(findings: list[_Finding]) -> list[str]:
    links = [(finding.device, finding.target) for finding in findings if finding.target and finding.device]
    if not links:
        return []
    whole_devices = {one.device.attributes["path"] for one in findings if one.device and not one.words}
    return [
        f"{device.attributes['path']} leads to {target}, which also matches; narrow the glob to one of them"
        for device, target in links
        if target in whole_devices
    ]


def path_id(path: str) -> str:
    """/dev/snd/controlC0 is snd.controlC0. Where that could be ambiguous, the last part and a hash."""
    if path.startswith("/dev/") and "." not in path:
        dotted = path.removeprefix("/dev/").replace("/", ".")
        if plain_name(dotted) == dotted:
            return dotted
    return plain_name(os.path.basename(path), identity=path)


def _group_id(words: dict[str, str]) -> str:
    text = ".".join(f"{word}-{value}" for word, value in words.items())
    unambiguous = all((word + value).replace("_", "").isalnum() for word, value in words.items())
    return plain_name(text, identity=None if unambiguous else "/".join(f"{w}/{v}" for w, v in words.items()))


def device_files_of(walk: Walk, match: Match, notes: list[str]) -> dict[str, Found]:
    """By their paths as the glob spells them. If there are none, `notes` gets the reason."""
    path, found = match.path, match.found
    if found is None:
        notes.append(f"skipped {path}: it is a link that leads nowhere")
    elif not is_utf8(path):
        notes.append(f"skipped {path}: its name is not UTF-8, which the kubelet requires")
    elif found.is_device_file:
        return {path: found}
    elif not found.is_folder:
        notes.append(f"skipped {path}: it is not a device node; `mounts` gives a container other files")
    elif files := dict(_device_files_below(walk, path, found, MAX_FOLDER_DEPTH)):
        return files
    else:
        notes.append(f"skipped {path}: the folder holds no device node")
    return {}


def _device_files_below(walk: Walk, path: str, folder: Found, depth: int) -> Iterator[tuple[str, Found]]:
    for name in filter(is_utf8, walk.names(folder.path, _VISIBLE)):
        found = walk.child(folder.path, name)
        if found and found.is_device_file:
            yield f"{path}/{name}", found
        elif found and found.is_folder and depth > 1 and walk.link_target(f"{folder.path}/{name}") is None:
            yield from _device_files_below(walk, f"{path}/{name}", found, depth - 1)


def _why_nothing(walk: Walk, glob: PathGlob) -> str:
    folder, wanted = "", glob.parts[0]
    for part, following in zip(glob.parts, glob.parts[1:], strict=False):
        if part.pattern:
            break
        folder, wanted = f"{folder}/{part.name}", following
        if walk.resolve(folder) is None:
            return f"nothing matches {glob.text}: the folder {folder} does not exist; waiting for it"
    nearest = _nearest_name(walk, folder, wanted.name)
    hint = f" (the nearest name is {folder}/{nearest})" if nearest else ""
    return f"nothing matches {glob.text}{hint}; waiting for it"


def _nearest_name(walk: Walk, folder: str, wanted: str) -> str | None:
    """The entry that begins most like the wanted one. Among ttys, ttyACM0 is a likelier slip than tty0."""
    found = walk.resolve(folder or "/")
    names = sorted(walk.names_unwatched(found.path)) if found else []
    alike = {name: len(os.path.commonprefix([name.lower(), wanted.lower()])) for name in names}
    best = max(alike, key=lambda name: (alike[name], name[3:4].isupper()), default=None)
    return best if best and alike[best] >= 3 and best != wanted else None
