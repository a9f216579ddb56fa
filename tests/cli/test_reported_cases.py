"""Small inputs written after public bug reports and real exports, each with its right result."""

import json
from datetime import UTC, datetime

import pytest

from helpers.support import ROOT

CASES = ROOT / "tests" / "cases"


@pytest.fixture
def check(cli):
    """Each sample's line of JSON."""

    def run(formula, name, *options):
        return [json.loads(line) for line in cli("check", formula, CASES / name, "--json", *options).splitlines()]

    return run


def column(samples, name):
    return [sample[name] for sample in samples]


def test_a_bound_shorter_than_the_period_is_refused_with_a_cure_that_works(cli, check):
    formula = "a > 0.5 implies eventually[0,300ms](b > 0.5)"
    printed = cli("check", formula, CASES / "px4.csv", fails=True)
    assert "shorter than the period" in printed
    assert "not in seconds" in printed
    assert set(column(check(formula, "px4.csv", "--column", "time=timestamp [us]"), "holds")) == {True, None}


def test_nm_is_not_read_as_nanometres(cli, acas_xu, drones):
    replay = ["replay", "acas-xu", CASES / "nautical_miles.csv", "--explain", "none"]
    assert "nm to ft is ambiguous" in cli(*replay, fails=True)
    assert "decision" not in json.loads(cli(*replay, "--column", "rho=rho [nm] [nmi]", "--json"))["events"]


def test_brackets_in_a_name_that_column_gives_are_no_unit(check):
    names = ["time=Device Time", "rpm=Engine RPM", "throttle=Throttle Position(Manifold)(%)", "speed=Speed (OBD)"]
    samples = check("speed < 40", "torque.csv", "--system", "transmission", *(f"--column={name}" for name in names))
    assert column(samples, "robustness") == pytest.approx([40 - kmh / 1.609344 for kmh in range(0, 60, 10)])


def test_a_date_with_a_weekday_and_a_zone_is_read(check):
    samples = check('"Engine RPM" < 3000', "torque.csv", "--column", "time=GPS Time")
    assert column(samples, "robustness") == [2100, 1500, -200, -400, 900, 2000]
    assert samples[0]["time"] == datetime(2027, 1, 14, 8, 30, tzinfo=UTC).timestamp()


def test_a_date_in_a_column_of_its_own_is_not_ignored(cli, check):
    formula = "abs(pressure - prev(pressure)) < 1.5"
    assert "--time-format '%d/%m/%Y %H:%M:%S'" in cli("check", formula, CASES / "date_and_time.csv", fails=True)
    samples = check(formula, "date_and_time.csv", "--time-format", "%d/%m/%Y %H:%M:%S")
    assert column(samples, "holds") == [None, True, True, None, True]


def test_time_format_states_the_order_of_day_and_month(check):
    samples = check("pressure < 8", "day_first.csv", "--time-format", "%d/%m/%Y %H:%M:%S")
    assert samples[0]["time"] == datetime(2027, 1, 2, 8, 15, tzinfo=UTC).timestamp()


def test_a_count_of_days_is_refused_with_a_cure_that_gives_the_right_date(cli, check):
    assert "count of days" in cli("check", "pressure < 8", CASES / "day_counts.csv", fails=True)
    start = datetime(2027, 1, 14, 8, 15, tzinfo=UTC).timestamp()
    samples = check("pressure < 8", "day_counts.csv", "--column", "time=time [day]")
    assert column(samples, "time") == [start + second for second in range(6)]


def test_the_period_is_that_of_the_signals_in_use(cli):
    printed = cli("check", '"/odom/twist/linear/x" < 1', CASES / "plotjuggler.csv", "--column", "time=__time")
    assert "6 samples 0.1 s apart: holds on 4, fails on 2" in printed


@pytest.mark.parametrize(
    ("formula", "name"), [("Temperature < 70", "grafana.csv"), ("temp < 70 and flow > 1", "influx.csv")]
)
def test_a_dashboards_export_is_read(cli, formula, name):
    printed = cli("check", formula, CASES / name)
    assert "6 samples 1 s apart: holds on 4, fails on 2" in printed
    assert "robustness -3.8\n" in printed


def test_rise_holds_where_a_condition_begins_to(check):
    samples = check("rise(ask >= 4) implies eventually[0:2](ack >= 4)", "ask.csv")
    assert [sample["time"] for sample in samples if sample["holds"] is False] == [4]


def test_a_total_row_is_left_out(cli):
    goals = ["--maximise", "yield", "--minimise", "cost", "--skip", "name", "--skip", "built"]
    report = json.loads(cli("rules", CASES / "total_row.csv", *goals, "--json"))
    assert report["rows"] == 24
    assert round(report["worst_leaf"]["goals"]["cost"]) == 2749
