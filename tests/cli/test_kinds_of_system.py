"""Systems with no model, with continuous outputs or with state, through the commands."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

FLOW = '"Volume Flow RateRMS"'
NOT_SPOKEN_OF = re.compile(r"(?i)anchor|decision|firing|covered|coverage")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def events_of(kind):
    events = map(json.loads, Path("events.jsonl").read_text(encoding="utf-8").splitlines())
    return [event for event in events if event["type"] == kind]


def test_a_skab_file_is_watched_with_no_model_and_no_edit(cli, data):
    healthy, closed = data("skab/anomaly-free/anomaly-free.csv"), data("skab/valve1/11.csv")
    printed = [
        cli("init", closed, "--out", "pump.toml"),
        cli("replay", "pump.toml", closed),
        cli("learn", "pump.toml", "--from", healthy, "--out", "b.stlw"),
        cli("replay", "pump.toml", closed, "--baseline", "b.stlw", "--state", "state", "--report", "report.html"),
        cli("status", "--state", "state"),
        cli("query", "--state", "state"),
        cli("check", f"{FLOW} > 30.5", closed, "--system", "pump.toml"),
    ]
    assert "1,141 samples from 1 stream, 0 rejected" in printed[1]
    assert "status: drift" in printed[3]
    page = re.sub(r"(?s)<style>.*?</style>|<script.*?</script>|<.*?>", "", Path("report.html").read_text("utf-8"))
    assert [line for text in (*printed, page) for line in text.splitlines() if NOT_SPOKEN_OF.search(line)] == []


PENDULUM = """period = 0.05
signals = { angle = "rad", speed = "rad/s" }
outputs = { torque = "N m" }
model = { python = "policy.py:f" }
requirements = { gentle = "abs(torque) < 2" }
"""


def test_a_pendulum_policys_torque_is_checked_by_a_requirement(cli):
    Path("policy.py").write_text("f = lambda x: -10 * x[:, 0] - 2 * x[:, 1]")
    Path("pendulum.toml").write_text(PENDULUM)
    rows, angle, speed = [], 0.0, 0.0
    for step in range(200):
        # Gymnasium's Pendulum, which gets a push every 50 steps.
        speed += 1.5 * (step % 50 == 10)
        rows.append((step / 20, angle, speed, torque := -10 * angle - 2 * speed))
        speed += (15 * np.sin(angle) + 3 * np.clip(torque, -2, 2)) * 0.05
        angle += speed * 0.05
    log = pl.DataFrame(rows, ["time", "angle", "speed", "torque"], orient="row")
    log.drop("torque").write_csv("log.csv")
    too_much = log["torque"].abs().to_numpy() > 2
    cli("replay", "pendulum.toml", "log.csv", "--events", "events.jsonl")
    assert [event["time"] for event in events_of("violation")] == [0.5, 3, 5.5, 8]
    assert np.flatnonzero(np.diff(too_much * 1, prepend=0) > 0).tolist() == [10, 60, 110, 160]
    printed = cli("check", "abs(torque) < 2", "log.csv", "--system", "pendulum.toml")
    assert f"holds on {(~too_much).sum()}, fails on {too_much.sum()} " in printed


FILTER = """def f(state, x):
    level = x[:, 0] if state is None else 0.2 * state + 0.8 * x[:, 0]
    return level, level > 0
"""


def test_the_decisions_of_a_model_with_state_are_explained_from_recorded_traffic(cli):
    Path("filter.py").write_text(FILTER)
    Path("s.toml").write_text('period = 1\nsignals = ["x"]\ndecisions = ["low", "high"]\nmodel.python = "filter.py:f"')
    streams, steps = np.divmod(np.arange(6000), 20)
    pl.DataFrame({"stream": streams, "time": steps, "x": np.random.default_rng(0).normal(size=6000)}).write_csv(
        "log.csv"
    )
    cli("learn", "s.toml", "--from", "log.csv", "--out", "b.stlw", "--budget", 2)
    options = ("--events", "events.jsonl", "--explain", 3, "--budget", 2, "--report", "report.html")
    cli("replay", "s.toml", "log.csv", "--baseline", "b.stlw", *options)
    assert np.mean([bool(event["anchor"]) for event in events_of("decision") if event["time"] >= 3]) > 0.7
    assert len(events_of("explanation")) == 3
    assert "not-applicable" in cli("verify", "s.toml", "--rule", "x > 1", "--decision", "high")
