import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from helpers.support import holds as holds_by_hand
from stlwatch.errors import InputError
from stlwatch.explainer.formulas.formula import Formula, Lookback, Term
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.robustness import term_robustness
from stlwatch.explainer.formulas.screen import Screen, holds
from stlwatch.explainer.formulas.verdicts import any_rule, count_rules, first_rule, pack, tally_rules
from stlwatch.monitor.core.watchers.rtamt_monitors import RtamtMonitor, screen_with_rtamt
from stlwatch.signals import Signal, Windows

# rtamt cannot take these names.
SIGNALS = [Signal("s"), Signal("once"), Signal("G")]
LENGTH = 8
numbers = st.sampled_from([-1.0, 0.0, 0.1, 1.0]) | st.floats(-1e17, 1e17)
lookbacks = st.lists(st.integers(0, LENGTH - 1), min_size=2, max_size=2).map(lambda pair: Lookback(*sorted(pair)))
terms = st.builds(Term, st.sampled_from([s.name for s in SIGNALS]), st.booleans(), lookbacks, st.booleans(), numbers)
term_lists = st.lists(terms, min_size=1, max_size=5)
series = arrays(float, (16, 3), elements=numbers)


def sliding(values):
    return Windows(values, np.arange(LENGTH - 1, len(values)), LENGTH)


def by_rtamt(monitor, values):
    update = monitor.specification().update
    return [update(step, [(f"v{at}", x) for at, x in enumerate(sample)]) for step, sample in enumerate(values.tolist())]


@given(term_lists, series)
def test_batched_robustness_equals_rtamts(chosen, values):
    monitor = RtamtMonitor(Formula.of(chosen + chosen), SIGNALS)
    online = by_rtamt(monitor, values)[LENGTH - 1 :]
    assert monitor.robustness_of(sliding(values)) == monitor.feed(values)[LENGTH - 1 :].tolist() == online
    assert term_robustness(chosen, SIGNALS, sliding(values)).min(axis=0).tolist() == online


def test_a_deep_anchors_robustness_is_rtamts():
    monitor = RtamtMonitor(parse_formula("once[3,40](s > 1) and historically[0,12](G < 0.5)"), SIGNALS)
    values = np.random.default_rng(0).normal(size=(100, 3))
    online = by_rtamt(monitor, values)[40:]
    assert monitor.robustness_of(Windows(values, np.arange(40, 100), 41)) == online


@given(st.lists(st.tuples(term_lists, st.integers(-1, 2)), max_size=6), series, st.integers(0, 99))
def test_the_screen_gives_rtamts_verdicts(rules, values, seed):
    formulas, scopes = [Formula.of(chosen) for chosen, _ in rules], [scope for _, scope in rules]
    windows = sliding(values)
    previous = np.random.default_rng(seed).integers(0, 5, len(windows))
    expected = screen_with_rtamt([RtamtMonitor(formula, SIGNALS) for formula in formulas], scopes, windows, previous)
    assert Screen(formulas, scopes, SIGNALS, LENGTH)(windows, previous).tolist() == expected.tolist()


@given(st.integers(1, 200), st.integers(0, 99))
def test_packed_verdicts_answer_as_plain_flags_do(rules, seed):
    rng = np.random.default_rng(seed)
    flags, groups = rng.random((50, rules)) < 1 / rules, rng.integers(0, 3, 50)
    assert any_rule(pack(flags)).tolist() == flags.any(axis=1).tolist()
    assert first_rule(pack(flags)).tolist() == [row.index(True) if any(row) else -1 for row in flags.tolist()]
    assert count_rules(pack(flags), groups, 3)[:, :rules].tolist() == [
        flags[groups == g].sum(0).tolist() for g in range(3)
    ]
    own, tallies = rng.random((3, rules)) < 0.5, np.zeros((2, 256), np.int64)
    tally_rules(pack(flags), groups, pack(own), tallies)
    assert tallies[:, :rules].tolist() == [(flags & (own[groups] == is_own)).sum(0).tolist() for is_own in (0, 1)]


@given(term_lists, series)
def test_dropping_implied_terms_keeps_the_meaning(chosen, values):
    expected = holds_by_hand(" and ".join(map(str, chosen)), SIGNALS, sliding(values).stacked())
    assert holds(Formula.of(chosen), SIGNALS, sliding(values)).tolist() == expected.tolist()


@given(term_lists, st.text(min_size=1, max_size=8))
def test_text_parses_back_to_the_same_formula(chosen, name):
    formula = Formula.of([*chosen, Term(name, True, Lookback(0, 1), True, 1e-5)])
    assert parse_formula(str(formula)) == formula


def test_a_repeated_term_does_not_share_a_buffer():
    monitor = RtamtMonitor(parse_formula("once[0,3](s > 1) and once[0,3](s > 1.0)"), SIGNALS)
    assert monitor.feed(np.array([[2.0], [0], [0], [0], [0]])).tolist() == [1, 1, 1, 1, -1]


@pytest.mark.parametrize("text", ["s > 3000 and G > 1.5", "G > 1.5 and s > 3000"])
def test_coverage_is_the_conjunctions_in_either_order(text):
    samples = np.array([[4000, 0, 1.7], [4000, 0, 1], [4000, 0, 1.2], [2000, 0, 1.7]])
    assert holds(parse_formula(text), SIGNALS, Windows.of(samples[:, None])).sum() == 1


def test_a_typeset_minus_and_either_quote_read_as_in_a_requirement():
    assert parse_formula("'oil temp' > \u22121") == parse_formula('"oil temp" > -1')


@pytest.mark.parametrize(
    "text",
    ["", "s >= 1", "s > 1 G > 2", "s > 1 or G > 2", "once[3,1](s > 1)", "s > 1e999", "from os import x"],
)
def test_text_that_rtamt_would_misread_is_refused(text):
    with pytest.raises(InputError):
        parse_formula(text)


@given(term_lists)
def test_the_short_form_parses_back_to_the_same_terms(chosen):
    formula = Formula.of(chosen)
    assert set(parse_formula(formula.short()).terms) == set(formula.terms)


@pytest.mark.parametrize("text", ["-2 < s < 3.5", "3.5 > s > -2", "-2 < s and 3.5 > s", "(-2<s<3.5)"])
def test_a_range_is_two_terms(text):
    assert parse_formula(text).short() == "-2 < s < 3.5"
