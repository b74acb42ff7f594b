"""Under which of today's IDs the hardware of a held ID is found, kept in the state folder.

After an edit of the config, a pod can hold an ID that no source gives any more. Its anchor names the device that stood
for the same hardware at that moment. A device's ID outlasts a replug and a reboot, and a kernel's name does not.

The file is a stored format, at version 1. Reading and writing block.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from hardpoint.host import files
from hardpoint.ledger.twins import Name
from hardpoint.sdk.errors import Error

_VERSION = 1


class Anchor(NamedTuple):
    device: Name
    is_certain: bool
    """False if it rests on a link that was left from before our start, which may lead to a stranger."""
    is_shared: bool
    """Whether the held ID was one of several slots."""


class _Header(msgspec.Struct):
    version: int


class _Row(msgspec.Struct):
    held: Name
    device: Name
    certain: bool
    shared: bool


class _Content(_Header):
    anchors: list[_Row]


class AnchorFile:
    """Both methods raise `Error`."""

    def __init__(self, state_dir: str) -> None:
        self._path = f"{state_dir}/held_ids.json"
        self._later_version: Error | None = None

    def read(self) -> dict[Name, Anchor]:
        try:
            with open(self._path, "rb") as file:
                data = file.read()
            if (version := msgspec.json.decode(data, type=_Header).version) != _VERSION:
                self._later_version = Error(f"{self._path} has format version {version}, so it is left as it is")
                raise self._later_version
            rows = msgspec.json.decode(data, type=_Content).anchors
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return {}
        except OSError as error:
            raise Error(f"cannot read {self._path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Error(f"{self._path} is damaged: {error}") from None
        return {row.held: Anchor(row.device, row.certain, row.shared) for row in rows}

    def write(self, anchors: Mapping[Name, Anchor]) -> None:
        if self._later_version:
            raise self._later_version
        rows = [_Row(held, *anchor) for held, anchor in sorted(anchors.items())]
        try:
            if rows:
                files.ensure_content(self._path, msgspec.json.encode(_Content(_VERSION, rows)), durable=True)
            else:
                files.remove(self._path)
        except OSError as error:
            raise Error(f"cannot write {self._path}: {error.strerror}") from None
