import doctest
import importlib
import re
import runpy

import numpy as np
import pytest
from PIL import Image

import stlwatch
from helpers.support import ROOT, holds
from stlwatch.signals import Signal

DATA = np.random.default_rng(0).random((20_000, 6, 2))


def spike(windows):
    return (windows[:, -3:, 0].max(axis=1) > 0.8) & (windows[:, -1, 1] < 0.5)


def test_a_planted_rule_is_recovered_and_drawn(tmp_path):
    window = DATA[spike(DATA)][0]
    explanation = stlwatch.explain(spike, window, DATA, {"p": "$bar$", "q": ""}, precision=1, plot=tmp_path / "w.png")
    assert set(explanation.formula.split(" and ")) == {"once[0,2](p > 0.8)", "once[0,0](q < 0.5)"}
    assert explanation.coverage == pytest.approx((1 - 0.8**3) / 2, abs=0.015)
    margins = sorted(term.margin for term in explanation.margins)
    assert margins == pytest.approx(sorted([window[-3:, 0].max() - 0.8, 0.5 - window[-1, 1]]))
    assert "above 0.8 $bar$" in str(explanation)
    assert np.asarray(Image.open(tmp_path / "w.png")).std() > 10


def test_an_almost_sure_decision_needs_no_rule_and_a_coin_has_none():
    samples, rng = DATA[:, 0], np.random.default_rng(1)
    sure = stlwatch.explain(lambda x: x[:, 0] > 0.01, [0.5, 0.5], samples)
    assert (sure.status, sure.base_rate) == ("not-needed", pytest.approx(0.99, abs=0.004))
    coin = stlwatch.explain(lambda x: rng.random(len(x)) < 0.5, [0.5, 0.5], samples)
    assert coin.status == "missed"
    assert sure.as_anchor() is coin.as_anchor() is sure.formula is coin.formula is None


def test_a_decision_that_the_data_lacks_gets_a_local_anchor():
    explanation = stlwatch.explain(lambda x: np.where(x[:, 0] > 2, "trip", "run"), [2.02, 0.5], DATA[:, 0])
    assert (explanation.source, explanation.decision) == ("local", "trip")
    assert not holds(explanation.formula, [Signal("x0"), Signal("x1")], np.array([[[2.0, 0.5]]]))[0]


def test_a_users_rule_is_scored():
    explainer = stlwatch.Explainer(spike, DATA, ["p", "q"])
    score = explainer.score("Q < 0.5 and P > 0.6", True)
    # Either the last sample is over 0.8, or one of the two before it is.
    assert score.precision == pytest.approx(0.5 + 0.5 * (1 - 0.8**2), abs=0.03)
    assert score.coverage == pytest.approx(0.2, abs=0.015)
    assert not score.certified and explainer.score("q < 0.5 and p > 0.8", True).certified
    assert explainer.score("p > 5", True).matches == 0


def test_windows_slid_along_one_series_do_not_count_as_independent():
    series = np.random.default_rng(0).random((3000, 1))
    windows = np.lib.stride_tricks.sliding_window_view(series, 20, axis=0).swapaxes(1, 2)
    shuffled = np.random.default_rng(0).permutation(windows)
    slid, apart = (
        stlwatch.Explainer(lambda w: w.max(axis=(1, 2)) > 0.97, each).score("once[0,19](x0 > 0.965)", True)
        for each in (windows, shuffled)
    )
    assert slid.precision - slid.precision_lower > 2 * (apart.precision - apart.precision_lower)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window": DATA[0, :3]}, "shape"),
        ({"data": np.where(DATA > 0.9999, np.nan, DATA)}, r"data\[\d+, \d, \d\] is not a finite"),
        ({"signals": ["a"]}, "give 2 different names"),
        ({"model": lambda w: w[:, 0, 0]}, "turn them into decisions"),
        ({"model": lambda w: 1}, "a label for each"),
        ({"precision": 95}, "precision"),
        ({"precison": 0.9}, "precison"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(stlwatch.StlwatchError, match=message):
        stlwatch.explain(**{"model": spike, "window": DATA[0], "data": DATA} | changes)


def test_the_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples" / "explain_a_function.py"))
    assert "pressure was above" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name", ["signals", "names", "explainer.anchors.certify", "explainer.anchors.rounding", "explainer.formulas.parse"]
)
def test_docstring_examples_run(name):
    result = doctest.testmod(importlib.import_module(f"stlwatch.{name}"))
    assert result.attempted and not result.failed


def test_the_two_signals_that_matter_are_found_among_thirty():
    windows = np.random.default_rng(0).normal(size=(20_000, 4, 30))
    trips = (windows[:, :, 17].max(axis=1) > 1) & (windows[:, 1, 4] < 0)
    explainer = stlwatch.Explainer(
        lambda w: (w[:, :, 17].max(axis=1) > 1) & (w[:, 1, 4] < 0), windows, [f"x{at}" for at in range(30)]
    )
    found = explainer.explain(windows[trips.argmax()])
    assert re.findall(r"x\d+", found.formula) in (["x17", "x4"], ["x4", "x17"])
    assert found.coverage >= 0.95 * trips.mean()
