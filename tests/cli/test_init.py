"""From a model and a log to explained decisions."""

import json
import shlex
import shutil
import tomllib
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from helpers.toml_systems import decided, described, write_graph
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.simulators.catalog import load_system

ROOT = Path(__file__).parents[2]
PUMP, TORCH = ROOT / "examples" / "pump", ROOT / "tests" / "golden" / "torch"
STREAMS, STEPS = 300, 10
VALUES = np.random.default_rng(0).normal([5.5, 30, 60], [1, 6, 9], (STREAMS * STEPS, 3)).round(3)
PRESSURE, FLOW, HEAT = VALUES.T
HEADER = ("pressure [bar]", "flow [L/min]", "heat")
HOT = np.where(HEAT > 66, "trip", "run")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def log(decisions=None, header=HEADER, stream="stream", name="log.csv"):
    steps = np.arange(len(VALUES))
    columns = {stream: steps // STEPS, "time": steps % STEPS / 10, **dict(zip(header, cycle(VALUES.T)))}
    frame = pl.DataFrame(columns | ({} if decisions is None else {"decision": decisions}))
    {"csv": frame.write_csv, "jsonl": frame.write_ndjson, "parquet": frame.write_parquet}[name.split(".")[1]](name)
    return name


def started(cli, *files):
    printed = cli("init", *files, "--out", "system.toml")
    return printed, tomllib.loads(Path("system.toml").read_text(encoding="utf-8"))


def replayed(cli, printed, *options):
    """The events of the command that init suggests."""
    cli(*shlex.split(printed.partition("next: stlwatch ")[2]), "--events", "events.jsonl", "--budget", 2, *options)
    return [json.loads(line) for line in Path("events.jsonl").read_text(encoding="utf-8").splitlines()]


def linear(weights, bias=0.0, shape=None):
    weights = np.asarray(weights, np.float32)
    nodes = [("MatMul", "x w", "z"), ("Add", "z b", "y")]
    bias = np.asarray(bias, np.float32)
    write_graph(Path("m.onnx"), nodes, {"x": shape or [1, len(weights)]}, {"y": None}, w=weights, b=bias)
    return "m.onnx"


def test_the_tutorials_model_and_log_give_explained_decisions(cli):
    cli("simulate", PUMP / "simulated.toml", "--streams", 60, "--decisions", "--out", "log.csv")
    printed, file = started(cli, PUMP / "pump.onnx", "log.csv")
    assert (file["period"], file["decisions"], list(file["signals"])) == (0.1, ["run", "trip"], ["pressure", "flow"])
    assert (file["model"]["input"], file["model"]["samples"]) == ("time,signal", 3)
    events = replayed(cli, printed, "--explain", 2)
    assert any(event["type"] == "explanation" and event["formula"] for event in events)
    assert sum(event["type"] == "mismatch" for event in events) < 0.02 * 3600


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.parquet"])
def test_a_trace_alone_gives_a_system_with_no_model(cli, name):
    printed, file = started(cli, log(HOT, stream="pump id", name=name))
    assert file["signals"] == {"pressure": "bar", "flow": "L/min", "heat": ""}
    assert file["decisions"] == ["run", "trip"] and "model" not in file
    assert file["input"] == {"columns": {"stream": "pump id"}}
    assert "from 300 streams, 0 rejected" in cli(*shlex.split(printed.partition("next: stlwatch ")[2]), "--explain", 0)


@pytest.mark.parametrize(
    ("weights", "bias", "recorded", "expected"),
    [
        # It reads the third signal and then the first.
        ([[0, 1], [0, 0.001]], [66, 0], HOT, {"signals": ["heat", "pressure"], "pick": "max"}),
        # Its first score is that of the rarer decision.
        ([[0, 0], [0, 0], [1, 0]], [0, 66], HOT, {"pick": "max", "labels": [1, 0]}),
        # It was trained on standardised signals.
        ([[0], [0], [1]], 0, np.where(HEAT.mean() < HEAT, "trip", "run"), {"pick": "threshold"}),
        ([[0, 0], [0, 1], [0, -1]], 0, np.where((FLOW - 30) / 6 > (HEAT - 60) / 9, "1", "0"), {"pick": "max"}),
        ([[0], [0], [1]], 0, np.select([HEAT > 70, HEAT > 50], ["hot", "fine"], "cold"), {"pick": "threshold"}),
        (np.diag([5, 1, 0.5]), 0, np.array(["a", "b", "c"])[(VALUES * [5, 1, 0.5]).argmin(axis=1)], {"pick": "min"}),
    ],
)
def test_the_recorded_decisions_settle_the_wiring(cli, weights, bias, recorded, expected):
    printed, file = started(cli, linear(weights, bias), log(recorded))
    assert (file["model"] | {"signals": list(file["signals"])}).items() >= expected.items()
    rows = VALUES[:, None, [["pressure", "flow", "heat"].index(name) for name in file["signals"]]]
    assert np.mean(decided(load_system("system.toml"), rows) == recorded) > 0.97
    assert "Nothing in the trace confirms" not in printed


def test_unrelated_decisions_leave_the_plain_wiring_and_a_warning(cli):
    printed, file = started(cli, linear(np.eye(3)[:, :2]), log(np.random.default_rng(1).choice(["a", "b"], len(HOT))))
    assert list(file["signals"]) == ["pressure", "flow", "heat"] and "mean" not in file["model"]
    assert "Nothing in the trace confirms this" in printed and "scaling is missing" in printed


def test_a_long_traces_decisions_may_be_readings_of_another_name(cli):
    gears = np.where(HEAT > 66, 2, 1)
    wide = pl.read_csv(log(gears)).rename({"decision": "Gear"})
    wide.unpivot(index=["stream", "time"]).sort("stream", "time").write_csv("long.csv")
    _, described = started(cli, "long.csv", "--column", "decision=gear")
    assert described["decisions"] == ["1", "2"] and set(described["signals"]) == {"pressure", "flow", "heat"}
    printed = cli("check", "decision == 1", "long.csv", "--column", "decision=gear")
    assert f"holds on {(gears == 1).sum():,}, fails on {(gears == 2).sum():,}" in printed


def test_a_few_recorded_decisions_are_not_fitted(cli):
    printed, file = started(cli, linear([[1], [0], [0]]), log(np.where(HEAT.max() == HEAT, "trip", "run")))
    assert list(file["signals"]) == ["pressure", "flow", "heat"] and file["model"]["threshold"] == 0
    assert "Nothing in the trace confirms this" in printed


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("batch_of_5", {"input": "last"}),
        ("convolution", {"input": "signal,time", "samples": 4}),
        ("lstm", {"input": "time,signal", "samples": 4}),
        ("lstm_time_first", {"input": "time,signal", "samples": 4}),
    ],
)
def test_a_models_shape_gives_its_layout(cli, name, expected):
    _, file = started(cli, TORCH / f"{name}.dynamo.onnx", log(header=HEADER[:2]))
    assert file["model"].items() >= expected.items() and file["decisions"] == ["0", "1", "2"]


