"""Samples' times as people write and read them."""

import math
import re
from datetime import UTC, datetime

from stlwatch.errors import InputError

EPOCH_SECONDS = (3e8, 5e9)
"""Seconds in this range are taken to count from 1970: the years 1979 to 2128."""
CLOCK = r"^(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$"


def seconds_of(text: str) -> float | None:
    """A date, in UTC unless it says otherwise, or a time of day. Dates that could be day or month first are not."""
    text = re.sub(r"(?<=:\d\d),(?=\d)", ".", text.strip().upper()).removesuffix(" UTC")
    if half_day := re.fullmatch(r"(.* |)(\d\d?)(:[\d:.]+)\s*([AP])M", text):
        text = f"{half_day[1]}{int(half_day[2]) % 12 + 12 * (half_day[4] == 'P')}{half_day[3]}"
    if clock := re.fullmatch(CLOCK, text):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3] or 0)
    # A spreadsheet shows a time with a fraction as minutes and seconds.
    if clock := re.fullmatch(r"(\d\d?):([0-5]\d\.\d+)", text):
        return 60 * int(clock[1]) + float(clock[2])
    text = re.sub(r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1", text)
    text = re.sub(r"^(\d{4})[-/](\d\d?)[-/](\d\d?)", lambda date: "{}-{:0>2}-{:0>2}".format(*date.groups()), text)
    try:
        moment = datetime.fromisoformat(re.sub(r" (?=\d:)", " 0", text))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parse_time(text: str | None) -> float | None:
    """A query's time: seconds, or a date."""
    if not (text := (text or "").strip()):
        return None
    try:
        seconds: float | None = float(text)
    except ValueError:
        seconds = None if re.fullmatch(CLOCK, text) else seconds_of(text)
    if seconds is None or not math.isfinite(seconds):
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
