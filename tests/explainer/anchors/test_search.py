import numpy as np
import pytest
from scipy.stats import binomtest

from helpers.support import holds
from stlwatch.explainer.anchors.certify import clustered_floor, precision_floor
from stlwatch.explainer.anchors.draws import explain_by_drawing
from stlwatch.explainer.anchors.pool import EDGES, Pool, every_lookback
from stlwatch.explainer.anchors.rollout import truth
from stlwatch.explainer.anchors.search import search
from stlwatch.explainer.anchors.search_problem import Goal, SearchProblem
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.verdicts import unpack
from stlwatch.signals import Signal, Windows
from stlwatch.simulators.cases import load_case

SIGNALS = [Signal("x"), Signal("y"), Signal("z")]


def test_the_exact_bound_is_clopper_and_pearsons():
    for hits, draws in ((59, 59), (990, 1000), (3, 10)):
        expected = binomtest(hits, draws, alternative="greater").proportion_ci(0.95).low
        assert precision_floor(hits, draws, 0.05) == pytest.approx(expected)


def test_the_clustered_bound_keeps_its_risk_when_misses_come_in_runs():
    rng, above = np.random.default_rng(0), 0
    for _ in range(400):
        matches = rng.integers(1, 40, 150)
        hits = matches * (rng.random(150) < 0.96)
        above += clustered_floor(hits, matches, 0.05) > 0.96
    assert above <= 0.05 * 400


@pytest.mark.parametrize("seed", range(3))
def test_packed_bits_agree_with_the_terms_that_they_stand_for(seed):
    rng = np.random.default_rng(seed)
    windows = np.stack([rng.normal(size=(999, 5)), rng.integers(0, 4, (999, 5)), rng.random((999, 5)).round(2)], axis=2)
    pool, everything = Pool(Windows.of(windows), SIGNALS, every_lookback(5, 3)), np.ones(999, bool)
    arena = SearchProblem.of(pool, (everything, ~everything, ~everything), Goal(0), rng).arena
    for _ in range(100):
        literals = rng.integers(0, [len(pool.features), 2, EDGES], (2, 3))
        expected = holds(" and ".join(map(str, pool.terms(literals))), SIGNALS, windows)
        assert unpack(truth(arena, literals))[:999].tolist() == expected.tolist()


def test_orders_that_reach_one_structure_share_a_node():
    rng = np.random.default_rng(0)
    windows = rng.random((4000, 1, 3))
    agrees = (windows[:, 0] > 0.4).all(axis=1)
    problem = SearchProblem.of(
        Pool(Windows.of(windows), SIGNALS, every_lookback(1, 3)), (agrees, agrees & False, ~agrees), Goal(0), rng
    )
    steps = search(problem, max_terms=3, budget=60, patience=60, rng=rng).steps
    nodes = {node for step in steps for node in step.path}
    assert len({node.structure for node in nodes}) == len(nodes)
    assert any(sum(node in parent.children for parent in nodes) > 1 for node in nodes)
    assert steps[0].path[0].visits == 60


def explained(name, **changes):
    """The explanation, and its precision and coverage and the base rate on fresh windows."""
    case = load_case(name)
    settings = SearchSettings(**{"precision": case.precision, "margin": case.margin} | changes)
    explanation, _ = explain_by_drawing(case.instance, case.decision, case.draw, case.signals, settings, case.spans)
    windows, agrees = case.draw(np.random.default_rng(12345), 200_000)
    matched = holds(explanation.formula, case.signals, windows)
    assert holds(explanation.formula, case.signals, case.instance[None])[0]
    return explanation, agrees[matched].mean(), matched.mean(), case


PUBLISHED_COVERAGE = {
    "thermostat": 0.650,
    "alarm1": 0.0150,
    "alarm2": 0.522,
    "alarm3": 0.0445,
    "alarm4": 0.0423,
    "alarm5": 0.0756,
}


@pytest.mark.parametrize(("name", "published"), PUBLISHED_COVERAGE.items())
def test_exact_cases_reach_the_papers_precision_and_coverage(name, published):
    explanation, precision, coverage, _ = explained(name)
    assert precision == 1
    assert coverage == pytest.approx(published, abs=4 * (published * (1 - published) / 200_000) ** 0.5)
    assert len(explanation.margins) <= 2


@pytest.mark.parametrize(
    ("name", "margin", "least"), [("passing", 0.01, 0.20), ("acas_xu", 0.01, 0.026), ("acas_xu", 0, 0.15)]
)
def test_inexact_cases_cover_at_least_twice_the_papers_share(name, margin, least, request):
    if name == "acas_xu":
        request.getfixturevalue("acas_xu")
    explanation, precision, coverage, case = explained(name, margin=margin)
    assert precision >= explanation.precision_lower >= 0.99
    assert coverage >= least
    for term in explanation.margins:
        span = next(
            span for signal, span in zip(case.signals, case.spans, strict=True) if f"({signal.name} " in term.term
        )
        assert term.margin > margin * span


def test_the_term_limit_is_kept():
    explanation, precision, _, _ = explained("passing", terms=2, precision=0.9)
    assert len(explanation.margins) == 2 and precision >= 0.9


def test_bin_edges_stay_round_where_the_roundest_number_is_a_recorded_value():
    values = np.concatenate([np.random.default_rng(0).random(8000), np.arange(1000) / 1000])
    edges = Pool(Windows.of(values[:, None, None]), [Signal("pedal")], every_lookback(1, 1)).edges[0]
    assert (edges == edges.round(7)).all() and not np.isin(edges, values).any()