def test_inputs_are_fed_by_name_and_the_file_may_lie_elsewhere(cli):
    write_graph(Path("m.onnx"), [("Sub", "heat flow", "y")], {"heat": [1, 1], "flow": [1, 1]}, {"y": None})
    Path("systems").mkdir()
    cli("init", "m.onnx", log(), "--out", "systems/m.toml")
    system = load_system("systems/m.toml")
    assert [signal.name for signal in system.signals] == ["heat", "flow"]
    assert decided(system, [[[2, 1]], [[1, 2]]]) == ["1", "0"]


@pytest.mark.parametrize("function", ["x[:, 2] > 66", "x[:, -1, 2] > 66", "'trip' if float(x[2]) > 66 else 'run'"])
def test_a_python_functions_layout_is_found_by_trying(cli, function):
    Path("rule.py").write_text(f"f = lambda x: {function}")
    assert "recorded decision on 100.0%" in started(cli, "rule.py:f", log(HOT))[0]


@pytest.mark.parametrize("model", [TORCH / "gru_state.script.onnx", TORCH / "lstm_state.dynamo.onnx"])
def test_a_recurrent_export_gets_its_state_and_agrees_with_a_log_of_pytorchs_decisions(cli, model):
    expected = json.loads((TORCH / "expected_recurrent.json").read_text())
    samples, recorded = np.array(expected["samples"]), np.argmax(expected[model.name.partition(".")[0]], axis=1)
    streams, steps = np.indices(samples.shape[:2]).reshape(2, -1)
    columns = {"stream": streams, "time": steps, "p": samples[..., 0].ravel(), "q": samples[..., 1].ravel()}
    pl.DataFrame(columns | {"decision": recorded}).write_csv("log.csv")
    printed, file = started(cli, model, "log.csv")
    assert file["model"]["state"]["h_in"] == "h_out"
    assert "recorded decision on 100.0%" in printed


def test_a_function_with_state_is_run_over_each_stream_in_turn(cli):
    Path("rule.py").write_text(
        "def f(most, x):\n    most = x if most is None else most.clip(x)\n    return most, most[:, 2] > 70"
    )
    latched = np.maximum.accumulate(HEAT.reshape(STREAMS, STEPS), axis=1).ravel() > 70
    assert "recorded decision on 100.0%" in started(cli, "rule.py:f", log(np.where(latched, "trip", "run")))[0]


