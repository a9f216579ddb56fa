"""Pictures of attributions: a heat map behind the signals, LIME's conditions, and faithfulness curves."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stlwatch.explainer.anchors.pictures import PLAIN_TEXT, check_format
from stlwatch.explainer.attribution.attributor import Attribution
from stlwatch.explainer.attribution.cells import TITLES, Cells
from stlwatch.explainer.attribution.faithfulness import SHARES
from stlwatch.explainer.attribution.lime import POOR_FIT
from stlwatch.explainer.attribution.ranking import Ranking

FOR, AGAINST, DELETION, INSERTION = "#b2182b", "#2166ac", "#D55E00", "#009E73"
MOST_PANELS, MOST_BARS = 12, 20


@contextmanager
def _figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    check_format(path)
    with matplotlib.rc_context(PLAIN_TEXT):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        figure.savefig(path, dpi=110)


def draw_heat(
    series: Cells, values: Cells, signals: Sequence[str], title: str, path: Path, signed: bool = True
) -> None:
    """Both arrays are (time, signal)."""
    with _figure(path, 10, 1.2 + 1.5 * min(len(signals), MOST_PANELS)) as figure:
        figure.suptitle(title, fontsize=10, wrap=True)
        _heat_panels(figure, series, values, signals, signed)


def draw_attribution(found: Attribution, path: Path, window: int = 0, classes: Sequence[str] | None = None) -> None:
    layout, target = found.setting.layout, int(found.targets[window])
    names = list(classes or (f"output {number}" for number in range(found.setting.outputs)))
    series, values = (layout.series(each[window])[0] for each in (found.windows, found.cells))
    title = f"{TITLES[found.method]} for {names[target]} ({found.probabilities[window, target]:.3g})"
    if found.method != "lime":
        where = (
            "" if found.method == "saliency" else f"; the reference gets {found.reference_probabilities[target]:.3g}"
        )
        draw_heat(series, values, layout.signals, title + where, path, found.is_signed)
        return
    fit, conditions = found.fits[window], found.conditions(window)[:MOST_BARS]
    heights = [1.4 + 0.25 * len(conditions), 0.7 + 1.4 * min(len(layout.signals), MOST_PANELS)]
    with _figure(path, 11, sum(heights)) as figure:
        figure.suptitle(f"{title}; R² {fit.r_squared:.2f}" + (", a poor fit" if fit.r_squared < POOR_FIT else ""))
        top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
        chances, bars = top.subplots(1, 2, width_ratios=[1, 3])
        shown = np.sort(np.argsort(-found.probabilities[window])[:MOST_BARS])
        drawn = chances.barh([names[at] for at in shown], found.probabilities[window, shown], 0.4, color="0.6")
        chances.bar_label(drawn, fmt="%.2f", padding=2)
        chances.set(xlabel="the model's output", xmargin=0.3)
        weights, errors = [each.weight for each in conditions], [each.error for each in conditions]
        bars.barh(range(len(weights)), weights, xerr=errors, color=[FOR if w > 0 else AGAINST for w in weights])
        bars.set_yticks(range(len(weights)), [f"{each.text}  (is {each.value:.3g})" for each in conditions])
        bars.set_xlabel(f"weight for {names[target]}, with its standard error")
        bars.axvline(0, color="black", linewidth=0.8)
        bars.invert_yaxis()
        _heat_panels(bottom, series, values, layout.signals)


def draw_curves(rankings: Mapping[str, Ranking], path: Path) -> None:
    """A row per model and a column per method. The curves are means over the windows."""
    methods = [
        method for method in (*TITLES, "anchor", "random") if any(method in _methods(r) for r in rankings.values())
    ]
    with _figure(path, 1 + 2.3 * len(methods), 1 + 2.4 * len(rankings)) as figure:
        grid = figure.subplots(len(rankings), len(methods), sharex=True, sharey="row", squeeze=False)
        for row, (name, ranking) in zip(grid, rankings.items(), strict=True):
            row[0].set_ylabel(name)
            for panel, method in zip(row, methods, strict=True):
                panel.xaxis.set_major_formatter(PercentFormatter(1))
                if method in _methods(ranking):
                    standing = ranking[method]
                    deletion, insertion = standing.deletion_curves.mean(axis=0), standing.insertion_curves.mean(axis=0)
                    lines = panel.plot(SHARES, deletion, DELETION) + panel.plot(SHARES, insertion, INSERTION, ls="--")
                    for where, colour in ((insertion >= deletion, INSERTION), (insertion < deletion, DELETION)):
                        panel.fill_between(SHARES, deletion, insertion, where, True, color=colour, alpha=0.12, lw=0)
                    few = f" (n = {len(standing.differences)})" if method == "anchor" else ""
                    panel.set_title(
                        f"{TITLES.get(method, method.title())}: {standing.difference:+.2f}{few}", fontsize=10
                    )
        figure.legend(lines, ["deletion", "insertion"], loc="outside upper right", ncols=2, frameon=False)
        figure.supxlabel("cells changed; each title gives the green area less the orange", fontsize=10)
        figure.supylabel("probability of the explained class", fontsize=10)


def draw_heat_grid(rankings: Mapping[str, Ranking], path: Path, window: int = 0) -> None:
    """A row per model and a column per method, for one window. Each has its own colour scale."""
    first = next(iter(rankings.values())).attributions
    signals = min(MOST_PANELS, len(next(iter(first.values())).setting.layout.signals))
    with _figure(path, 3.4 * len(first), len(rankings) * (1.3 + 0.9 * signals)) as figure:
        grid = figure.subfigures(len(rankings), len(first), squeeze=False)
        for row, (name, ranking) in zip(grid, rankings.items(), strict=True):
            for place, (method, found) in zip(row, ranking.attributions.items(), strict=False):
                layout = found.setting.layout
                place.suptitle(f"{name}: {TITLES[method]}", fontsize=10)
                series, values = (layout.series(each[window])[0] for each in (found.windows, found.cells))
                _heat_panels(place, series, values, layout.signals, found.is_signed)


def _methods(ranking: Ranking) -> list[str]:
    return [standing.method for standing in ranking.standings]


def _heat_panels(figure: FigureBase, series: Cells, values: Cells, signals: Sequence[str], signed: bool = True) -> None:
    """Of many signals, those with the most weight."""
    columns = np.sort(np.argsort(-np.abs(values).sum(axis=0), kind="stable")[:MOST_PANELS])
    panels, limit = figure.subplots(len(columns), 1, sharex=True, squeeze=False)[:, 0], np.abs(values).max() or 1
    for panel, column in zip(panels, columns, strict=True):
        image = _heat(panel, series[:, column], values[:, column], limit)
        panel.set_ylabel(signals[column])
    panels[-1].set_xlabel("samples ago")
    panels[-1].xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    bar = figure.colorbar(image, ax=panels, aspect=12 * len(columns), pad=0.02)
    bar.ax.set(ylabel="against  /  for" if signed else "size of the slope", ylim=(-limit if signed else 0, limit))


def _heat(panel: Axes, series: Cells, values: Cells, limit: float) -> AxesImage:
    panel.plot(
        np.arange(len(series))[::-1], series, color="black", marker="o" if len(series) <= 32 else "", markersize=3
    )
    extent = (len(series) - 0.5, -0.5, *panel.get_ylim())
    return panel.imshow(
        values[None],
        "RdBu_r",
        aspect="auto",
        interpolation="nearest",
        vmin=-limit,
        vmax=limit,
        extent=extent,
        alpha=0.8,
    )
