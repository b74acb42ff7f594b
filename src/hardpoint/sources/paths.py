"""Devices by their paths."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from hardpoint.host.expand import Match, expand
from hardpoint.host.hardware import attributes_of
from hardpoint.host.sysfs import Sysfs
from hardpoint.host.walk import Found, Walk
from hardpoint.model.globs import PathGlob
from hardpoint.model.names import plain_name
from hardpoint.sdk.device import Device
from hardpoint.sdk.edits import DeviceNode, Edits, StrPath
from hardpoint.sdk.errors import UsageError
from hardpoint.sdk.values import is_utf8
from hardpoint.sources.host import HostSource, numa_for_all_or_none

MAX_FOLDER_DEPTH = 8
_VISIBLE = re.compile(r"[^.].*", re.DOTALL)


class Paths(HostSource):
    """Each device node that a glob matches is a device; so is a folder, with the nodes below it.

    A word in braces matches as `*` does, and matches that agree on it form one device.
    """

    def __init__(self, paths: StrPath | Iterable[StrPath], *, host_root: StrPath = "/") -> None:
        super().__init__(host_root)
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not given:
            raise UsageError("paths needs at least one path")
        self._globs = [PathGlob.parse(path) for path in given]
        with_words = [set(glob.words) for glob in self._globs if glob.words]
        self._common_words = set.intersection(*with_words) if with_words else set()
        self._made: dict[object, Device] = {}

    def _scan(self, walk: Walk, notes: list[str]) -> Sequence[Device]:
        groups: dict[str | tuple[tuple[str, str], ...], tuple[Match, dict[str, Found]]] = {}
        for glob in self._globs:
            matches = expand(walk, glob)
            if not matches:
                notes.append(_why_nothing(walk, glob))
            words = sorted(self._common_words.intersection(glob.words) or glob.words)
            for match in matches:
                if nodes := nodes_of(walk, match, notes):
                    key = tuple((word, match.words[word]) for word in words) if words else match.path
                    groups.setdefault(key, (match, {}))[1].update(nodes)
        made: dict[object, Device] = {}
        sysfs = Sysfs(walk)
        for key, (first, nodes) in groups.items():
            if first.found and first.found.path != key and first.found.path in groups:
                notes.append(
                    f"{first.path} leads to {first.found.path}, which also matches: two pods can get it at once"
                )
            fingerprint = key, *[(path, n.path, n.status.st_ino, n.status.st_rdev) for path, n in nodes.items()]
            made[fingerprint] = self._made.get(fingerprint) or _device(key, first, nodes, sysfs)
        self._made = made
        return numa_for_all_or_none(list(made.values()))


def _device(key: object, first: Match, nodes: dict[str, Found], sysfs: Sysfs) -> Device:
    words = dict(key) if isinstance(key, tuple) else {}
    target = {"target": first.found.path} if first.found and first.found.path != first.path else {}
    hardware = [device for found in nodes.values() if (device := sysfs.of_node(found.status))]
    facts = attributes_of(hardware[0]) if hardware else {}
    return Device(
        _group_id(words) if words else path_id(first.path),
        edits=Edits(nodes=[DeviceNode(path) for path in nodes]),
        numa_nodes=sorted({node for device in hardware if (node := device.numa_node) is not None}),
        attributes={"path": first.path, "name": os.path.basename(first.path), **target, **facts, **first.words},
    )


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


def nodes_of(walk: Walk, match: Match, notes: list[str]) -> dict[str, Found]:
    path, found, _ = match
    if found is None:
        notes.append(f"skipped {path}: it is a link that leads nowhere")
    elif not (path.isascii() or is_utf8(path)):
        notes.append(f"skipped {path}: its name is not UTF-8, which the kubelet requires")
    elif found.is_node:
        return {path: found}
    elif not found.is_folder:
        notes.append(f"skipped {path}: it is not a device node; `mounts` gives a container other files")
    elif nodes := dict(_nodes_below(walk, path, found, MAX_FOLDER_DEPTH)):
        return nodes
    else:
        notes.append(f"skipped {path}: the folder holds no device node")
    return {}


def _nodes_below(walk: Walk, path: str, folder: Found, depth: int) -> Iterator[tuple[str, Found]]:
    for match, found in walk.children(folder.path, _VISIBLE):
        name = match[0]
        found = found if is_utf8(name) else None
        if found and found.is_node:
            yield f"{path}/{name}", found
        elif found and found.is_folder and depth > 1 and not walk.is_link(folder.path, name):
            yield from _nodes_below(walk, f"{path}/{name}", found, depth - 1)


def _why_nothing(walk: Walk, glob: PathGlob) -> str:
    folder = ""
    for part in glob.parts[:-1]:
        if part.pattern:
            break
        folder += f"/{part.name}"
        if walk.resolve(folder) is None:
            return f"nothing matches {glob.text}: the folder {folder} does not exist; waiting for it"
    return f"nothing matches {glob.text}{_nearest(walk, folder, glob.parts[folder.count('/')].name)}; waiting for it"


def _nearest(walk: Walk, folder: str, wanted: str) -> str:
    found = walk.resolve(folder or "/")
    try:
        names = sorted(os.listdir(walk.local(found.path))) if found else []
    except OSError:
        return ""
    alike = {name: len(os.path.commonprefix([name.lower(), wanted.lower()])) for name in names}
    best = max(alike, key=lambda name: (alike[name], name[3:4].isupper()), default=None)
    return f" (the nearest name is {folder}/{best})" if best and alike[best] >= 3 and best != wanted else ""
