import io
import json
import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from stlwatch import check
from stlwatch.errors import InputError
from stlwatch.monitor.inputs.formats import files

TRACE = """stream,time,Oil pressure [bar],spare,decision
a,0,1,,run
b,0,9,,run
a,0.5,2,?,run
b,0.5,8,,trip
a,1,7,,trip
b,1,oops,,trip
a,1.5,3,,idle
b,1.5,6,,trip
a,9,4,,run
b,2,5,,trip
"""
SOON = 'eventually[0,500ms]("oil pressure" > 5)'
EXPECTED = [-3, 4, 2, None, 2, None, None, 1, None, None]


@pytest.fixture
def trace(tmp_path):
    (path := tmp_path / "pump.csv").write_text(TRACE)
    return path


def column(printed, name="robustness"):
    return [json.loads(line)[name] for line in printed.splitlines()]


@pytest.mark.parametrize("options", [[], ["--period", 0.5], ["--engine", "rtamt"]])
def test_check_gives_each_sample_its_own_robustness_in_the_traces_order(cli, trace, options):
    printed = cli("check", SOON, trace, "--json", *options)
    assert column(printed) == EXPECTED
    assert column(printed, "stream") == list("ab" * 5) and column(printed, "time")[-2:] == [9, 2]


def test_the_result_is_the_same_from_a_pipe_in_small_pieces_and_from_python(cli, trace, monkeypatch):
    assert check(SOON, trace)["robustness"].to_list() == EXPECTED
    monkeypatch.setattr(files, "PIECE_BYTES", 80)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TRACE.encode())))
    assert column(cli("check", SOON + " and decision != stop", "-", "--json")) == EXPECTED


def test_the_decision_may_be_recorded_or_a_systems(cli, trace, tmp_path):
    printed = cli("check", "decision == trip -> p > 6", trace, "--json", "--column", "p=Oil pressure")
    assert column(printed) == [1e308, 1e308, 1e308, 2, 1, None, 1e308, 0, 1e308, -1]
    assert 'no sample has the decision "tirp"' in cli("check", "decision != tirp", trace)
    (car := tmp_path / "car.csv").write_text("time,rpm,speed,throttle\n0,900,1,0.5\n1,900,120,0.5\n")
    printed = cli("check", "decision == 4", car, "--system", "transmission", "--json")
    assert column(printed, "holds") == [False, True]


def test_the_summary_says_where_it_fails_and_what_is_unknown(cli, trace):
    printed = cli("check", SOON, trace)
    assert "first fails [a t=0] robustness -3" in printed and "pump.csv:7" in printed
    assert "holds on 4, fails on 1 in 1 stream, unknown on 5" in printed
    assert "each needs 21 samples in a row" in cli("check", 'once[0,10s] "oil pressure" > 0', trace)
    for formula, fails in ((SOON, True), ('"oil pressure" > 0', False), ("once[0,99] true", True)):
        cli("check", formula, trace, "--exit-code", fails=fails)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["flow > 1"], 'no column is named "flow"'),
        (["spare > 1"], 'no recent value for "spare"'),
        (["spare > 1 and"], "at character 14"),
        (["true", "--period", "0"], "seconds between samples"),
        (["true", "--engine", "fast"], "batched or rtamt"),
        (["decision == 1", "--column", "decision=gear"], 'no column is named "gear"'),
    ],
)
def test_a_fault_is_one_line_that_names_its_cause(cli, trace, arguments, message):
    printed = cli("check", arguments[0], trace, *arguments[1:], fails=True)
    assert message in printed and printed.count("\n") == 1


@pytest.mark.parametrize("spelling", ["run.", "\uff52\uff55\uff4e"])
def test_another_spelling_of_a_decision_is_not_taken_for_another_decision(spelling):
    with pytest.raises(InputError, match="spell them alike"):
        check("decision == run", {"decision": ["run", spelling]})


def test_a_frame_may_have_dates_streams_and_missing_values():
    times = [datetime(2027, 1, 1) + timedelta(seconds=0.2 * (row // 2)) for row in range(6)]
    frame = pl.DataFrame(
        {"Time": times, "car": [7, 8] * 3, "x": [1, 2, 4, None, 9, 3], "decision": [1.0, 1, 2, 2, None, 2]}
    )
    table = check("once[0.2s,0.2s] x < x + 1 and x - prev x > 0", frame, columns={"stream": "car"})
    assert table["robustness"].to_list() == [None, None, 1, None, 1, None] and table["stream"][1] == "8"
    assert check("decision == 2", frame, columns={"stream": "car"})["holds"].to_list()[1:] == [0, 1, 1, None, 1]
    fast = {"time": 1.8e9 + np.arange(2000) / 1000, "x": np.ones(2000)}
    assert check("once[0,1s] x > 0", fast)["holds"].null_count() == 1000
    assert check("next x > 0", {"x": []}).is_empty()
    for bad in ([1, 2], {"x": [1], "y": [1, 2]}, {"x": ["a"]}, {"y": [1]}, {}):
        with pytest.raises(InputError):
            check("x > 0", bad)


def test_a_spike_between_ticks_fails_and_the_summary_counts_readings(cli, tmp_path):
    (path := tmp_path / "fast.csv").write_text(
        "time,x\n" + "".join(f"{at / 10},{9 * (at == 13)}\n" for at in range(100))
    )
    printed = cli("check", "x < 5", path, "--period", 1)
    assert "first fails [main t=1.3]" in printed
    assert "100 readings: holds on 99, fails on 1" in printed


def test_mostly_unknown_verdicts_do_not_pass(cli, tmp_path):
    (path := tmp_path / "short.csv").write_text("time,x\n" + "".join(f"{at},1\n" for at in range(10)))
    assert "most verdicts are unknown" in cli("check", "once[0,6] x > 0", path, "--exit-code", fails=True)
    cli("check", "once[0,4] x > 0", path, "--exit-code")
