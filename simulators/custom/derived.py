"""Signals computed from each sample. They are always finite, since anchors and monitors cannot order a NaN."""

import numpy as np

from stlwatch.signals import LARGEST_VALUE, Floats
from stlwatch.simulators.custom.expressions import Expression, parse_expression
from stlwatch.simulators.custom.spec import SystemFile


class Derivation:
    def __init__(self, described: SystemFile) -> None:
        self._rules: list[tuple[Expression, float]] = []
        self.sources: dict[str, tuple[int, ...]] = {}
        """By derived signal, the positions of the measured ones that it is computed from."""
        names = described.names
        for before, (name, entry) in enumerate(described.derived.items(), len(names) - len(described.derived)):
            try:
                expression = parse_expression(entry.value, names[:before])
            except ValueError as error:
                raise ValueError(f"derived.{name}: {error}") from error
            if entry.default is None and not expression.is_always_finite():
                raise ValueError(
                    f"derived.{name} is undefined or infinite for some samples, as after a division by zero; give "
                    f"its value there with {{ value = ..., default = 0 }}, or guard it, as in x / max(y, 0.01)"
                )
            if read := [names[column] for column in expression.columns if names[column] in described.outputs]:
                raise ValueError(
                    f'derived.{name} reads the output "{read[0]}", but derived signals are computed before the model '
                    "runs; write that arithmetic in the requirement or the when that needs it"
                )
            sources = {own for column in expression.columns for own in self.sources.get(names[column], [column])}
            self.sources[name] = tuple(sorted(sources))
            self._rules.append((expression, entry.default or 0.0))

    def __call__(self, raw: Floats) -> Floats:
        columns, derived = list(raw.T), np.empty((len(self._rules), len(raw)))
        for row, (expression, default) in zip(derived, self._rules, strict=True):
            row[:] = expression(columns)
            row[~np.isfinite(row)] = default
            columns.append(row.clip(-LARGEST_VALUE, LARGEST_VALUE, out=row))
        return derived.T
