"""The gateway's log: one JSON object a line, on standard error."""

import json
import logging
from datetime import UTC, datetime


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname, "logger": record.name}
        if cluster := getattr(record, "cluster", None):
            entry["cluster"] = str(cluster)
        entry["message"] = record.getMessage()
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def set_up() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("kluster").setLevel(logging.INFO)


def take_over(logger: logging.Logger) -> None:
    """Dask Gateway's has a handler and a format of its own."""
    logger.handlers.clear()
    logger.propagate = True
