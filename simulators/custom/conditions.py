"""Decisions that are conditions on a model's outputs."""

import numpy as np

from stlwatch.signals import Floats, Ints
from stlwatch.simulators.custom.derived import Derivation
from stlwatch.simulators.custom.expressions import Expression, parse_expression
from stlwatch.simulators.custom.spec import SystemFile


class Conditions:
    """The first decision whose `when` holds is taken; if none does, the one that has no `when`."""

    def __init__(self, described: SystemFile, derive: Derivation | None) -> None:
        self._rules: list[tuple[int, Expression]] = []
        for position, entry in enumerate(described.decisions):
            if entry.when is None:
                self._otherwise = position
                continue
            try:
                self._rules.append((position, parse_expression(entry.when, described.names, is_condition=True)))
            except ValueError as error:
                raise ValueError(f"decisions.{entry.name}.when: {error}") from error
        self.reads = sorted({column for _, rule in self._rules for column in rule.columns})
        self._measured, raw = len(described.signals), len(described.signals) + len(described.outputs)
        self._derive = derive if any(column >= raw for column in self.reads) else None

    def __call__(self, samples: Floats, outputs: Floats) -> Ints:
        columns = [*samples.T[: self._measured], *outputs.T, *(self._derive(samples).T if self._derive else ())]
        decisions = np.full(len(samples), self._otherwise)
        for position, rule in reversed(self._rules):
            decisions[np.broadcast_to(rule(columns), len(samples))] = position
        return decisions
