"""Samples' times as people write and read them."""

import math
from datetime import UTC, datetime

from stlwatch.errors import InputError

DATES = (1e9, 1e10)
"""Seconds in this range are taken to count from 1970: the years 2001 to 2286."""


def parse_time(text: str | None) -> float | None:
    """Seconds, or an ISO 8601 date, in UTC unless it names a zone."""
    if not (text := (text or "").strip()):
        return None
    try:
        seconds = float(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text.upper())
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            seconds = math.nan
    if not math.isfinite(seconds):
        raise InputError(f'"{text}" is not a time; give seconds, or a date such as 2031-05-17T09:30:00Z')
    return seconds


def time_text(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if DATES[0] <= seconds < DATES[1]:
        moment = datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)
        return moment.isoformat(" ", "milliseconds" if moment.microsecond else "seconds") + "Z"
    return f"{seconds:.15g} s"


def duration_text(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:.0f} {unit}"
