import math
import random

import numpy as np
import pytest

from helpers.toml_systems import loaded
from stlwatch.errors import InputError
from stlwatch.simulators.custom.expressions import FUNCTIONS, parse_expression

NAMES = ["x", "oil temp", "a.b", 'say "hi"', "µ", "lambda", "it's"]
VALUES = [np.array([value]) for value in (2.0, 3.0, 5.0, 7.0, 11.0, 13.0, 17.0)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 - x - 3", -4),
        ("12 / x * 2", 12),
        ("-x ^ 2 + 2 ** -1", -3.5),
        ("x ^ 3 ^ 2", 512),
        ("(1 + x) * \u22121.5e1", -45),
        ('\'oil temp\' * a.b - "say \\"hi\\"" + µ * lambda', 151),
        ("Oil_Temp", 3),
        (r"'it\'s'", 17),
        ("max(x, 9, a.b) - MIN(x, 1) + abs(-x)", 10),
        ("atan2(1, x) + cos(pi)", math.atan2(1, 2) - 1),
        ("(" * 2000 + "x" + ")" * 2000, 2),
        ("-" * 4001 + "x", -2),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_expression_follows_the_rules_of_arithmetic(text, expected):
    assert parse_expression(text, NAMES)(VALUES) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x +", "ends too soon"),
        ("oil temp", "cannot read 'temp' at character 5"),
        ("__import__('os')", 'no function is named "__import__"'),
        ("x.__class__", "no signal is named"),
        ("sqrt(x, 1)", "takes one value, not 2"),
        ("x" + "+x" * 3000, "at most 4,096 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_expression_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        parse_expression(text, NAMES)


def test_random_text_gives_an_expression_or_a_message():
    rng, pieces = random.Random(0), [*"x1+-*/^(),.'\"\\e \n", "min(", "sqrt(", "µ", "1e999"]
    parsed = 0
    for _ in range(3000):
        try:
            expression = parse_expression("".join(rng.choices(pieces, k=rng.randint(0, 6))), NAMES)
        except ValueError:
            continue
        expression(VALUES), expression.is_always_finite()
        parsed += 1
    assert parsed > 50


def test_an_expression_that_is_called_always_finite_is():
    rng = random.Random(0)

    def drawn(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice(["x", "y", "x", "y", "0", "0.5", "1", "2", "(-1)", "3"])
        if rng.random() < 0.5:
            return f"({drawn(depth - 1)} {rng.choice('+-*/^')} {drawn(depth - 1)})"
        name, function = rng.choice(list(FUNCTIONS.items()))
        return f"{name}({', '.join(drawn(depth - 1) for _ in range(function.nin))})"

    edges = np.array([0, 1e-320, 0.3, 0.5, 1, math.pi / 2, 2, 3, 800, 3e38])
    columns = [grid.ravel() for grid in np.meshgrid(*[np.concatenate([edges, -edges])] * 2)]
    texts = [drawn(3) for _ in range(1500)]
    safe = [(text, each) for text in texts if (each := parse_expression(text, "xy")).is_always_finite()]
    assert len(safe) > 500
    assert [text for text, each in safe if not np.isfinite(each(columns)).all()] == []


@pytest.mark.parametrize("text", ["sqrt(flow^2 + 1)", "flow / max(pressure, 0.01)", "1 / (1 + exp(-flow))"])
def test_a_guarded_expression_needs_no_default(tmp_path, text):
    assert loaded(tmp_path, f'[derived]\nd = "{text}"').derived[0].name == "d"


@pytest.mark.parametrize("text", ["flow / pressure", "sqrt(pressure - 1)", "log(pressure)", "exp(1000 * flow)"])
def test_an_expression_that_may_be_undefined_takes_the_users_default_there(tmp_path, text):
    with pytest.raises(InputError, match=r"derived.d is undefined or infinite for some samples.*default"):
        loaded(tmp_path, f'[derived]\nd = "{text}"')
    system = loaded(tmp_path, f'[derived]\nd = {{ value = "{text}", default = -7 }}\ntwice = "2 * d"')
    assert system.with_derived(np.array([[0.0, 1.0]])).tolist() == [[0, 1, -7, -14]]
