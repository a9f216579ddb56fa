import io
import json
from dataclasses import replace

import numpy as np
import pytest

from helpers.support import ROOT
from stlwatch import learn
from stlwatch.monitor.storage.event_store import EventStore

PUMP = ROOT / "examples" / "pump" / "pump.toml"
OBD = {"rpm": "Engine RPM", "speed": "Vehicle Speed Sensor [km/h]", "throttle": "Accelerator Pedal Position D"}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pump_log(pressures):
    return "time,pressure,flow\n" + "".join(f"{at / 10},{value},30\n" for at, value in enumerate(pressures))


def decisions(path):
    events = map(json.loads, path.read_text().splitlines())
    return [(event["time"], event["decision"]) for event in events if event["type"] == "decision"]


@pytest.mark.parametrize(("drive", "seconds", "steps"), [("acceleration", 862, 0), ("clock_step", 1239, 0)])
def test_a_real_drive_replays_with_flags_alone(cli, cars, data, tmp_path, drive, seconds, steps):
    flags = [f"--column={field}={name}" for field, name in OBD.items()]
    path = data(f"traces/obd2_{drive}.csv")
    status = json.loads(cli("replay", "transmission", path, *flags, "--explain", "none", "--events", "e", "--json"))
    assert status["samples"] == pytest.approx(seconds, abs=2)
    assert (status["rejected"], status["gaps"], status["clock_steps"]) == (0, 0, steps)
    assert status["samples"] - status["windows"] == 3 * (1 + steps)
    assert {gear for _, gear in decisions(tmp_path / "e")} == set("1234")


def test_a_real_drive_replays_through_a_users_system(cli, data, tmp_path):
    names = OBD | {"pedal": OBD["throttle"]}
    flags = [f"--column={field}={names[field]}" for field in ("rpm", "speed", "pedal")]
    path = data("traces/obd2_acceleration.csv")
    printed = cli(
        "replay", ROOT / "examples/drive/drive.toml", path, *flags, "--budget", 1, "--explain", 0, "--events", "e"
    )
    assert "pedal from % to a fraction" in printed
    rows = [line.split(",") for line in path.read_text().splitlines()[10:]]
    clock = np.array([[*map(float, row[0].split(":"))] for row in rows]) @ [3600, 60, 1]
    eased = [time for time, decision in decisions(tmp_path / "e") if decision == "ease off"]
    assert len(eased) > 10 and all(float(rows[at - 1][9]) > 35 for at in clock.searchsorted(eased, "right"))


def test_with_no_baseline_a_piped_trace_is_learned_from(cli, monkeypatch):
    log = pump_log(5 + 2 * np.sin(np.arange(600) / 9).round(3))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(log.encode())))
    printed = cli("replay", PUMP, "-", "--budget", 1, "--explain", 1, "--state", "run")
    assert "was learned from this trace" in printed and "600 samples from 1 stream" in printed
    assert json.loads(cli("status", "run", "--json"))["samples"] == 600


@pytest.mark.parametrize(
    ("pressures", "expected"), [([5], []), ([5] * 8 + [7] * 3 + [5], [(1.0, "trip"), (1.1, "run")])]
)
def test_a_trace_too_short_to_learn_from_still_gives_its_decisions(cli, tmp_path, pressures, expected):
    (tmp_path / "t.csv").write_text(pump_log(pressures))
    printed = cli("replay", PUMP, "t.csv", "--events", "e", "--state", "run")
    assert "too short to learn" in printed and "status: uncalibrated" in printed
    assert decisions(tmp_path / "e") == expected
    for time, _ in expected:
        assert " became " in cli("explain", f"decision:pump:main:{time}", "--state", "run")


def test_a_clock_step_is_counted_alike_in_the_summary_the_state_and_the_report(cli, tmp_path):
    log = pump_log([5] * 9)
    (tmp_path / "t.csv").write_text(log + log.partition("\n")[2].replace(",5,", ",4,"))
    summary = json.loads(cli("replay", PUMP, "t.csv", "--state", "run", "--report", "r.html", "--json"))
    for status in (summary, json.loads(cli("status", "run", "--json"))):
        assert (status["gaps"], status["clock_steps"]) == (0, 1)
    assert "<bdi>gaps</bdi>" not in (tmp_path / "r.html").read_text()


