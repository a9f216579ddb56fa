"""A system made in Python, with no file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from helpers.toml_systems import decided, described
from stlwatch.api.system import System, load_system
from stlwatch.errors import StlwatchError
from stlwatch.monitor.core.baseline.baseline import Outline

PUMP = Path(__file__).parents[2] / "examples" / "pump"
WINDOWS = np.random.default_rng(0).normal([6, 30], [0.5, 6], (200, 3, 2))
USUAL = {"signals": {"x": "m", "v": "m/s"}, "period": 0.02, "decisions": ("left", "right")}


def test_the_keywords_give_the_system_that_the_file_does(tmp_path):
    body = f"[model]\nonnx = '{PUMP}/pump.onnx'\ninput = 'time,signal'\nsamples = 3\nmean = [0.1, 0]"
    filed = load_system(described(tmp_path, body, window=4))
    made = System(
        signals={"pressure": "bar", "flow": "L/min"},
        period=np.float64(0.1),
        decisions=np.array(["run", "trip"]),
        model={"onnx": PUMP / "pump.onnx", "input": "time,signal", "samples": np.int64(3), "mean": np.array([0.1, 0])},
    )
    assert not Outline.of(made).differences(Outline.of(filed))
    assert decided(made, WINDOWS) == decided(filed, WINDOWS)
    assert (made.can_reload, filed.can_reload) == (False, True)


def test_signals_and_a_period_are_enough():
    system = System(signals=["x", "v"], period=1)
    assert (system.window, system.decisions, system.model) == (4, (), None)
    assert repr(system) == "<System system: a sample every 1 s, windows of 4, no model; signals x, v>"


def test_made_loaded_and_copied_systems_are_all_systems():
    made = System(**USUAL)
    assert all(isinstance(each, System) for each in (made, replace(made, period=1), load_system("transmission")))
    assert not isinstance("transmission", System)


class Policy:
    def __call__(self, rows, explore=False):
        return rows[:, 0] > 6

    def predict(self, rows):
        return self(rows)


@pytest.mark.parametrize(
    "model", [Policy(), Policy().predict, "rule.py:f", {"python": lambda row: int(row[0] > 6), "batched": False}]
)
def test_a_model_is_anything_that_can_be_called(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rule.py").write_text("f = lambda x: x[:, 0] > 6")
    assert decided(System(**USUAL, model=model), [[[5, 0]], [[7, 0]]]) == ["left", "right"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"period": 0}, "system: period: .*greater than 0"),
        ({"signals": ["x", "x"]}, "given twice"),
        ({"signals": "x"}, "signals: "),
        ({"decisions": ["only"]}, "at least two, or none"),
        ({"windows": 3}, 'is "window" meant'),
        ({"model": abs, "pick": "min"}, r'pick is a key of the model; give it as in model=\{"python"'),
        ({"model": type("Estimator", (), {"predict": abs})()}, "model=estimator.predict"),
        ({"model": "absent.onnx"}, "there is no file absent.onnx"),
        ({"model": lambda row: row[0] > 0}, "one row at a time needs batched = false"),
        ({"model": lambda row: 1 if row[0] > 0 else 0}, "one row at a time needs batched = false"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(StlwatchError, match=message):
        System(**USUAL | keys)


def test_a_missing_file_is_named():
    with pytest.raises(StlwatchError, match=r"cannot read absent\.toml: No such file"):
        load_system(Path("absent.toml"))
