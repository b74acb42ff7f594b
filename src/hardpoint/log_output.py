"""Log lines on stderr, as text or JSON. One event is one line, whatever text it quotes."""

import logging
import time

from hardpoint.log import printable

LEVELS = ("debug", "info", "warning", "error")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{_time(record)} {record.levelname:<7} {printable(record.getMessage())}"
        if not record.exc_info:
            return line
        return "\n    ".join([line, *map(printable, self.formatException(record.exc_info).split("\n"))])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        import json

        entry = {"time": _time(record), "level": record.levelname.lower(), "message": record.getMessage()}
        if resource := getattr(record, "resource", None):
            entry |= {"resource": resource, "message": entry["message"].removeprefix(f"{resource}: ")}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def _time(record: logging.LogRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03d}Z"


def set_up(level: str = "info", format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    for library in ("asyncio", "grpclib", "hpack", "httpx2", "httpcore2"):
        logging.getLogger(library).setLevel(max(logging.WARNING, logging.root.level))
    logging.captureWarnings(True)


def set_up_unless_done() -> None:
    if not logging.getLogger("hardpoint").hasHandlers():
        set_up()