def test_a_signal_that_never_has_a_value_is_named(cli, tmp_path):
    (tmp_path / "t.csv").write_text("time,pressure,flow\n" + "".join(f"{at / 100},5,\n" for at in range(50)))
    assert 'no recent value for "flow"' in cli("replay", PUMP, "t.csv", fails=True)


def test_with_no_model_a_decision_that_is_logged_on_change_is_learned_from(transmission, tmp_path):
    speeds = 30 + 20 * np.sin(np.arange(400) / 3)
    gears = np.where(speeds > 30, 2, 1)
    logged = np.where(np.diff(gears, prepend=0), gears.astype(str), "")
    rows = [f"{at},900,{speed},0.5,{gear}" for at, (speed, gear) in enumerate(zip(speeds, logged, strict=True))]
    (tmp_path / "t.csv").write_text("\n".join(["time,rpm,speed,throttle,decision", *rows]))
    baseline = learn(replace(transmission, model=None, simulator=None), tmp_path / "t.csv", budget=1)
    assert (baseline.core.traffic.decisions + 1).tolist() == gears.tolist()


@pytest.mark.parametrize("state", [[], ["--state", "run"]])
@pytest.mark.parametrize("pressures", [[5], [5] * 8 + [7] * 3 + [5], 5 + 2 * np.sin(np.arange(300) / 9).round(3)])
def test_a_report_shows_the_last_decision_and_changes_no_event(cli, tmp_path, pressures, state):
    (tmp_path / "t.csv").write_text(pump_log(pressures))
    replay = ["replay", PUMP, "t.csv", "--budget", 1, "--explain", 1]
    cli(*replay, "--events", "plain")
    cli(*replay, "--events", "e", "--report", "r.html", *state)
    assert (tmp_path / "e").read_text() == (tmp_path / "plain").read_text()
    page = (tmp_path / "r.html").read_text()
    assert "t.csv" in page
    assert all(f"decision:pump:main:{time}" in page for time, _ in decisions(tmp_path / "e")[-1:])


@pytest.mark.parametrize(
    ("report", "cause"),
    [("t.csv", "also an input"), ("no/r.html", "does not exist"), (".", "folder"), ("e", "its own")],
)
def test_a_bad_report_path_is_refused_before_any_work(cli, tmp_path, report, cause):
    (tmp_path / "t.csv").write_text(pump_log([5] * 9))
    assert cause in cli("replay", PUMP, "t.csv", "--events", "e", "--report", report, fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_long_trace_names_the_readings_that_it_skips(cli, tmp_path):
    rows = [f"{at / 10},{name},5\n" for at in range(9) for name in ("pressure", "Flow", "presure")]
    (tmp_path / "t.csv").write_text("time,name,value\n" + "".join(rows))
    assert "no signal: 'presure'\n" in cli("replay", PUMP, "t.csv")


def test_a_traces_own_baseline_gives_no_all_clear(cli, tmp_path, monkeypatch):
    pressures = np.random.default_rng(0).normal(5, 1, (400, 32)).round(3)
    logs = [pump_log(each).splitlines() for each in pressures]
    rows = [f"pump-{at},{line}" for at, log in enumerate(logs) for line in log[1:]]
    (tmp_path / "log.csv").write_text("\n".join([f"stream,{logs[0][0]}", *rows]))
    monkeypatch.setattr("stlwatch.monitor.web.report.STUDIED_PAGES", 0)
    outputs = ["--state", "run", "--report", "r.html", "--json"]
    drift = json.loads(cli("replay", PUMP, "log.csv", "--budget", 1, "--explain", "none", *outputs))["drift"]
    assert drift["state"] == "uncalibrated" and "this trace's own" in drift["lacking"][0]
    assert json.loads(cli("status", "run", "--json"))["drift"] == drift
    assert "<h1>Cannot tell yet</h1>" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("state", "cause"),
    [("used", "earlier run"), ("t.csv", "is a file"), ("t.csv/run", "is a file"), ("e", "its own"), ("-", "its own")],
)
def test_a_bad_state_folder_is_refused_before_the_trace_is_read(cli, tmp_path, state, cause):
    (tmp_path / "t.csv").write_text("not a trace")
    (tmp_path / "used").mkdir()
    EventStore(tmp_path / "used", writing=True).close()
    assert cause in cli("replay", PUMP, "t.csv", "--events", "e", "--state", state, fails=True)
