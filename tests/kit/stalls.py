"""Reads that hang or fail, as a driver's do. A file system that tests can make has no such files."""

import errno
import os
import sys
import threading
import time

from tests.kit.command import ROOT

HARDPOINT_WITH_STALLS = [
    sys.executable,
    "-c",
    f"import sys; sys.path.append({str(ROOT)!r}); from tests.kit import stalls; stalls.install();"
    "from hardpoint.cli.main import main; sys.exit(main())",
]


def install(patch=setattr):
    """Opening a file then waits while `NAME.stuck` is beside it, and fails while `NAME.failing` is."""
    real_open = os.open

    def open_with_stalls(path, *arguments, **options):
        if isinstance(path, str) and os.access(f"{path}.stuck", os.F_OK):
            with open(f"{path}.stuck", "a") as readers:
                print(threading.get_native_id(), file=readers, flush=True)
                while os.fstat(readers.fileno()).st_nlink:
                    time.sleep(0.005)
        if isinstance(path, str) and os.access(f"{path}.failing", os.F_OK):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real_open(path, *arguments, **options)

    patch(os, "open", open_with_stalls)


class Stall:
    """Makes reads of one file hang until it is released."""

    def __init__(self, path):
        self.marker = path.with_name(f"{path.name}.stuck")
        self.marker.touch()

    @property
    def readers(self):
        return len(self.marker.read_text().split())

    def release(self):
        self.marker.unlink()
