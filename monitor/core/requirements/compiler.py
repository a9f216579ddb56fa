"""From a requirement's syntax to its logic: names become inputs, bounds become samples, and types are checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from lark import Token, Tree

from stlwatch.monitor.core.requirements.parser import Syntax
from stlwatch.monitor.core.requirements.tree import (
    Calculation,
    Condition,
    Constant,
    Join,
    Memory,
    Node,
    Not,
    Reading,
    Shift,
    Since,
    Window,
    walk,
)
from stlwatch.names import unquoted
from stlwatch.signals import Floats
from stlwatch.system import System

MAX_REACH = 100_000
"""Samples back and ahead, in all."""
MAX_INNER_EDGES = 3
DECISION, TIME = -1, -2
"""Among a requirement's inputs, in place of a signal's column."""
SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}
SPELLINGS = {"\u2212": "-", "\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "=": "=="}
ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
UNARY = {"abs": np.abs, "sqrt": np.sqrt}
FOLDS = {"min": np.minimum, "max": np.maximum}
EDGES = ("rise", "fall")
FUNCTIONS = "abs(x), sqrt(x), min(x, y, ...), max(x, y, ...), rise(condition) and fall(condition)"
MARGINS: dict[str, Callable[[Floats, Floats], Floats]] = {
    ">": np.subtract,
    ">=": np.subtract,
    "<": lambda left, right: right - left,
    "<=": lambda left, right: right - left,
    "==": lambda left, right: -np.abs(left - right),
    "!=": lambda left, right: np.abs(left - right),
}


@dataclass(frozen=True, slots=True)
class Requirement:
    formula: str
    root: Node
    inputs: tuple[int, ...]
    """The columns of the signals that it reads, or DECISION or TIME."""

    @property
    def memories(self) -> list[Node]:
        return [node for node in walk(self.root) if isinstance(node, Memory)]

    @classmethod
    def of(cls, formula: str, system: System) -> "Requirement":
        reader = _Reader(syntax := Syntax(formula), system)
        root = reader.condition(syntax.tree)
        if root.span - 1 > MAX_REACH:
            raise syntax.error(0, f"its bounds add up to {root.span - 1:,} samples, and the limit is {MAX_REACH:,}")
        return cls(formula, root, tuple(reader.inputs))


def names_in(syntax: Syntax) -> tuple[list[str], list[str] | None]:
    """The signals that a formula reads; and the decisions that it names, or None if it reads no decision."""
    signals: list[str] = []
    labels: list[Any] | None = None
    for tree in syntax.tree.iter_subtrees_topdown():
        parts: list[Any] = tree.children
        if tree.data == "compare" and any(map(_is_decision, parts[::2])):
            labels = [*(labels or ()), *(side for side in parts[::2] if not _is_decision(side))]
        elif tree.data == "name" and not _is_decision(tree) and not any(tree is label for label in labels or ()):
            signals.append(_label(tree))
    signals = [name for name in dict.fromkeys(signals) if name.casefold() not in ("time", "stream")]
    return signals, labels and [name for name in map(_label, labels) if name]


def _is_decision(tree: Any) -> bool:
    return _is_decision(tree.children[1]) if tree.data == "step" else _label(tree).casefold() == "decision"


def _label(tree: Any) -> str:
    """A decision's name, which may look like a number."""
    if tree.data == "signed":
        return tree.children[0] + _label(tree.children[1])
    return unquoted(str(tree.children[0])) if tree.data in ("name", "number", "truth") else ""


def _fold(functions: Sequence[Callable[[Floats, Floats], Floats]], first: Floats, *rest: Floats) -> Floats:
    return reduce(lambda total, step: step[0](total, step[1]), zip(functions, rest, strict=True), first)


