"""Times as people and loggers write them, in seconds. polars parses every date, by an explicit form."""

import re
from itertools import product

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.signals import Floats
from stlwatch.times import EPOCH_SECONDS

DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d %Y", "%a %d %B %Y")
HOURS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
STARTS = ("%Y-%m-%dT", *(f"{day} " for day in DAYS), "")
FORMS = [
    *(start + hour + zone for start, hour, zone in product(STARTS, HOURS, ("", " %#z"))),
    *(form.format(zone) for form in ("%a %B %d %H:%M:%S%.f{} %Y", "%Y%m%dT%H%M%S%.f{}") for zone in ("", " %#z")),
    *DAYS,
]
# Hours may pass 23, as in a duration. A spreadsheet shows a time with a fraction as minutes and seconds.
CLOCK = r"^(?:(\d{1,4}):)??(\d\d?):([0-5]\d\.\d+)$|^(\d{1,4}):([0-5]\d)(?::([0-5]\d))?$"
TIDYING = {r"(:\d\d),(\d)": "$1.$2", ",": " ", r"(UTC|GMT)([-+])|([-+][\d:]{4,5}) UTC": "$2$3", "UTC|GMT": "Z"}
EITHER_ORDER = r"^(\d\d?)[-/](\d\d?)[-/](\d{4})"
SECONDS_IN_REACH = (-2.3e9, 8e9)
"""The years 1897 to 2223. Outside them, a year of two digits has been taken for a whole one."""


def seconds_of_each(texts: pl.Series, form: str | None = None) -> pl.Series:
    """Dates, in UTC unless they say otherwise, and times of day. Null unless the whole text has one reading."""
    if form:
        return _in_stated_form(texts, form)
    if texts.str.contains(r"(?i:utc|gmt)|,|\dt|z$|^\s|\s$").any():
        texts = texts.str.strip_chars().str.to_uppercase()
        for pattern, replacement in TIDYING.items():
            texts = texts.str.replace_all(pattern, replacement)
    first, table = texts.drop_nulls().head(1), texts.to_frame()
    readings = (_clock(), *map(_date, FORMS)) if first.str.contains(CLOCK).any() else map(_date, FORMS)
    usual = next((each for each in readings if first.to_frame().select(each).to_series().count()), _clock())
    seconds = table.select(usual).to_series()
    rows = (seconds.is_null() & texts.is_not_null()).arg_true()
    return (
        seconds.scatter(rows, table[rows].select(pl.coalesce(_clock(), *map(_date, FORMS))).to_series())
        if len(rows)
        else seconds
    )


def _clock() -> pl.Expr:
    parts = pl.first().str.extract_groups(CLOCK)
    scaled = [parts.struct[at].cast(pl.Float64, strict=False) * size for at, size in enumerate((3600, 60, 1) * 2)]
    return pl.when(pl.first().str.contains(CLOCK)).then(pl.sum_horizontal(scaled))


def _date(form: str) -> pl.Expr:
    text = pl.first()
    if not re.search("%[YysFDcx+]", form):
        # With no year, the count starts at 1 January, or with no date at midnight.
        lacking = "1970 " if re.search("%[mbBj]", form) else "1970 01 " if "%d" in form else "1970 01 01 "
        text, form = lacking + text, "%Y %m %d "[: 3 * lacking.count(" ")] + form
    micros = text.str.to_datetime(form, time_unit="us", strict=False, cache=False).dt.epoch("us")
    # polars would divide by multiplying, which rounds differently.
    seconds = micros // 1_000_000 + micros % 1_000_000 / 1e6
    return pl.when(seconds.is_between(*SECONDS_IN_REACH)).then(seconds)


def _in_stated_form(texts: pl.Series, form: str) -> pl.Series:
    """`form` is as Python's strptime takes it. To polars, %f counts nanoseconds and %Z skips any zone's name."""
    if "%Z" in form:
        texts = texts.str.replace("UTC|GMT", "Z")
    if ",%f" in form:
        texts = texts.str.replace(r"(:\d\d),(\d)", "$1.$2")
    parsed = re.sub("%[zZ]", "%#z", re.sub("[.,]%f", "%.f", form)).replace("%f", "%3f")
    try:
        return texts.str.strip_chars().to_frame().select(_date(parsed)).to_series()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--time-format '{form}': {str(error).splitlines()[0]}") from error


def day_order(texts: pl.Series) -> str | None:
    """How to rewrite dates such as 31/1/2027 with the year first, if they show which part is the day."""
    parts = texts.str.extract_groups(EITHER_ORDER).struct.unnest().cast(pl.Int64, strict=False)
    day_first, month_first = (parts[:, 0] > 12).any(), (parts[:, 1] > 12).any()
    return None if day_first == month_first else "$3-$2-$1" if day_first else "$3-$1-$2"


def time_advice(text: str, form: str | None = None) -> str:
    if form:
        return f"it does not fit --time-format '{form}'"
    if not (date := re.match(r"\d\d?([-/.])\d\d?\1(\d\d)?\d\d\b", text)):
        return "give seconds or a time such as 2027-01-31T08:15:00.5, or state its form with --time-format"
    rest = re.sub(r"\d+:\d\d", "%I:%M" if re.search("[AP]M", text) else "%H:%M", text[date.end() :][:40], count=1)
    rest = re.sub("[AP]M", "%p", re.sub(r"(?<=%S.)\d+", "%f", re.sub(r"(?<=%M:)\d\d", "%S", rest)))
    forms = [f"'{date[1].join([*order, '%Y' if date[2] else '%y'])}{rest}'" for order in (("%d", "%m"), ("%m", "%d"))]
    doubt = "the day or the month could come first" if date[2] else "the day, the month or the year could come first"
    return f"{doubt}; say which, as in --time-format {' or '.join(forms)}"


def scale_epochs(times: Floats) -> None:
    """Milli-, micro- and nanoseconds since 1970 become seconds: no recording lasts ten thousand years."""
    if (times > 1e3 * EPOCH_SECONDS[0]).any():
        for scale in (1e3, 1e6, 1e9):
            is_epoch = (times > scale * EPOCH_SECONDS[0]) & (times < scale * EPOCH_SECONDS[1])
            np.divide(times, scale, out=times, where=is_epoch)
