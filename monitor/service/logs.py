"""The service's log, on standard error: a JSON object a line, or text for a person."""

import logging
import sys

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(record).items() if name not in RESERVED_ATTRS)
        return " ".join([super().formatMessage(record), *fields])


def start_logging(form: str | None) -> None:
    """With no `form`, a terminal gets text."""
    layout, handler = "%(asctime)s %(levelname)s %(message)s", logging.StreamHandler()
    if form == "text" or (form is None and sys.stderr.isatty()):
        handler.setFormatter(_Text(layout))
    else:
        names = {"asctime": "time", "levelname": "level"}
        handler.setFormatter(JsonFormatter(layout, datefmt="%Y-%m-%dT%H:%M:%S%z", rename_fields=names))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("stlwatch").setLevel(logging.INFO)