class _Reader:
    def __init__(self, syntax: Syntax, system: System) -> None:
        self._error, self._system = syntax.error, system
        self.inputs: list[int] = []

    def condition(self, tree: Tree) -> Node:
        parts: list[Any] = tree.children
        match tree.data:
            case "implies":
                return Join((Not((self.condition(parts[0]),)), self.condition(parts[1])), every=False)
            case "any" | "all":
                return Join(tuple(map(self.condition, parts)), every=tree.data == "all")
            case "negate":
                return Not((self.condition(parts[0]),))
            case "truth":
                return Constant((), math.inf if parts[0].type == "TRUE" else -math.inf)
            case "step":
                return self._step(parts[0], self.condition(parts[1]))
            case "temporal":
                return self._temporal(parts[0], parts[1], self.condition(parts[2]))
            case "pair":
                return self._pair(parts[1], parts[2], (self.condition(parts[0]), self.condition(parts[3])))
            case "compare" if len(parts) == 3:
                return self._compare(*parts)
            case "compare":
                if len(parts) > 5:
                    raise self._error(parts[5], 'a chain has at most two comparisons; join more with "and"')
                return Join((self._compare(*parts[:3]), self._compare(*parts[2:])), every=True)
            case "name":
                return Condition((self._number(tree),), strict=True)
            case "call" if self._function(tree) in EDGES:
                now, before = self.condition(parts[1]), Shift((self.condition(parts[1]),), back=1, ahead=0)
                return Join((now, Not((before,))) if parts[0].lower() == "rise" else (Not((now,)), before), every=True)
        raise self._error(tree, "this is a number, and a condition must come here; compare it, as in x + y > 0")

    def _number(self, tree: Tree) -> Node:
        parts: list[Any] = tree.children
        match tree.data:
            case "number":
                if not math.isfinite(float(parts[0])):
                    raise self._error(tree, "the number is too large")
                return Constant((), float(parts[0]))
            case "name":
                if _is_decision(tree):
                    raise self._error(tree, 'compare the decision by name, as in decision == "trip"')
                names = [*(signal.name for signal in self._system.all_signals), "time"]
                column = self._index(tree, names, "signal")
                return self._reading(TIME if column == len(names) - 1 else column)
            case "signed":
                operand = self._number(parts[1])
                return operand if parts[0] == "+" else Calculation((operand,), np.negative)
            case "step":
                return self._step(parts[0], self._number(parts[1]))
            case "sum" | "product":
                functions = [ARITHMETIC[SPELLINGS.get(sign, sign)] for sign in parts[1::2]]
                return Calculation(tuple(map(self._number, parts[::2])), partial(_fold, functions))
            case "call" if self._function(tree) not in EDGES:
                name, operands = parts[0].lower(), tuple(map(self._number, parts[1:]))
                if name in UNARY:
                    return Calculation(operands, UNARY[name])
                return Calculation(operands, partial(_fold, [FOLDS[name]] * (len(operands) - 1)))
        raise self._error(tree, "this is a condition, and a number must come here")

    def _function(self, call: Any) -> str:
        name, count = call.children[0].lower(), len(call.children) - 1
        if name not in (*UNARY, *FOLDS, *EDGES):
            raise self._error(call, f'there is no function "{call.children[0]}"; the functions are {FUNCTIONS}')
        if (count > 1) != (name in FOLDS):
            raise self._error(call, f"the functions are {FUNCTIONS}")
        # An edge reads its condition twice, so each one within another doubles the work.
        inner = [tree for tree in call.find_data("call") if tree is not call and tree.children[0].lower() in EDGES]
        if name in EDGES and len(inner) > MAX_INNER_EDGES:
            raise self._error(call, f"{name} has over {MAX_INNER_EDGES} more of rise and fall in it; split the formula")
        return name

    def _compare(self, left: Tree, token: Token, right: Tree) -> Node:
        relation = SPELLINGS.get(token, str(token))
        if not (_is_decision(left) or _is_decision(right)):
            margin = Calculation((self._number(left), self._number(right)), MARGINS[relation])
            return Condition((margin,), strict=relation in ("<", ">", "!="))
        if relation not in ("==", "!="):
            raise self._error(token, "decisions have no order; compare them with == or !=")
        # Infinite, so that the robustness beside a decision is that of the signals.
        same = Calculation((self._decision(left), self._decision(right)), _sameness)
        return same if relation == "==" else Not((same,))

    def _decision(self, tree: Tree) -> Node:
        if not _is_decision(tree):
            return Constant((), self._index(tree, self._system.decisions, "decision"))
        parts: list[Any] = tree.children
        return self._step(parts[0], self._decision(parts[1])) if tree.data == "step" else self._reading(DECISION)

    def _temporal(self, operator: Token, bounds: Tree | None, operand: Node) -> Node:
        every, future = operator.type in ("HISTORICALLY", "ALWAYS"), operator.type in ("EVENTUALLY", "ALWAYS")
        if bounds is not None:
            return Window.of(operand, every, *self._bounds(bounds), future)
        if future:
            raise self._endless(operator)
        return Not((Memory((Not((operand,)),)),)) if every else Memory((operand,))

    def _pair(self, operator: Token, bounds: Tree | None, operands: tuple[Node, Node]) -> Node:
        future = operator.type == "UNTIL"
        if bounds is not None:
            first, last = self._bounds(bounds)
            return Since(operands, first, last, back=0 if future else last, ahead=last if future else 0)
        if future:
            raise self._endless(operator)
        return Memory(operands)

    def _endless(self, operator: Token) -> Exception:
        advice = f'"{operator}" would wait for ever; give it bounds, as in {operator}[0,10] or {operator}[0,2s]'
        outer = ". A requirement is checked at every sample, so it needs no always around it"
        return self._error(operator, advice + (outer if operator.type == "ALWAYS" else ""))

    def _step(self, operator: Token, operand: Node) -> Node:
        return Shift((operand,), back=int(operator.type == "PREV"), ahead=int(operator.type == "NEXT"))

    def _bounds(self, tree: Any) -> tuple[int, int]:
        """The first and last sample within them."""
        (low, low_unit), (high, high_unit) = (bound.children for bound in tree.children)
        if (low_unit is None) != (high_unit is None) and float(high if low_unit else low):
            raise self._error(tree, "give both bounds a unit of time, or neither for samples")
        first, last = self._samples(low, low_unit), self._samples(high, high_unit)
        if first > last:
            raise self._error(tree, "put the smaller bound first")
        if math.ceil(first) > last:
            raise self._error(tree, f"no sample lies within these bounds at a period of {self._system.period:g} s")
        return math.ceil(first), math.floor(last)

    def _samples(self, number: Token, unit: Token | None) -> float:
        if unit is not None and unit.lower() not in SECONDS:
            raise self._error(unit, f"the units of time are {', '.join(SECONDS)}")
        samples = float(number) * (SECONDS[unit.lower()] / self._system.period if unit else 1)
        if samples > MAX_REACH + 0.5:
            raise self._error(number, f"the bound is {samples:,.7g} samples, and the limit is {MAX_REACH:,}")
        if unit is None and not samples.is_integer():
            raise self._error(number, f"a bare bound counts samples; for seconds, write {number}s")
        # A period such as 1/60 s is written to a few digits, which must not cost a bound its last sample.
        if abs(samples - round(samples)) <= min(0.05, 1e-4 * round(samples)):
            return round(samples)
        if samples < 1:
            raise self._error(
                number,
                f"{number}{unit} is shorter than the period, {self._system.period:g} s. "
                'If the times are not in seconds, give --column "time=NAME [UNIT]" with ms, us or ns',
            )
        return samples

    def _reading(self, column: int) -> Node:
        if column not in self.inputs:
            self.inputs.append(column)
        return Reading((), self.inputs.index(column))

    def _index(self, tree: Tree, names: Sequence[str], noun: str) -> int:
        """Letter case is free where that leaves no doubt."""
        name = _label(tree)
        alike = [at for at, each in enumerate(names) if each.casefold() == name.casefold()]
        if name not in names and len(alike) != 1:
            raise self._error(tree, f"no such {noun}; the {noun}s are {', '.join(names)}")
        return names.index(name) if name in names else alike[0]


def _sameness(left: Floats, right: Floats) -> Floats:
    return np.where(left == right, np.inf, -np.inf)
