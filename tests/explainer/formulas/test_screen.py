import numpy as np
import pytest

from helpers import support
from stlwatch.explainer.formulas.formula import Formula, Lookback, Term
from stlwatch.explainer.formulas.screen import holds
from stlwatch.signals import Signal, Windows

SIGNALS = [Signal("x"), Signal("y")]


@pytest.mark.parametrize("seed", range(3))
def test_one_formula_holds_where_its_definition_says(seed):
    """The values are whole numbers, so many of them equal a threshold."""
    rng = np.random.default_rng(seed)
    windows = rng.integers(-4, 5, (700, 9, 2)).astype(float)
    for _ in range(60):
        terms = [
            Term(name, bool(once), Lookback(*sorted(rng.integers(0, 9, 2).tolist())), bool(above), rng.integers(-3, 4))
            for name, (once, above) in zip("xy", rng.integers(0, 2, (2, 2)), strict=True)
        ]
        formula, among = Formula.of(terms), rng.random(len(windows)) < 0.7
        expected = support.holds(str(formula), SIGNALS, windows) & among
        assert holds(formula, SIGNALS, Windows.of(windows), among).tolist() == expected.tolist()
