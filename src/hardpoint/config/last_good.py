"""The text of the last config that a daemon served, kept in the state folder for a start on a broken file.

It is a stored format, at version 1. Each config path has a file of its own, which only its owner can read, since a
config can hold secrets. It is flushed to the disk, so it outlasts a reboot. All of it blocks.
"""

import os

import msgspec

from hardpoint.host import files
from hardpoint.model.names import digest
from hardpoint.sdk.errors import UsageError

_VERSION = 1


class _Header(msgspec.Struct):
    version: int


class _Record(_Header):
    path: str
    """Only for whoever looks into the folder."""
    text: str


class LastGoodConfig:
    def __init__(self, state_dir: str, config_path: str) -> None:
        self._config_path = os.fsencode(config_path).decode(errors="backslashreplace")
        # The claim records' folders are beside it. They are named after DRA drivers, which have no underscore.
        self.path = f"{state_dir}/last_config_{digest(self._config_path)}.json"

    def read(self) -> str:
        """Raises UsageError, whose text says why there is none."""
        try:
            with open(self.path, "rb") as file:
                data = file.read()
            version = msgspec.json.decode(data, type=_Header).version
            if version != _VERSION:
                raise UsageError(f"{self.path} has format version {version}, and this release reads {_VERSION}")
            return msgspec.json.decode(data, type=_Record).text
        except FileNotFoundError:
            raise UsageError(f"none has been kept in {os.path.dirname(self.path)}") from None
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise UsageError(f"{self.path} is damaged: {error}") from None

    def write(self, text: str) -> None:
        """Raises OSError, and then the former text is still there."""
        data = msgspec.json.encode(_Record(_VERSION, self._config_path, text))
        files.ensure_content(self.path, data, mode=0o600, durable=True)
