"""A number of equal things, such as licences. However many they are, they are held as one numbered list."""

from collections.abc import Sequence

from hardpoint.documents.text import read_text
from hardpoint.host.walk import Walk
from hardpoint.model.device_list import DeviceList
from hardpoint.model.names import MAX_IDS, check_count
from hardpoint.sdk.device import Device, check_id
from hardpoint.sdk.edits import StrPath
from hardpoint.sdk.errors import UsageError
from hardpoint.sources.declared import DeclaredSource

_MAX_FILE_BYTES = 4096


class Counter(DeclaredSource):
    """Devices numbered from 0, after `prefix`. With `file`, their number follows the one in that file."""

    def __init__(self, count: int = 0, *, file: StrPath | None = None, prefix: str = "") -> None:
        super().__init__(file)
        check_id(f"{prefix}{MAX_IDS}")
        self._prefix = prefix
        self._count = check_count(count)

    def set(self, count: int) -> None:
        """Change the number, from any thread."""
        self._count = check_count(count)
        self._read_again()

    def _read_host(self, walk: Walk, notes: list[str]) -> Sequence[Device]:
        if self._file:
            try:
                self._count = _read_count(self._file)
            except UsageError as error:
                notes.append(f"{error}; keeping the count at {self._count}")
        return DeviceList.numbered(self._prefix, self._count, Device("0"))


def _read_count(path: str) -> int:
    text = read_text(path, _MAX_FILE_BYTES, regular_only=True).strip()
    digits = text.strip("\"'")
    if not (digits.isascii() and digits.isdigit()):
        raise UsageError(f"{path}: expected a whole number, found {text!r:.40}" if text else f"{path}: it is empty")
    try:
        return check_count(int(digits))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
