"""Times as people and loggers write them, in seconds."""

import re

import numpy as np
import polars as pl

from stlwatch.signals import Floats
from stlwatch.times import CLOCK, EPOCH_SECONDS, seconds_of

TIME_ADVICE = "give seconds, or a time such as 2027-01-31T08:15:00.5 or 08:15:00.5"
DATE_FORMS = [
    *(f"%Y-%m-%d{between}%H:%M:%S%.f{zone}" for between in "T " for zone in ("", "%#z")),
    *(f"{date} %H:%M:%S%.f" for date in ("%d %b %Y", "%d-%b-%Y", "%d.%m.%Y")),
]
SLASHED = r"^(\d\d?)/(\d\d?)/(\d{4})"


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
