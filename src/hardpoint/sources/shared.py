from collections.abc import Iterable

from hardpoint.host.expand import expand
from hardpoint.host.walk import Walk
from hardpoint.log import Notes
from hardpoint.model.globs import PathGlob
from hardpoint.sdk.edits import DeviceNode, Edits
from hardpoint.sources.paths import nodes_of


class SharedPaths:
    """Control nodes that every container of a resource gets, as they are when it is admitted."""

    def __init__(self, paths: Iterable[str], permissions: str, host_root: str) -> None:
        self._globs = [PathGlob.parse(path) for path in paths]
        self._permissions = permissions
        self._root = host_root
        self._notes = Notes()

    def __call__(self) -> Edits:
        walk = Walk(self._root)
        notes: list[str] = []
        paths: list[str] = []
        for glob in self._globs:
            matches = expand(walk, glob)
            if not matches:
                notes.append(f"nothing matches the shared path {glob.text}, so containers go without it")
            paths += [path for match in matches for path in nodes_of(walk, match, notes)]
        self._notes.set(notes)
        return Edits(nodes=[DeviceNode(path, permissions=self._permissions) for path in paths])
