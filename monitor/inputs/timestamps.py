"""Times as people and loggers write them, in seconds. polars parses every date, by an explicit form."""

import re
from functools import cache
from itertools import product

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.signals import Floats
from stlwatch.times import EPOCH_SECONDS

DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d %Y", "%a %d %B %Y")
HOURS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
STARTS = ("%Y-%m-%dT", "", *(f"{day} " for day in DAYS))
FORMS = [
    *(start + hour + zone for start, hour, zone in product(STARTS, HOURS, ("", " %#z"))),
    *(form.format(zone) for form in ("%a %B %d %H:%M:%S%.f{} %Y", "%Y%m%dT%H%M%S%.f{}") for zone in ("", " %#z")),
    *DAYS,
]
# Hours may pass 23, as in a duration. A spreadsheet shows a time with a fraction as minutes and seconds.
CLOCK = r"^(?:(\d{1,4}):)??(\d\d?):([0-5]\d\.\d+)$|^(\d{1,4}):([0-5]\d)(?::([0-5]\d))?$"
TIDYING = {r"(:\d\d),(\d)": "$1.$2", ",": " ", r"(UTC|GMT)([-+])|([-+][\d:]{4,5}) UTC": "$2$3", "UTC|GMT": "Z"}
EITHER_ORDER = r"^(\d\d?)[-/](\d\d?)[-/](\d{4})"
ZONE_IN_LABEL = re.compile(r"(?i)(?:UTC|GMT) ?([-+])(\d\d?):?(\d\d)?\b")
SECONDS_IN_REACH = (-2.3e9, 8e9)
"""The years 1897 to 2223. Outside them, a year of two digits has been taken for a whole one."""


def seconds_of_each(texts: pl.Series, form: str | None = None) -> pl.Series:
    """Dates, in UTC unless they say otherwise, and times of day. Null unless the whole text has one reading."""
    # NumPy divides, since polars would multiply by the inverse, which rounds differently.
    seconds = (_in_stated_form(texts, form) if form else _in_any_form(texts)).to_numpy() / 1e6
    in_reach = (seconds > SECONDS_IN_REACH[0]) & (seconds < SECONDS_IN_REACH[1])
    return pl.Series(np.where(in_reach, seconds, np.nan), nan_to_null=True)


def _in_any_form(texts: pl.Series) -> pl.Series:
    """Microseconds. Those in the form of the first are read at speed."""
    if texts.str.contains(r"(?i:utc|gmt)|,|\dt\d|\dz$|^\s|\s$").any():
        texts = texts.str.strip_chars().str.to_uppercase()
        for pattern, replacement in TIDYING.items():
            texts = texts.str.replace_all(pattern, replacement)
    first, table = texts.drop_nulls().head(1).to_frame(), texts.to_frame()
    usual = next((each for each in map(_date, FORMS) if first.select(each).to_series().count()), _clock())
    micros = table.select(usual).to_series()
    if len(rows := (micros.is_null() & texts.is_not_null()).arg_true()):
        micros.scatter(rows, table[rows].select(pl.coalesce(_clock(), *map(_date, FORMS))).to_series())
    return micros


def _clock() -> pl.Expr:
    parts = [pl.field(str(at)).cast(pl.Float64, strict=False) * size for at, size in enumerate((3600, 60, 1) * 2, 1)]
    total = pl.when(pl.coalesce(parts).is_not_null()).then(pl.sum_horizontal(parts) * 1e6).round().cast(pl.Int64)
    return pl.first().str.extract_groups(CLOCK).struct.with_fields(total=total).struct.field("total")


@cache
def _date(form: str) -> pl.Expr:
    text = pl.first()
    # With no year, the count starts at 1 January; with no date, at midnight; and with no hour, at the hour.
    for codes, start in (("YysFDcx+", "%Y1970"), ("mbBj", "%m01"), ("de", "%d01"), ("HIklTRrX", "%H00")):
        if re.search(f"%-?[{codes}]", form):
            break
        text, form = f"{start[2:]} " + text, f"{start[:2]} {form}"
    return text.str.to_datetime(form, time_unit="us", strict=False, cache=False).dt.epoch("us")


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
        return f"it does not fit --time-format '{form}', whose codes are as in '%d/%m/%Y %H:%M:%S.%f'"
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
