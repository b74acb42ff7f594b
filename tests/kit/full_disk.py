"""A disk that stays full, also when a file is removed: on a real one, another writer takes the room."""

import contextlib
import errno
import os
import sys
from pathlib import Path

from tests.kit.command import ROOT

HARDPOINT_ON_A_DISK_THAT_FILLS = [
    sys.executable,
    "-c",
    f"import sys; sys.path.append({str(ROOT)!r}); from tests.kit import full_disk; full_disk.install();"
    "from hardpoint.cli.main import main; sys.exit(main())",
]


def install(patch=setattr):
    """No file or link can then be made below a folder while `NAME.full` is beside it."""
    real_open, real_symlink = os.open, os.symlink

    def refuse_if_full(path):
        if any(os.access(f"{folder}.full", os.F_OK) for folder in Path(os.fsdecode(path)).parents):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    def open_if_there_is_room(path, flags, *arguments, **options):
        if flags & os.O_CREAT:
            refuse_if_full(path)
        return real_open(path, flags, *arguments, **options)

    def symlink_if_there_is_room(target, path, *arguments, **options):
        refuse_if_full(path)
        real_symlink(target, path, *arguments, **options)

    patch(os, "open", open_if_there_is_room)
    patch(os, "symlink", symlink_if_there_is_room)


@contextlib.contextmanager
def filled(folder):
    marker = Path(f"{folder}.full")
    marker.touch()
    yield
    marker.unlink()
