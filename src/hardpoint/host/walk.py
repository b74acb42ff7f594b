"""Reading a file tree that may lie under another root, noting what would have to change to alter the result."""

import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

ANY_NAME = re.compile(".+", re.DOTALL)
MAX_LINKS = 40  # The kernel's own limit for one path.


class Trail:
    """The entries that a walk looked at, by local folder, and the files whose content it read."""

    def __init__(self) -> None:
        self.names: dict[str, set[str]] = {}
        self.patterns: dict[str, set[re.Pattern[str]]] = {}
        self.files: set[str] = set()


class Found(NamedTuple):
    path: str
    """The host's path, with no link left in it."""
    status: os.stat_result

    @property
    def is_node(self) -> bool:
        return stat.S_ISCHR(self.status.st_mode) or stat.S_ISBLK(self.status.st_mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


class Walk:
    """One look at the host's tree. Paths are the host's; absolute links stay inside `root`."""

    def __init__(self, root: str = "/") -> None:
        self._prefix = os.path.abspath(root).rstrip("/")
        self._seen: dict[tuple[str, str], Found | None] = {}
        self.trail = Trail()
        self.unreadable: dict[str, str] = {}

    def local(self, path: str) -> str:
        return self._prefix + path

    def resolve(self, path: str, start: str = "/", links: int = 0) -> Found | None:
        """What the path leads to, or None. A relative path begins at the link-free folder `start`."""
        here = "/" if path.startswith("/") else start
        found = None
        for name in path.split("/"):
            if name == "..":
                here, found = os.path.dirname(here), None
            elif name not in ("", "."):
                found = self.child(here, name, links)
                if found is None:
                    return None
                here = found.path
        return found or self._look(here)

    def child(self, folder: str, name: str, links: int = 0) -> Found | None:
        key = folder, name
        if key not in self._seen:
            self.trail.names.setdefault(self.local(folder), set()).add(name)
            self._seen[key] = None  # A link that leads back here leads nowhere.
            self._seen[key] = self._follow(folder, name, links)
        return self._seen[key]

    def children(self, folder: str, pattern: re.Pattern[str]) -> Iterator[tuple[re.Match[str], Found | None]]:
        """As `list` and then `child` for each name, but twice as fast for a large folder."""
        prefix = folder.rstrip("/") + "/"
        for match in self.list(folder, pattern):
            found = self._look(prefix + match[0])
            yield match, self.child(folder, match[0]) if found and stat.S_ISLNK(found.status.st_mode) else found

    def list(self, folder: str, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        """The names in a link-free folder that match, sorted."""
        self.trail.patterns.setdefault(self.local(folder), set()).add(pattern)
        try:
            names = os.listdir(self.local(folder))
        except OSError as error:
            self._note(folder, error)
            return []
        return [match for name in sorted(names) if (match := pattern.fullmatch(name))]

    def read(self, path: str) -> str | None:
        """A short file of the kernel's, or None where it is absent or refuses to be read."""
        try:
            descriptor = os.open(self.local(path), os.O_RDONLY | os.O_NONBLOCK)
        except (OSError, ValueError):
            return None
        try:
            return os.read(descriptor, 4096).decode(errors="replace").replace("\0", "").strip()
        except OSError:
            return None
        finally:
            os.close(descriptor)

    def is_link(self, folder: str, name: str) -> bool:
        return os.path.islink(self.local(f"{folder}/{name}"))

    def _follow(self, folder: str, name: str, links: int) -> Found | None:
        path = f"/{name}" if folder == "/" else f"{folder}/{name}"
        found = self._look(path)
        if found is None or not stat.S_ISLNK(found.status.st_mode):
            return found
        try:
            target = os.readlink(self.local(path))
        except OSError:
            return None
        return self.resolve(target, folder, links + 1) if links < MAX_LINKS else None

    def _look(self, path: str) -> Found | None:
        try:
            return Found(path, os.lstat(self._prefix + path))
        except OSError as error:
            self._note(path, error)
            return None

    def _note(self, path: str, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            self.unreadable[path] = str(error.strerror)


def trail_to(path: str, *, content: bool = False) -> Trail:
    """What to watch to learn that a path of our own tree appears, goes or leads elsewhere."""
    walk = Walk()
    found = walk.resolve(path, os.getcwd() if not path.startswith("/") else "/")
    if found and content:
        walk.trail.files.add(found.path)
    return walk.trail
