"""Times as people and loggers write them, in seconds."""

import re
from datetime import UTC, datetime

import numpy as np
import polars as pl

from stlwatch.signals import Floats

TIME_ADVICE = "give seconds, or a time such as 2027-01-31T08:15:00.5 or 08:15:00.5"
CLOCK = r"^(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$"
DATE_FORMS = [
    *(f"%Y-%m-%d{between}%H:%M:%S%.f{zone}" for between in "T " for zone in ("", "%#z")),
    *(f"{date} %H:%M:%S%.f" for date in ("%d %b %Y", "%d-%b-%Y", "%d.%m.%Y")),
]
SLASHED = r"^(\d\d?)/(\d\d?)/(\d{4})"
EPOCH_SECONDS = (3e8, 5e9)
"""From 1979 to 2128."""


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


def seconds_of_each(texts: pl.Series) -> pl.Series:
    """As `seconds_of`, but at speed for those in the form of the first, if that is a usual one."""
    first = texts.drop_nulls().head(1)
    if first.str.contains(CLOCK).any():
        hours, minutes, rest = (
            part.cast(pl.Float64, strict=False) for part in texts.str.extract_groups(CLOCK).struct.unnest()
        )
        seconds = 3600 * hours + 60 * minutes + rest.fill_null(0)
    else:
        form = next((form for form in DATE_FORMS if _moments(first, form).count()), DATE_FORMS[0])
        seconds = pl.Series(_moments(texts, form).dt.epoch("us").to_numpy() / 1e6, nan_to_null=True)
    rows = (seconds.is_null() & texts.is_not_null()).arg_true()
    if len(rows):
        seconds = seconds.scatter(rows, pl.Series(map(seconds_of, texts.gather(rows)), dtype=pl.Float64))
    return seconds


def slashed_order(texts: pl.Series) -> str | None:
    """How to rewrite dates such as 31/1/2027 with the year first, if one of them shows which part is the day."""
    first, second = (
        part.cast(pl.Int64, strict=False) for part in texts.str.extract_groups(SLASHED).struct.unnest()[:, :2]
    )
    day_first, month_first = (first > 12).any(), (second > 12).any()
    return None if day_first == month_first else "$3-$2-$1" if day_first else "$3-$1-$2"


def time_advice(text: str) -> str:
    return "the day or the month could come first; " * bool(re.match(SLASHED, text)) + TIME_ADVICE


def _moments(texts: pl.Series, form: str) -> pl.Series:
    return texts.str.to_datetime(form, time_unit="us", strict=False, cache=False)


def scale_epochs(times: Floats) -> None:
    """Milli-, micro- and nanoseconds since 1970 become seconds: no recording lasts ten thousand years."""
    if (times > 1e3 * EPOCH_SECONDS[0]).any():
        for scale in (1e3, 1e6, 1e9):
            np.divide(
                times, scale, out=times, where=(times > scale * EPOCH_SECONDS[0]) & (times < scale * EPOCH_SECONDS[1])
            )
