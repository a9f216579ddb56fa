import runpy

import numpy as np
import pytest

import stlwatch
from helpers.support import ROOT
from stlwatch.errors import InputError, ModelError
from stlwatch.explainer.attribution.faithfulness import anchor_cells, curves, infidelity, max_sensitivity
from stlwatch.explainer.attribution.layout import Layout
from stlwatch.explainer.formulas.parse import parse_formula

EXAMPLES = ROOT / "examples" / "attribution"
rng = np.random.default_rng


@pytest.fixture(scope="module")
def series():
    return runpy.run_path(EXAMPLES / "series.py")


def test_a_low_detrended_value_some_weeks_back_speaks_for_rising(data, series):
    data("co2/co2_data.csv")
    (training, _), (test, rising) = series["co2"]()
    assert (len(training), len(test), rising.sum()) == (2000, 270, 170)
    attributor = stlwatch.Attributor(EXAMPLES / "models" / "co2_lstm.onnx", training, signals=["co2", "detrended"])
    assert (attributor.attribute(test, "saliency").targets == rising).mean() >= 0.85
    for seed in range(8):
        top = attributor.attribute(test[50], "lime", bins="decile", seed=seed).conditions()[:3]
        assert any(f"detrended_t-{lag} " in each.text and each.weight > 0 for each in top for lag in range(8, 12))


@pytest.mark.parametrize("model", ["one_layer_cnn", "simple_cnn", "resnet"])
def test_on_heartbeats_ig_and_deeplift_beat_a_random_order(data, series, model):
    data("ucr/ECG200_TEST.tsv")
    ranking = stlwatch.rank(
        EXAMPLES / "models" / f"ecg200_{model}.onnx", series["ucr"]("ECG200")[1][0], methods=["ig", "deeplift"]
    )
    assert [row["lead"] > max(0.15, 3 * row["lead_error"]) for row in ranking.rows()] == [True, True, False]


def test_each_of_several_classes_is_explained_for_itself(data, series):
    data("ucr/BasicMotions_TEST.ts")
    windows, labels = series["ucr"]("BasicMotions")[1]
    found = stlwatch.attribute(
        EXAMPLES / "models" / "basicmotions_simple_cnn.onnx", windows, "deeplift", reference="mean"
    )
    assert found.values.shape == (40, 6, 100)
    assert (found.targets == labels).mean() > 0.9
    assert np.abs(found.gaps).max() < 1e-4


def alarm(windows):
    rising = 1 / (1 + np.exp(-8 * windows[:, 1, 0]))
    return np.column_stack([1 - rising, rising])


def test_the_one_cell_that_matters_puts_every_method_and_the_anchor_above_random(tmp_path):
    windows = rng(0).normal(size=(1500, 3, 2))
    ranking = stlwatch.rank(alarm, windows, most=6, samples=300, plot=tmp_path / "curves.svg")
    assert {row["method"]: row["beats_random"] for row in ranking.rows()} == {
        **dict.fromkeys(["lime", "shap", "anchor"], True),
        "random": False,
    }
    assert ranking["anchor"].difference == pytest.approx(ranking["shap"].difference, abs=0.1)
    np.testing.assert_array_equal(ranking.attributions["shap"].windows, windows[ranking.positions])
    assert "Anchor" in (tmp_path / "curves.svg").read_text()


def test_the_curves_take_the_largest_cells_first_and_ties_by_position():
    window = np.array([1.0, 10, 100, 1000])
    deletion, insertion = curves(lambda w: w.sum(axis=1), window, 0 * window, np.array([0, 5, 0, -9]))
    assert insertion[[0, 12, 13, 25, 38, 50]].tolist() == [0, 0, 10, 11, 111, 1111]
    assert (deletion + insertion == 1111).all()


def test_infidelity_and_sensitivity_of_known_cases():
    slopes, window, scale = np.array([3.0, -4]), np.ones(2), np.array(0.1)
    assert infidelity(lambda w: w @ slopes, window, slopes, scale, rng(0)) == pytest.approx(0)
    assert infidelity(lambda w: w @ slopes, window, 0 * slopes, scale, rng(0)) == pytest.approx(0.25, rel=0.4)
    assert max_sensitivity(lambda w: 0 * w + slopes, window, slopes, scale, rng(0)) == 0
    assert 0.06 < max_sensitivity(lambda w: w, window, window, scale, rng(0)) <= 0.1


def test_an_anchors_cells_are_those_that_make_its_terms_true():
    formula = parse_formula("once[0,2](a > 5) and historically[2,3](b < 1)")
    cells = anchor_cells(formula, np.array([[9, 0], [9, 0], [0, 0], [9, 0]]), ("a", "b"))
    assert cells.astype(int).tolist() == [[0, 1], [1, 1], [0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("shape", "signals", "order", "second"),
    [
        ((12, 2), None, None, "x1_t-11"),
        ((2, 12), None, None, "x0_t-10"),
        ((2, 3), "abc", None, "b_t-1"),
        ((2, 3), None, "Time, Signal", "x1_t-1"),
        ((1, 96), None, None, "x0_t-94"),
        ((5,), None, None, "x1"),
        ((1, 14, 5), None, None, "x1_t-13"),
    ],
)
def test_cells_are_named_by_signal_and_lag(shape, signals, order, second):
    assert Layout.of(shape, signals, order).name(1) == second


def test_a_windows_values_do_not_depend_on_its_place():
    windows = rng(0).normal(size=(20, 3, 2))
    forward, backward = (stlwatch.attribute(alarm, windows[::step], "lime", samples=50) for step in (1, -1))
    np.testing.assert_array_equal(forward.values, backward.values[::-1])


def test_one_window_is_enough_for_lime(tmp_path):
    found = stlwatch.attribute(alarm, np.ones((1, 3, 2)), "lime", signals=["$a", "{b}"], plot=tmp_path / "lime.png")
    assert (found.conditions()[0].text, found.conditions()[0].weight) == ("$a_t-1 = 1", pytest.approx(0.5, abs=0.01))
    assert (tmp_path / "lime.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ig"}, "ig needs gradients"),
        ({"target": 2}, "0 to 1"),
        ({"target": -1}, "0 to 1"),
        ({"reference": np.ones((2, 3))}, r"one window, of shape \(3, 2\)"),
        ({"reference": "median"}, "typical"),
        ({"signals": ["a"]}, "2 different signal names"),
        ({"categorical": ["mode"]}, "none of the signals"),
        ({"data": np.ones((20, 4, 2))}, "those of the data"),
        ({"sample": 100}, "sample: Extra"),
    ],
)
def test_bad_options_say_what_to_give(options, message):
    with pytest.raises(InputError, match=message):
        stlwatch.attribute(alarm, np.ones((2, 3, 2)), **{"method": "shap"} | options)


def test_a_function_that_gives_no_scores_is_refused():
    with pytest.raises(ModelError, match="row of scores"):
        stlwatch.attribute(lambda w: np.full(len(w), "trip"), np.ones((2, 3)), "shap")
    with pytest.raises(ModelError, match="NaN or infinity"):
        stlwatch.attribute(lambda w: np.where(w.all(axis=1), 1, np.nan), np.ones((2, 3)), "shap")
