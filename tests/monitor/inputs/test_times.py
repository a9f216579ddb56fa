import json
import re
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stlwatch import check
from stlwatch.errors import InputError
from stlwatch.monitor.inputs.period import period_of
from stlwatch.monitor.inputs.timestamps import seconds_of_each

MOMENT = datetime(2027, 1, 14, 20, 15, 7, tzinfo=UTC)
SECONDS = MOMENT.timestamp()
READ = {
    "2027-01-14T20:15:07Z": SECONDS,
    "2027-01-14t21:15:07.25+01:00": SECONDS + 0.25,
    "2027-01-14 20:15:07,5": SECONDS + 0.5,
    "2027-01-14 20:15:07 UTC": SECONDS,
    "2027-01-14 15:15:07 -0500 UTC": SECONDS,
    "2027/1/14 8:15:07 pm": SECONDS,
    "14.1.2027 20:15": SECONDS - 7,
    "14-Jan-2027 20:15:07.000": SECONDS,
    "January 14, 2027 8:15:07 PM": SECONDS,
    "Thu, 14 Jan 2027 20:15:07 GMT": SECONDS,
    "Thu Jan 14 21:15:07 GMT+01:00 2027": SECONDS,
    "Thu Jan 14 20:15:07 2027": SECONDS,
    "20270114T201507Z": SECONDS,
    "2027-01-14": SECONDS - 72907,
    "20:15:07.5": 72907.5,
    "8:15 PM": 72900,
    "100:00:01": 360_001,
    "15:07.5": 907.5,
    "20:15": 72900,
}
REFUSED = [
    "14.01.27 20:15:07",
    "27-01-14 20:15:07",
    "14-Jan-27 20:15:07",
    "2027-01-14 20:15:07 CET",
    "2027-01-14 20:15:07 and later",
    "2027-01-14 20:15:07:250",
    "2027-02-30 20:15:07",
    "Fri Jan 14 20:15:07 2027",
    "01/02/2027 20:15:07",
    "Jan 14 20:15:07",
    "20:75",
]


@pytest.mark.parametrize(("text", "seconds"), [*READ.items(), *((text, None) for text in REFUSED)])
def test_a_date_is_read_whole_or_not_at_all(text, seconds):
    assert seconds_of_each(pl.Series([text])).to_list() == [seconds]


@given(st.lists(st.sampled_from([*READ, *REFUSED, None]), min_size=1, max_size=5))
def test_a_date_does_not_depend_on_its_neighbours(texts):
    assert seconds_of_each(pl.Series(texts, dtype=pl.String)).to_list() == [READ.get(text) for text in texts]


@pytest.mark.parametrize(
    "form",
    ["%d.%m.%y %H:%M:%S.%f", "%m/%d/%y %I:%M:%S,%f %p", "%Y%m%d%H%M%S.%f", "%Y %j %H-%M-%S.%f %Z", "%x %X.%f%z"],
)
def test_a_stated_form_means_what_it_does_in_python(form):
    moment = (MOMENT + timedelta(seconds=0.25)).astimezone(timezone(timedelta(hours=2 * ("%z" in form))))
    assert seconds_of_each(pl.Series([moment.strftime(form)]), form).to_list() == [SECONDS + 0.25]


@pytest.mark.parametrize(
    ("text", "form"), [("14.01.27 20:15", "%d.%m.%Y %H:%M"), ("2027-01-14 20:15 CET", "%Y-%m-%d %H:%M %Z")]
)
def test_a_stated_form_gives_no_wrong_century_and_ignores_no_zone(text, form):
    assert seconds_of_each(pl.Series([text]), form).to_list() == [None]


