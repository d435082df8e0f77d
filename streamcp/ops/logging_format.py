"""The worker's log: one line for each event of note."""

import json
import logging
from datetime import UTC, datetime

from streamcp.settings import Settings
from streamcp.text import printable


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = record.getMessage()
        if self._settings.ops.log_format == "json":
            line = {"time": time, "level": record.levelname.lower(), "pipeline": self._settings.name}
            return json.dumps(line | {"message": message} | getattr(record, "fields", {}))
        return f"{time} {record.levelname} {printable(message)}"


def start_logging(settings: Settings) -> None:
    handler, log = logging.StreamHandler(), logging.getLogger("streamcp")
    handler.setFormatter(_Formatter(settings))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
