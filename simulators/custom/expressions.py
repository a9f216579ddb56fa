"""Arithmetic on signals. Text is parsed into a list of NumPy operations, and never run as code."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from lark import Lark, Tree, UnexpectedInput

from stlwatch.names import TERMINALS, unquoted
from stlwatch.signals import LARGEST_VALUE, Floats
from stlwatch.simulators.custom.spec import position_of

MAX_CHARACTERS = 4096
GRAMMAR = r"""
    ?condition: all | condition _OR all -> logical_or
    ?all: denied | all _AND denied -> logical_and
    ?denied: comparison | _NOT denied -> logical_not | "(" condition ")"
    comparison: sum (ORDER sum)+
    ?sum: product | sum "+" product -> add | sum _MINUS product -> subtract
    ?product: signed | product "*" signed -> multiply | product "/" signed -> divide
    ?signed: raised | _MINUS signed -> negative | "+" signed
    ?raised: atom | atom ("**" | "^") signed -> power
    ?atom: NUMBER -> number | (NAME | QUOTED) -> name | NAME "(" sum ("," sum)* ")" -> call | "(" sum ")"
    _MINUS: "-" | "\u2212"
    ORDER: "<=" | ">=" | "==" | "!=" | "<" | ">"
    _OR: "or"i
    _AND: "and"i
    _NOT: "not"i
"""
ORDERS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
FUNCTIONS: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "atan2", "hypot", "floor", "ceil", "sign")},
    "min": np.minimum,
    "max": np.maximum,
}
WAVES = {np.sin: 1.0, np.cos: 1.0, np.tan: 1e19, np.atan2: math.pi}
"""Their extremes are not at the ends of their arguments' ranges, but their size is at most this."""
Span = tuple[float, float]
Step = int | float | np.ufunc
"""A signal's position, a constant, or an operation on the newest values."""


@dataclass(frozen=True, slots=True)
class Expression:
    steps: tuple[Step, ...]

    def __call__(self, columns: Sequence[Floats]) -> Floats:
        return self._fold(columns.__getitem__, float, lambda operation, *operands: operation(*operands))

    @property
    def columns(self) -> list[int]:
        """Of the signals that it reads."""
        return [step for step in self.steps if isinstance(step, int)]

    def is_always_finite(self) -> bool:
        """Whatever the signals' values. It may say no to a safe expression, and never says yes to an unsafe one."""
        span = self._fold(lambda _: (-LARGEST_VALUE, LARGEST_VALUE), lambda value: (value, value), _span)
        return bool(np.isfinite(span).all())

    def _fold(self, signal: Callable[[int], Any], constant: Callable[[float], Any], apply: Callable[..., Any]) -> Any:
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                if isinstance(step, np.ufunc):
                    stack[-step.nin :] = [apply(step, *stack[-step.nin :])]
                else:
                    stack.append(signal(step) if isinstance(step, int) else constant(step))
        return stack[0]


def _span(operation: np.ufunc, *operands: Span) -> Span:
    """Interval arithmetic. Each operation is monotonic on either side of zero, so a few points bound it."""
    points = [[low, high, *([0.0, -0.0] if low <= 0 <= high else [])] for low, high in operands]
    values = operation(*np.meshgrid(*points))
    fractional_power = operation is np.power and operands[0][0] < 0 and operands[1][0] < operands[1][1]
    if np.isnan(operands).any() or np.isnan(values).any() or fractional_power:
        return math.nan, math.nan
    return (-WAVES[operation], WAVES[operation]) if operation in WAVES else (values.min(), values.max())


@cache
def _parser(start: str) -> Lark:
    return Lark(GRAMMAR + TERMINALS, parser="lalr", start=start)


def parse_expression(text: str, names: Sequence[str], is_condition: bool = False) -> Expression:
    """A condition compares values, and joins comparisons with and, or and not."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"an expression has at most {MAX_CHARACTERS:,} characters")
    try:
        pending: list[Any] = [_parser("condition" if is_condition else "sum").parse(text)]
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        at = error.pos_in_stream or 0
        place = "it ends too soon" if ended else f"cannot read {text[at : at + 12]!r} at character {at + 1}"
        use = "compare values, as in abs(torque) > 1" if is_condition else "use + - * / ^ and brackets"
        raise ValueError(f"{place}; {use}, and put a name such as 'oil temp' in quotes") from error
    # Without recursion, so that no nesting is too deep.
    steps: list[Step] = []
    while pending:
        node = pending.pop()
        own, operands = _steps_of(node, names)
        steps += own
        pending += operands
    return Expression(tuple(reversed(steps)))


def _steps_of(node: Tree, names: Sequence[str]) -> tuple[list[Step], list[Any]]:
    if node.data == "comparison":
        left, order, *rest = node.children
        if rest[1:]:
            return [np.logical_and], [Tree("comparison", node.children[:3]), Tree("comparison", rest)]
        return [ORDERS[str(order)]], [left, *rest]
    if node.data not in ("number", "name", "call"):
        return [getattr(np, node.data)], node.children
    word, operands = str(node.children[0]), node.children[1:]
    if node.data == "number":
        return [float(word)], []
    if node.data == "name":
        if word == "pi" and word not in names:
            return [math.pi], []
        return [position_of(unquoted(word), names)], []
    function = list(FUNCTIONS.values())[position_of(word, FUNCTIONS, "function")]
    if function in (np.minimum, np.maximum):
        return [function] * (len(operands) - 1), operands
    if len(operands) != function.nin:
        raise ValueError(f"{word} takes {('one value', 'two values')[function.nin - 1]}, not {len(operands)}")
    return [function], operands
