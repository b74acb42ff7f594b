"""The daemon's logger, and notes.

A line names the resource that its task works for. A note is something that is amiss for a while: it is logged once when
it begins, and `hardpoint status` shows it for as long as it holds.
"""

import logging
from collections.abc import Iterable, MutableMapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

current_resource: ContextVar[str | None] = ContextVar("resource", default=None)
note_board: ContextVar["dict[Notes, None] | None"] = ContextVar("notes", default=None)
"""Where a task's notes are gathered while they hold."""
MAX_LINES_AT_ONCE = 20

if TYPE_CHECKING:
    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter


class _ResourceAdapter(_Adapter):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        resource = current_resource.get()
        return (f"{resource}: {msg}", {**kwargs, "extra": {"resource": resource}}) if resource else (msg, kwargs)


log = _ResourceAdapter(logging.getLogger("hardpoint"))


def log_some(level: int, lines: list[str]) -> None:
    for line in lines[:MAX_LINES_AT_ONCE]:
        log.log(level, "%s", printable(line))
    if len(lines) > MAX_LINES_AT_ONCE:
        log.log(level, "and %d more like these", len(lines) - MAX_LINES_AT_ONCE)


class Notes:
    """What is amiss now. Each note is logged when it begins to hold."""

    def __init__(self, level: int = logging.WARNING) -> None:
        self._level = level
        self.current: dict[str, None] = {}

    def set(self, notes: Iterable[str]) -> None:
        now = dict.fromkeys(notes)
        log_some(self._level, [note for note in now if note not in self.current])
        self.current = now
        if (board := note_board.get()) is not None:
            if now:
                board[self] = None
            else:
                board.pop(self, None)


def printable(text: str) -> str:
    """Text that cannot forge a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def some(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
