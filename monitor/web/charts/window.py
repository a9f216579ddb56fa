"""A decision's window: a panel for each signal, with the anchor's terms on it and an attribution behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stlwatch.explainer.anchors.wording import describe_term
from stlwatch.explainer.formulas.formula import Term
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.monitor.web.charts.scale import Scale, Ticks, line
from stlwatch.signals import Floats, Signal
from stlwatch.system import System

COLOURS = 4


@dataclass(frozen=True, slots=True)
class Band:
    """Where a term wants the signal to be."""

    term: Term
    words: str
    colour: int
    x: float
    width: float
    threshold: float


@dataclass(frozen=True, slots=True)
class Cell:
    """One sample."""

    x: float
    y: float
    value: float
    ago: int
    weight: float | None
    heat: float
    """Its weight as a share of the largest in the window."""


@dataclass(frozen=True, slots=True)
class Panel:
    signal: Signal
    is_derived: bool
    x_ticks: Ticks
    y_ticks: Ticks
    path: str
    cells: list[Cell]
    bands: list[Band]
    weight: float | None
    is_leading: bool
    """The cause or the anchor names its signal."""
    tipping: tuple[float, float] | None
    """The value at which the decision tipped, and its height."""
    flips: list[tuple[Mapping[str, Any], float]]
    """The nearest value on each side that would have given another decision, and its height."""


def window_panels(
    system: System, raw: Floats, explanation: Mapping[str, Any] | None, weights: Sequence[Sequence[float]] | None
) -> list[Panel]:
    window, length = system.with_derived(raw), len(raw)
    formula = explanation and explanation["formula"]
    terms = parse_formula(formula).terms if formula else ()
    changes = ((explanation or {}).get("cause") or {}).get("signals", [])
    tipping = {each["signal"]: each["threshold"] for each in changes}
    # An attribution spans the whole window, though the stream may have fewer samples.
    weights = weights and weights[-length:]
    strongest = (float(np.abs(weights).max()) if weights else 0.0) or 1.0
    x = Scale(0.5 - length, 0.5)
    x_ticks = [(x(-ago), f"-{ago}" if ago else "now") for ago in range(0, length, -(-length // 6))]
    panels = []
    for column, signal in enumerate(system.all_signals):
        values, is_derived = window[:, column].tolist(), column >= len(system.signals)
        own = [(at, term) for at, term in enumerate(terms) if term.signal == signal.name]
        tips_at = tipping.get(signal.name)
        flips = _nearest(
            [flip for flip in (explanation or {}).get("flips", ()) if flip["signal"] == signal.name], values[-1]
        )
        marks = [*(term.threshold for _, term in own), *(flip["value"] for flip in flips)]
        y = Scale.around([*values, *marks, values[-1] if tips_at is None else tips_at])
        # Less than this is rounding error.
        shares = (
            [row[column] * (abs(row[column]) > 1e-9 * strongest) + 0.0 for row in weights]
            if weights and not is_derived
            else None
        )
        cells = [
            Cell(x(-ago), y(value), value, ago, *((shares[at], shares[at] / strongest) if shares else (None, 0.0)))
            for at, (ago, value) in enumerate(zip(range(length - 1, -1, -1), values, strict=True))
        ]
        bands = [
            Band(
                term=term,
                words=describe_term(term, system.all_signals),
                colour=at % COLOURS,
                x=x(-term.lookback.oldest - 0.42),
                width=round(100 * (term.lookback.oldest - term.lookback.newest + 0.84) / length, 2),
                threshold=y(term.threshold),
            )
            for at, term in own
        ]
        path = line((cell.x, cell.y) for cell in cells)
        weight, is_leading = sum(shares) if shares else None, bool(bands) or signal.name in tipping
        tip = None if tips_at is None else (tips_at, y(tips_at))
        # Where it tipped is also where it would have stayed as it was, and one line does for both.
        drawn = [(flip, y(flip["value"])) for flip in flips if not tip or abs(y(flip["value"]) - tip[1]) > 3]
        panels.append(
            Panel(signal, is_derived, x_ticks, y.ticks(4), path, cells, bands, weight, is_leading, tip, drawn)
        )
    return panels


def _nearest(flips: Sequence[Mapping[str, Any]], now: float) -> list[Mapping[str, Any]]:
    ordered = sorted(flips, key=lambda flip: abs(flip["value"] - now))
    return list({flip["value"] > now: flip for flip in reversed(ordered)}.values())
