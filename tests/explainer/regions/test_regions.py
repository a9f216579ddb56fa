import numpy as np
import pytest

from stlwatch.explainer.regions.contrast import contrast_windows
from stlwatch.explainer.regions.features import window_features
from stlwatch.explainer.regions.mining import mine
from stlwatch.explainer.regions.novelty import Regions
from stlwatch.explainer.regions.ranges import Column, decision_list, merged_ranges
from stlwatch.explainer.regions.tree import LEAF, Space, Tree
from stlwatch.signals import Signal


def regime(rng, count, memory, level):
    windows = rng.normal(size=(count, 32, 2))
    for time in range(1, 32):
        windows[:, time] += memory * windows[:, time - 1]
    return windows + level


def two_regimes(rng, count):
    return rng.permutation(np.concatenate([regime(rng, count // 2, 0.9, 0), regime(rng, count // 2, 0.2, 8)]))


@pytest.fixture(scope="module")
def regions():
    rng = np.random.default_rng(0)
    return Regions.learn(two_regimes(rng, 4000), two_regimes(rng, 2000), rng)


def test_features_are_what_numpy_says():
    windows = np.random.default_rng(0).normal(1e6, 1, (5, 8, 2))
    one = windows[3, :, 1]
    quarters = one.reshape(4, 2).mean(axis=1)
    slope = np.polyfit(range(8), one, 1)[0]
    expected = [one.mean(), one.min(), one.max(), slope, *quarters, one.std(), np.abs(np.diff(one)).mean()]
    np.testing.assert_allclose(window_features(windows)[3, 1], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("distinct", [1, 2, 7, 10**6])
def test_every_row_has_a_leaf_and_is_routed_back_to_it(distinct):
    rng = np.random.default_rng(distinct)
    rows = rng.integers(0, distinct, (500, 3)) / distinct
    rows[rng.random(rows.shape) < 0.05] = np.nan
    space = Space(np.array([False, False, True]), np.full(3, 0.5))
    tree, reached = Tree.seed(3).grown(0, space, rows, 40, rng)
    assert set(reached) == set(tree.leaves)
    assert tree.route(space, rows).tolist() == reached.tolist()


def test_familiar_windows_are_novel_about_once_in_a_hundred_and_a_new_regime_always(regions):
    rng = np.random.default_rng(1)
    assert regions.screen(two_regimes(rng, 5000))[1].mean() <= 0.02
    assert regions.screen(regime(rng, 500, -0.8, 4))[1].mean() >= 0.99


def test_a_verdict_names_the_nearest_window_and_what_differs(regions):
    window = regions.known[100].astype(float)
    assert regions.judge(window).distances == pytest.approx((0, 0), abs=1e-2)
    np.testing.assert_allclose(regions.judge(window).nearest, window, rtol=1e-6)
    window[:, 1] = window[:, 1].mean()
    verdict = regions.judge(window)
    assert verdict.novel and {difference[:2] for difference in verdict.differences[:2]} == {(1, "spread"), (1, "step")}


def test_too_few_held_out_windows_give_no_verdict():
    rng = np.random.default_rng(0)
    thin = Regions.learn(two_regimes(rng, 300), two_regimes(rng, 198), rng)
    assert thin.judge(regime(rng, 1, 0, 99)[0]).novel is None


def test_mining_regrows_only_where_novel_windows_fall(regions):
    rng = np.random.default_rng(2)
    strange = regime(rng, 1500, -0.8, 4)
    mined, touched = mine(regions, strange), set(regions.screen(strange)[0])
    assert len(touched) < len(regions.tree.leaves) / 2 and len(mined.tree.leaves) > len(regions.tree.leaves)
    for node in set(range(len(regions.tree.cuts))) - touched:
        assert mined.tree.children[node].tolist() == regions.tree.children[node].tolist()
        if regions.tree.children[node, 0] == LEAF:
            kept = [each.known[each.starts[node] : each.starts[node + 1]] for each in (regions, mined)]
            np.testing.assert_array_equal(*kept)
    assert mined.screen(regime(rng, 500, -0.8, 4))[1].mean() < 0.15


@pytest.mark.parametrize(
    ("size", "wanted", "expected"),
    [
        (20, lambda x: x >= 0.5, 2),
        (1000, lambda x: (x >= 0.4) & (x < 0.6), 3),
        (10_000, lambda x: (x >= 0.1) & (x < 0.2) | (x >= 0.7), 4),
        (10_000, lambda x: (x >= 0.1) & (x < 0.2) | (x >= 0.6) & (x < 0.7), 5),
        (1000, lambda x: x < 0, 1),
        (1000, lambda x: np.random.default_rng(0).random(len(x)) < 0.5, 1),
    ],
)
def test_ranges_merge_as_the_originals_do(size, wanted, expected):
    values = np.arange(size, dtype=float)
    chosen = wanted(values / size)
    ranges = merged_ranges(Column("x", values), np.flatnonzero(chosen), np.flatnonzero(~chosen))
    assert len(ranges) == expected
    assert sum(part.matches(np.array([-1e9, 0.5, 1e9])) for part, _ in ranges).tolist() == [1, 1, 1]


def test_no_rule_is_made_from_a_constant_column():
    assert decision_list([Column("x", np.ones(100))], np.arange(50), np.arange(50, 100)) == []


def test_a_contrast_is_stl_where_it_can_be_and_admits_when_there_is_none():
    rng, signals = np.random.default_rng(0), [Signal("a", "bar"), Signal("b")]
    old = rng.normal(size=(600, 4, 2))
    shifted = contrast_windows(rng.normal([0, 10], 1, (40, 4, 2)), old, signals)
    assert "(b > " in shifted.formula and shifted.new_share == 1 and shifted.baseline_share < 0.01
    frozen = rng.normal(size=(40, 4, 2))
    frozen[:, :, 0] = frozen[:, :1, 0]
    still = contrast_windows(frozen, old, signals)
    assert still.formula is None and "of a is below" in still.text and "bar" in still.text
    same = [contrast_windows(rng.normal(size=(8, 4, 2)), old, signals).text for _ in range(20)]
    assert same.count("no simple difference") >= 18