def test_signals_alone_make_a_system_without_the_columns_that_label_or_count(cli):
    columns = {"time": np.arange(len(HEAT)), "heat": HEAT, "open": (FLOW > 30) * 1, "anomaly": (HEAT > 70) * 1.0}
    pl.DataFrame(columns | {"seq": np.arange(len(HEAT)) + 7}).write_csv("log.csv")
    printed, file = started(cli, "log.csv")
    assert file == {"period": 1, "window": 4, "signals": {"heat": "", "open": ""}}
    assert 'measures nothing: "anomaly"' in printed
    assert 'always drift: "seq"' in printed


def test_the_form_of_dates_goes_into_the_file_and_decisions_come_from_every_trace(cli):
    for name, decision in (("a.csv", "run"), ("b.csv", "trip")):
        Path(name).write_text(
            "time,x,decision\n" + "".join(f"02/01/2024 10:00:0{at},{at},{decision}\n" for at in range(5))
        )
    _, file = started(cli, "?.csv", "--time-format", "%d/%m/%Y %H:%M:%S")
    assert file["input"] == {"time_format": "%d/%m/%Y %H:%M:%S"}
    assert file["decisions"] == ["run", "trip"]


def test_mistakes_are_named_and_no_file_is_lost(cli):
    log()
    shutil.copy("log.csv", "junk.onnx")
    for arguments, message in [
        (["log.csv", "--pick", "max"], "needs a model"),
        (["log.csv", "--column", "decision=heat"], "over 100 values"),
        ([linear(np.ones((7, 2))), "log.csv"], '"x" of shape (1, 7)'),
        (["junk.onnx", "log.csv"], "not an ONNX file"),
        (["absent.onnx", "log.csv"], "absent.onnx"),
        (["log.csv", "m.onnx"], "last argument must be a trace"),
        (["m.onnx", "log.csv", "--out", "log.csv"], "must end in .toml"),
    ]:
        assert message in cli("init", *arguments, fails=True)
    assert not list(Path().glob("*.toml"))
    Path("log.toml").write_text("mine")
    assert "may hold your edits" in cli("init", log(HOT), fails=True)
    assert Path("log.toml").read_text() == "mine"


NAMES = ["oil temp.", "^a.*$", 'say "hi"', "and", "input", "温度 µ", "acc[0]", "*", "it's a\\b", "s", "1st", "true"]


@pytest.mark.parametrize("trace", ["log.csv", "log.jsonl", "log.parquet"])
def test_any_signal_name_passes_from_the_trace_to_the_file(cli, trace):
    assert list(started(cli, log(HOT, NAMES, name=trace))[1]["signals"]) == NAMES


def test_any_signal_name_works_in_expressions_anchors_and_requirements(cli):
    printed, _ = started(cli, log(np.where((PRESSURE > 5) & (FLOW + HEAT > 90), "trip", "run"), NAMES))
    quoted = [json.dumps(name, ensure_ascii=False) for name in NAMES]
    with open("system.toml", "a", encoding="utf-8") as toml:
        print(f"[derived]\n'sum (2)' = {json.dumps(f'{quoted[1]} + {quoted[2]}')}", file=toml)
        low = " and ".join(f"{name} < {1000 if at else 8.0005}" for at, name in enumerate(quoted))
        print(f"[requirements]\nlow = {json.dumps(low)}", file=toml)
    cli("learn", "system.toml", "--from", "log.csv", "--out", "b.stlw", "--budget", 2)
    anchors = json.loads(cli("anchors", "b.stlw", "--json"))
    assert "sum (2)" in {term.signal for anchor in anchors for term in parse_formula(anchor["formula"]).terms}
    events = replayed(cli, printed, "--baseline", "b.stlw", "--explain", 1, "--engine", "rtamt")
    assert sum(event["type"] == "decision" and bool(event["anchor"]) for event in events) > 100
    assert not any(event["type"] == "rejected" for event in events)
    assert sum(event["type"] == "violation" for event in events) == (PRESSURE > 8.0005).sum() > 0


def test_a_simulator_with_any_signal_name_can_be_written_and_learned_from(cli, tmp_path):
    code = "f = lambda x: x[:, 0] > 1\nstep = lambda _, d, rng: {n: rng.normal(size=len(d)) for n in ('^a.*$', 'x y')}"
    body = '[model]\npython = "model:f"\n[simulator]\npython = "model:step"'
    path = described(tmp_path, body, signals="[signals]\n'^a.*$' = ''\n'x y' = ''\n", code=code)
    cli("simulate", path, "--streams", 2, "--fault", "x y-frozen", "--out", "run.csv")
    assert pl.read_csv("run.csv").columns == ["stream", "time", "^a.*$", "x y"]
    cli("learn", path, "--streams", 400, "--steps", 8, "--budget", 2, "--out", "b.stlw")
    assert '"^a.*$" < ' in cli("anchors", "b.stlw")
