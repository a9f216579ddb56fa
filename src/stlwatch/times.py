"""Samples' times as people write and read them."""

import math
from contextlib import suppress
from datetime import UTC, datetime

from stlwatch.errors import InputError

EPOCH_SECONDS = (3e8, 5e9)
"""Seconds in this range are taken to count from 1970: the years 1979 to 2128."""


def parse_time(text: str | None) -> float | None:
    """A query's time: seconds, or an ISO date, in UTC unless it says otherwise."""
    if not (text := (text or "").strip()):
        return None
    seconds = math.nan
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    with suppress(ValueError):
        seconds = float(text.removesuffix("s"))
    if not math.isfinite(seconds):
        raise InputError(f'"{text}" is not a time; give seconds, or a date such as 2031-05-17T09:30:00Z')
    return seconds


def time_text(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if EPOCH_SECONDS[0] <= seconds < EPOCH_SECONDS[1]:
        moment = datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)
        return moment.isoformat(" ", "milliseconds" if moment.microsecond else "seconds") + "Z"
    return f"{seconds:.15g} s"


def duration_text(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:.0f} {unit}"
