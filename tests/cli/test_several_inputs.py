import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from helpers.support import ROOT
from stlwatch import check

PUMP = ROOT / "examples" / "pump" / "pump.toml"


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    """Two runs with the same times, in files of the same name."""
    monkeypatch.chdir(tmp_path)
    for day, count in (("mon", 200), ("tue", 300)):
        Path("logs", day).mkdir(parents=True)
        rows = [f"{at / 10},{5 + 2 * np.sin(at / 9):.3f},20" for at in range(count)]
        Path("logs", day, "run.csv").write_text("\n".join(["time,pressure,flow", *rows]))
    Path("logs/README.md").write_text("Two runs.")


BOTH = ["logs/mon/run.csv", "logs/tue/run.csv"]


@pytest.mark.parametrize("given", [BOTH, ["logs"], ["logs/*/*.csv"], ["logs", "./logs/tue"]])
def test_each_file_has_streams_of_its_own(cli, given):
    lines = cli("check", "prev(flow) > 0", *given, "--json").splitlines()
    streams = [json.loads(line)["stream"] for line in lines]
    assert streams == ["mon/run.csv"] * 200 + ["tue/run.csv"] * 300
    assert sum(json.loads(line)["holds"] is None for line in lines) == 2


@pytest.mark.parametrize("given", [["--from", BOTH[0], "--from", BOTH[1]], ["--from", *BOTH], ["--from", "logs"]])
def test_learn_learns_from_all(cli, given):
    assert "500 samples of 2 streams" in cli("learn", PUMP, *given, "--out", "b.stlw", "--budget", 1, "--anchors", 1)


def test_replay_takes_a_folder_and_says_what_it_left_out(cli):
    printed = cli("replay", PUMP, "logs", "--budget", 1, "--explain", "none")
    assert "500 samples from 2 streams" in printed
    assert "README.md" in printed


def test_no_file_of_a_folder_is_overwritten(cli):
    assert "also an input" in cli("replay", PUMP, "logs", "--events", BOTH[1], fails=True)


@pytest.mark.parametrize(("given", "cause"), [("logs/*.parquet", "no file"), ("logs/wed.csv", "No such file")])
def test_a_recording_that_is_not_there_is_refused(cli, given, cause):
    assert cause in cli("check", "flow > 0", BOTH[0], given, fails=True)


@pytest.mark.parametrize(
    "options", [["--period", 1, "--period", 2], ["--column", "flow=a", "--column", "flow=b"], ["--period=1"] * 2]
)
def test_no_repeated_option_is_dropped(cli, options):
    assert "given 2 times" in (printed := cli("check", "flow > 0", BOTH[0], *options, fails=True)) or "twice" in printed


def test_python_takes_a_list_of_any_kinds():
    frame = pl.DataFrame({"stream": ["a", "b"], "time": [0, 0], "flow": [1, 2]})
    table = check("flow > 0", [BOTH[0], frame, {"flow": [3]}])
    assert table["stream"].unique(maintain_order=True).to_list() == [
        "run.csv",
        "recording 2/a",
        "recording 2/b",
        "recording 3",
    ]


def test_a_pandas_frame_may_keep_its_time_in_its_index_and_lack_names():
    index = pd.date_range("2027-01-14 09:00", periods=4, freq="100ms", tz="Europe/Berlin")
    frame = pd.DataFrame({"x": pd.array([1, 2, None, 4]), "stream": ["a", "a", "a", None]}, index)
    table = check("x > 0", frame)
    assert table["time"].to_list() == [moment.timestamp() for moment in index]
    assert table["robustness"].to_list() == [1, 2, None, None]


def test_streams_with_no_time_are_each_a_period_apart():
    table = check("x > prev x", {"stream": list("abab"), "x": [1, 1, 2, 0], "T": [20, 20, 21, 21]})
    assert table["holds"].to_list() == [None, None, True, False]
