"""Pictures of an explanation: its terms drawn on the window, and the search's DAG as it grew."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.anchors.search import Node, Search
from stlwatch.explainer.causes.cause import SignalChange
from stlwatch.explainer.formulas.formula import Term
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.signals import Floats, Signal

STILL_FORMATS = (".png", ".svg", ".pdf")
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MOST_NODES = 60
MOST_FRAMES = 60
# A signal's name may hold a $, which must not start a formula.
PLAIN_TEXT: Any = {"text.parse_math": False}


def check_format(path: Path, animated: bool = False) -> None:
    formats = (*STILL_FORMATS, ".gif") if animated else STILL_FORMATS
    if path.suffix.lower() not in formats:
        raise InputError(f"{path}: a picture's name must end in one of {', '.join(formats)}")


def draw_window(explanation: Explanation, window: Floats, signals: Sequence[Signal], path: Path) -> None:
    """A panel for each signal that the cause or the anchor names, or for all if they name none."""
    check_format(path)
    if not len(window):
        raise InputError("this decision was stored without its samples, so there is nothing to draw")
    terms = parse_formula(explanation.formula).terms if explanation.formula else ()
    named = {term.signal for term in terms} | {change.signal for change in _changes(explanation)}
    columns = [at for at, signal in enumerate(signals) if not named or signal.name in named]
    title = [part for line in explanation.summary.split("\n") for part in textwrap.wrap(line, 125)]
    with matplotlib.rc_context(PLAIN_TEXT):
        figure = Figure(figsize=(10, 0.9 + 0.2 * len(title) + 2.1 * len(columns)), layout="constrained")
        figure.suptitle("\n".join(title), fontsize=10, x=0.01, ha="left")
        panels = figure.subplots(len(columns), 1, sharex=True, squeeze=False)[:, 0]
        for panel, column in zip(panels, columns, strict=True):
            own = [(term, at) for at, term in enumerate(terms) if term.signal == signals[column].name]
            _draw_signal(panel, window[:, column], signals[column], own, explanation)
        panels[-1].set_xlabel("samples ago")
        panels[-1].set_xlim(len(window) - 0.5, -0.5)
        panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        figure.savefig(path, dpi=110)


def _changes(explanation: Explanation) -> list[SignalChange]:
    return explanation.cause.signals if explanation.cause else []


def _draw_signal(
    panel: Axes, values: Floats, signal: Signal, terms: list[tuple[Term, int]], explanation: Explanation
) -> None:
    tipping = [
        each.threshold for each in _changes(explanation) if each.signal == signal.name and each.threshold is not None
    ]
    extent = [*values, *tipping, *(term.threshold for term, _ in terms)]
    room = 0.2 * (np.ptp(extent) or abs(extent[0]) or 1.0)
    low, high = min(extent) - room, max(extent) + room
    for term, index in terms:
        span, colour = [term.lookback.newest - 0.4, term.lookback.oldest + 0.4], COLOURS[index % len(COLOURS)]
        panel.fill_between(span, term.threshold, high if term.above else low, color=colour, alpha=0.13, linewidth=0)
        style = "--" if term.once and term.lookback.newest < term.lookback.oldest else "-"
        panel.plot(span, [term.threshold] * 2, style, color=colour, linewidth=2, label=term.short())
    for threshold in tipping:
        panel.plot(
            [0, 1], [threshold] * 2, ":", color="black", label=f"the decision tips at {signal.quantity(threshold, 5)}"
        )
    panel.plot(np.arange(len(values))[::-1], values, "o-", color="black", markersize=4)
    panel.set(
        ylim=(low, high),
        ylabel=f"{signal.name} ({signal.unit})" if signal.unit not in ("", signal.name) else signal.name,
    )
    panel.spines[["top", "right"]].set_visible(False)
    if terms or tipping:
        panel.legend(loc="center left", bbox_to_anchor=(1.01, 0.5), frameon=False, fontsize=9)


def draw_search(search: Search, path: Path) -> None:
    """A .gif has a frame per roll-out; any other format shows the end."""
    check_format(path, animated=True)
    places = lay_out(search)
    depth, rows = (1 + max(place[axis] for place in places.values()) for axis in (0, 1))
    with matplotlib.rc_context(PLAIN_TEXT):
        figure = Figure(figsize=(max(10, 3.3 * depth), 1.3 + (0.3 + 0.14 * depth) * max(3, rows)))
        panel = figure.add_axes((0.01, 0.01, 0.98, 1 - 1.0 / figure.get_figheight()))
        if path.suffix.lower() != ".gif":
            _draw_dag(panel, search, places, len(search.steps), still=True)
            figure.savefig(path, dpi=110)
            return
        writer = PillowWriter(fps=1)
        with writer.saving(figure, path, dpi=80):
            for done in np.unique(np.linspace(1, len(search.steps), MOST_FRAMES).round().astype(int)).tolist():
                _draw_dag(panel, search, places, done, still=False)
                writer.grab_frame()


def lay_out(search: Search) -> dict[Node, tuple[int, float]]:
    """Depth across; down, a row for each branch's end, with a parent level with the middle of its children."""
    shown = set(list(dict.fromkeys(node for step in search.steps for node in step.path))[:MOST_NODES])
    places: dict[Node, tuple[int, float]] = {}
    rows = iter(range(MOST_NODES))

    def place(node: Node) -> float:
        below = [place(child) for child in node.children if child in shown and child not in places]
        places[node] = len(node.literals), float(np.mean(below)) if below else next(rows)
        return places[node][1]

    place(search.steps[0].path[0])
    return places


def _draw_dag(panel: Axes, search: Search, places: dict[Node, tuple[int, float]], done: int, still: bool) -> None:
    steps = search.steps[:done]
    marked = max(steps, key=lambda step: step.reward) if still else steps[-1]
    visits = Counter(node for step in steps for node in step.path if node in places)
    panel.clear()
    panel.set_axis_off()
    depth, rows = (max(place[axis] for place in places.values()) for axis in (0, 1))
    panel.set(xlim=(-0.35, depth + 0.55), ylim=(rows + 0.7, -0.7))
    for edge in {edge for step in steps for edge in zip(step.path, step.path[1:], strict=False)}:
        if all(node in places for node in edge):
            lit = all(node in marked.path for node in edge)
            across, down = zip(*(places[node] for node in edge), strict=True)
            panel.plot(across, down, color=COLOURS[1] if lit else "0.65", linewidth=2.2 if lit else 1, zorder=1)
    for node, count in visits.items():
        terms = "\n".join(term.rounded().short() for term in search.problem.pool.terms(node.literals)) or "true"
        lit = node in marked.path
        box = {
            "boxstyle": "round,pad=0.35",
            "facecolor": matplotlib.colormaps["Blues"](0.5 * node.precision),
            "edgecolor": COLOURS[1] if lit else "0.5",
            "linewidth": 2 if lit else 0.8,
        }
        label = f"{terms}\nvisits {count}, precision {node.precision:.3f}"
        panel.text(*places[node], label, ha="center", va="center", fontsize=8, bbox=box)
    heading = f"After {done} roll-outs, the best" if still else f"Roll-out {done} of {len(search.steps)}"
    panel.set_title(
        textwrap.fill(f"{heading} (orange) completes to {search.describe(marked)}", 125),
        loc="left",
        fontsize=10,
    )
