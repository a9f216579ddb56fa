"""What would have changed a decision: for each signal, the nearest value each way that gives another."""

from dataclasses import dataclass

import numpy as np

from stlwatch.explainer.causes.question import Question
from stlwatch.signals import Floats

DIGITS_OF_DISTANCE, DIGITS_OF_RANGE = 3, 5


@dataclass(frozen=True, slots=True)
class Flip:
    """With this value of the signal in the newest sample, and all else unchanged, the model takes this decision."""

    signal: str
    value: float
    decision: str


def find_flips(question: Question, low: Floats, high: Floats) -> list[Flip]:
    """Looks between `low` and `high`, per raw signal. The nearest comes first, as a share of that range."""
    system, newest = question.system, question.window[-1]
    read = np.intersect1d(system.relevant_columns, np.arange(len(newest)))
    columns, ends = np.tile(read, 2), np.append(low[read], high[read])
    has_room = ends != newest[columns]
    columns, exact = columns[has_room], question.nearest_change(columns[has_room], ends[has_room])[1]
    columns, exact = columns[~np.isnan(exact)], exact[~np.isnan(exact)]
    offsets, spans = exact - newest[columns], (high - low)[columns]
    rounded = np.array([_rounded_away(*each) for each in zip(exact.tolist(), offsets, spans, strict=True)])
    # Another boundary may lie just past the first, so the model has the last word on the rounded value.
    at_exact, at_rounded = question.decide_with(columns, np.column_stack([exact, rounded])).T
    values = np.where(at_rounded != question.decision, rounded, exact)
    decided = np.where(at_rounded != question.decision, at_rounded, at_exact)
    return [
        Flip(system.signals[columns[at]].name, float(values[at]) + 0.0, system.decisions[decided[at]])
        for at in np.argsort(np.abs(offsets) / spans, kind="stable")
        if decided[at] != question.decision and decided[at] < len(system.decisions)
    ]


def _rounded_away(value: float, offset: float, span: float) -> float:
    """It stands clear of the boundary, so that a model in single precision agrees however it is called."""
    sizes = np.floor(np.log10([max(abs(offset), 1e-5 * span), span]))
    digits = int(max(DIGITS_OF_DISTANCE - sizes[0], DIGITS_OF_RANGE - sizes[1])) - 1
    side = np.sign(offset)
    return round(float(side * np.ceil(side * value * 10.0**digits + 0.25) / 10.0**digits), digits)
