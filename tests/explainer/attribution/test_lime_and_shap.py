import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.tree import DecisionTreeClassifier

from stlwatch.explainer.attribution.layout import Layout
from stlwatch.explainer.attribution.lime import lime
from stlwatch.explainer.attribution.neighbours import Binned, Masked, Normal
from stlwatch.explainer.attribution.shap import kernel_shap


def rng(seed=0):
    return np.random.default_rng(seed)


def tangled(cells, seed):
    first, second = rng(seed).normal(size=(cells, 8)) / np.sqrt(cells), rng(seed + 1).normal(size=8)
    return lambda windows: np.tanh(windows.reshape(len(windows), -1) @ first + 0.3) @ second


def shapley_by_orders(score, window, reference):
    """The definition: each cell's gain on joining, averaged over every order."""
    ranks = np.array(list(itertools.permutations(range(len(window)))))
    before, after = (
        np.where(join(ranks[:, None], ranks[:, :, None]), window, reference) for join in (np.less, np.less_equal)
    )
    gains = score(after.reshape(-1, len(window))) - score(before.reshape(-1, len(window)))
    return gains.reshape(ranks.shape).mean(axis=0)


@given(st.integers(1, 6), st.integers(0, 1000))
def test_shap_gives_the_exact_shapley_values_of_few_cells(cells, seed):
    score, (window, reference) = tangled(cells, seed), rng(seed).normal(size=(2, cells))
    reference[seed % 8 :: 8] = window[seed % 8 :: 8]
    found = kernel_shap(score, window, reference, np.arange(cells), rng())
    assert found.exact
    np.testing.assert_allclose(found.values, shapley_by_orders(score, window, reference), atol=1e-12)


def test_sampled_shap_is_near_the_exact_values_and_keeps_their_sum():
    score, (window, reference) = tangled(14, 0), rng().normal(size=(2, 14))
    exact, sampled = (kernel_shap(score, window, reference, np.arange(14), rng(), n) for n in (2**14, None))
    assert exact.exact and not sampled.exact
    np.testing.assert_allclose(sampled.values, exact.values, atol=0.03 * np.abs(exact.values).max())
    assert sampled.values.sum() == pytest.approx(score(window[None])[0] - score(reference[None])[0])


def test_sampled_shap_asks_the_model_about_no_window_twice():
    slopes, asked = np.arange(1.0, 21), []
    found = kernel_shap(lambda w: asked.append(w) or w @ slopes, np.ones(20), np.zeros(20), np.arange(20), rng())
    assert 1000 < len(np.unique(windows := np.concatenate(asked), axis=0)) == len(windows)
    np.testing.assert_allclose(found.values, slopes)


def test_a_segment_shares_its_value_among_its_cells():
    window = np.arange(1.0, 9).reshape(4, 2)
    found = kernel_shap(lambda w: w.sum(axis=(1, 2)), window, 0 * window, Layout.of((4, 2)).segments(2), rng())
    np.testing.assert_allclose(found.values, [[2, 3], [2, 3], [6, 7], [6, 7]])


@pytest.mark.parametrize("features", [3, 10])
def test_lime_fits_its_draws_as_scikit_learn_does(features):
    data, score, asked = rng().normal(size=(500, 6, 2)), tangled(12, 3), []
    fit = lime(lambda w: asked.append(w) or score(w), data[0], Binned(data, "quartile"), rng(), features=features)

    edges = np.percentile(data, [25, 50, 75], axis=0)
    bins = (asked[0][:, None] > edges).sum(axis=1).reshape(5000, 12)
    same, scores = (bins == bins[0]).astype(float), score(asked[0])
    weights = np.exp(-(1 - same).sum(axis=1) / (2 * 0.75**2 * 12))
    chosen = np.argsort(-np.abs(Ridge(0.01).fit(same, scores, weights).coef_))[:10] if features == 10 else []
    while len(chosen) < features:
        trials = [[*chosen, cell] for cell in range(12) if cell not in chosen]
        chosen = max(
            trials, key=lambda t: LinearRegression().fit(same[:, t], scores, weights).score(same[:, t], scores, weights)
        )
    assert set(fit.cells) == set(chosen)
    ridge = Ridge(1).fit(same[:, fit.cells], scores, weights)
    np.testing.assert_allclose([*fit.weights, fit.intercept], [*ridge.coef_, ridge.intercept_], atol=1e-4)
    assert fit.r_squared == pytest.approx(ridge.score(same[:, fit.cells], scores, weights), abs=1e-4)
    assert fit.predicted == pytest.approx(score(data[:1])[0])


def test_standard_errors_match_the_scatter_of_repeated_runs():
    data, score = rng().normal(size=(500, 8)), tangled(8, 5)
    fits = [lime(score, data[0], Binned(data, "decile"), rng(seed), samples=1000) for seed in range(100)]
    scatter = np.std([fit.values((8,)) for fit in fits], axis=0)
    np.testing.assert_allclose(fits[0].errors, scatter[fits[0].cells], rtol=0.3)


def test_lime_sees_a_switch_that_is_mostly_on_and_skips_a_constant():
    data = np.column_stack([rng().random(400) < 0.9, np.full(400, 7.0), rng(1).normal(size=400)])
    fit = lime(lambda w: w[:, 0], np.array([1, 7, 0.0]), Binned(data, "quartile"), rng())
    assert fit.cells.tolist() == [0, 2]
    assert fit.weights[0] == pytest.approx(1, abs=0.01)


def test_a_category_stands_for_itself():
    data = rng().integers(0, 12, (600, 2)).astype(float)
    neighbours = Binned(data, "quartile", categorical=np.array([True, False]))
    fit = lime(lambda w: 1.0 * (w[:, 0] == 5), np.array([5.0, 5.0]), neighbours, rng())
    assert fit.r_squared > 0.99
    assert neighbours.condition(0, 5.0).format("mode") == "mode = 5"


def test_entropy_bins_are_those_of_a_decision_tree():
    data = rng().normal(size=(300, 1))
    labels = (np.sin(3 * data[:, 0]) + rng(1).normal(0, 0.3, 300) > 0).astype(int)
    tree = DecisionTreeClassifier(criterion="entropy", max_depth=3).fit(data, labels).tree_
    cuts, binned = np.sort(tree.threshold[tree.children_left >= 0]), Binned(data, "entropy", labels)
    for low, high in itertools.pairwise(cuts):
        assert binned.condition(0, (low + high) / 2) == f"{low:.4g} < {{}} <= {high:.4g}"


def test_without_bins_or_data_lime_recovers_a_linear_model():
    slopes, data = np.array([3.0, -2, 0, 1]), rng().normal(5, [1, 2, 3, 4], (400, 4))
    for around in (False, True):
        fit = lime(lambda w: w @ slopes, data[0], Normal(data, around), rng())
        np.testing.assert_allclose(fit.values((4,)), slopes * data.std(axis=0), atol=0.02)
    fit = lime(lambda w: w @ slopes, data[0], Masked(data[1]), rng())
    np.testing.assert_allclose(fit.values((4,)), slopes * (data[0] - data[1]), atol=0.02)


def test_lime_finds_one_cell_among_thousands():
    data = rng().normal(size=(50, 1500, 2)).astype(np.float32)
    data[0, 700, 1] = 3
    assert lime(lambda w: w[:, 700, 1], data[0], Binned(data, "quartile"), rng(), samples=2000).cells[0] == 1401