def times_of(tmp_path, header, rows, **options):
    (tmp_path / "t.csv").write_text("\n".join([f"{header},x", *(f"{row},1" for row in rows)]))
    return check("x > 0", tmp_path / "t.csv", **options)["time"].to_list()


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y %H:%M:%S", "%d.%m.%y %H:%M:%S.%f", "%d-%m-%Y %I:%M:%S %p", "%Y%m%d%H%M%S", "%Y%m%d%H%M"]
)
def test_the_form_that_a_refusal_suggests_reads_the_file(tmp_path, form):
    moments = [datetime(2027, 1, 2, 8, 58, tzinfo=UTC) + timedelta(minutes=at) for at in range(4)]
    rows = [moment.strftime(form) for moment in moments]
    with pytest.raises(InputError) as refusal:
        times_of(tmp_path, "time", rows)
    suggested = re.search("--time-format '(.*?)'", str(refusal.value))[1]
    assert times_of(tmp_path, "time", rows, time_format=suggested) == [moment.timestamp() for moment in moments]


@pytest.mark.parametrize(("start", "step"), [(46401, 1), (46401, 60), (46401, 900), (740_361, 1)])
def test_days_are_not_taken_for_seconds(tmp_path, start, step):
    rows = [start + at * step / 86400 for at in range(5)]
    with pytest.raises(InputError, match="count of days"):
        times_of(tmp_path, "time", rows)
    assert times_of(tmp_path, "time [day]", rows) == [SECONDS - 72907 + at * step for at in range(5)]


def test_seconds_of_the_day_are_not_taken_for_days(tmp_path):
    assert times_of(tmp_path, "time", [46401.01, 46401.02, 46401.03]) == [46401.01, 46401.02, 46401.03]


@pytest.mark.parametrize("layout", ["wide", "long", "json", "parquet"])
def test_a_time_of_day_is_joined_to_its_date(tmp_path, layout):
    moments = [MOMENT, MOMENT + timedelta(seconds=1), MOMENT + timedelta(days=1, seconds=2)]
    values = {"name": "x", "value": 1} if layout == "long" else {"x": 1}
    frame = pl.DataFrame([{"Date": each.date(), "Time": each.time(), **values} for each in moments])
    if layout == "json":
        (tmp_path / "t").write_text("\n".join(json.dumps(row, default=str) for row in frame.to_dicts()))
    else:
        (frame.write_parquet if layout == "parquet" else frame.write_csv)(tmp_path / "t")
    assert check("x > 0", tmp_path / "t")["time"].to_list() == [each.timestamp() for each in moments]


def test_year_month_and_day_may_each_have_a_column(tmp_path):
    rows = [f"{day},1,2027,20:15:07" for day in (14, 15)]
    assert times_of(tmp_path, "Day,Month,Year,Time", rows) == [SECONDS, SECONDS + 86400]
    with pytest.raises(InputError, match="--time-format"):
        times_of(tmp_path, "day,time", ["14,20:15:07", "15,20:15:08"])


@pytest.mark.parametrize("zone", ["", "-05:30"])
def test_a_zone_in_the_header_is_applied_once(tmp_path, zone):
    assert times_of(tmp_path, "Time (GMT-05:30)", [f"2027-01-14 14:45:07{zone}"], period=1) == [SECONDS]


def test_minutes_and_seconds_are_read_as_stated(tmp_path):
    assert times_of(tmp_path, "time [mm:ss]", ["00:59", "01:00"], time_format="%M:%S") == [59, 60]


@pytest.mark.parametrize("period", [0.1, 0.02, 0.25, 1 / 30, 1 / 60, 0.001, 1, 15])
@pytest.mark.parametrize("jitter", [0, 1e-4, 0.01, 0.1])
@pytest.mark.parametrize("count", [40, 2000])
def test_jitter_and_lost_samples_do_not_change_the_period(period, jitter, count):
    rng = np.random.default_rng(0)
    times = period * (np.arange(count) + jitter * rng.uniform(-1, 1, count))
    assert period_of(np.diff(times[rng.random(count) > 0.05])) == period


def test_a_period_that_is_not_round_stays():
    assert period_of(np.full(50, 0.0123)) == 0.0123


def test_a_bound_keeps_its_last_sample_at_a_period_that_is_written_short():
    assert check("eventually[0,1s] x > 0", {"x": [0] * 60 + [1]}, 0.016667)["holds"][0]
