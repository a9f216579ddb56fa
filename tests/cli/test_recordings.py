import io
import json

import numpy as np
import pytest

from support import ROOT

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


@pytest.mark.parametrize(("drive", "seconds", "steps"), [("acceleration", 862, 0), ("clock_step", 1239, 1)])
def test_a_real_drive_replays_with_flags_alone(cli, cars, data, tmp_path, drive, seconds, steps):
    flags = [f"--column={field}={name}" for field, name in OBD.items()]
    path = data(f"traces/obd2_{drive}.csv")
    status = json.loads(cli("replay", "transmission", path, *flags, "--explain", "none", "--events", "e", "--json"))
    assert status["samples"] == pytest.approx(seconds, abs=2)
    assert (status["rejected"], status["gaps"], status["clock_steps"]) == (0, 0, steps)
    assert status["samples"] - status["windows"] == 3 * (1 + steps)
    assert {gear for _, gear in decisions(tmp_path / "e")} == set("1234")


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


def test_a_signal_that_never_has_a_value_is_named(cli, tmp_path):
    (tmp_path / "t.csv").write_text("time,pressure,flow\n" + "".join(f"{at / 100},5,\n" for at in range(50)))
    assert 'no value of "flow"' in cli("replay", PUMP, "t.csv", fails=True)
