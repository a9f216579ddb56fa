"""Pictures of a sweep: a map of all its cells, and some cells' regions over the network's policy."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from stlwatch.simulators.vertcas.advisories import ADVISORIES, LEAST_TAU, advisory_index
from stlwatch.simulators.vertcas.networks import Networks
from stlwatch.simulators.vertcas.regions import checked_region
from stlwatch.simulators.vertcas.sweep import PROVED, UNKNOWN, UNSAFE, Sweep, Witness

LETTER_WORDS = {PROVED: "proved", UNSAFE: "counter-example", UNKNOWN: "unknown"}
LETTER_COLOURS = {PROVED: "#DCE9F2", UNSAFE: "#D55E00", UNKNOWN: "#000000"}
# Descents are blue and climbs green, darker as they get stronger.
ADVISORY_COLOURS = ("#FFFFFF", "#DEEBF7", "#E5F5E0", "#BDD7EE", "#C1E5BA", "#9CB9E3", "#93D0A8", "#8C93CF", "#5FAF91")
FAULT_COLOUR = "#D55E00"
MOST_PANELS = 6
PIXELS = 400


def draw_map(sweep: Sweep, path: Path) -> None:
    """A panel for each previous advisory, with a row for each advisory and a column for each cell."""
    heights = [len(row) for row in sweep.cells.values()]
    figure = Figure(figsize=(10, 1.3 + 0.17 * sum(heights) + 0.3 * len(heights)), layout="constrained")
    panels = figure.subplots(len(heights), 1, sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    edges = [sweep.rates[0][0], *(high for _, high in sweep.rates)]
    if edges[0] == edges[-1]:
        edges = [edges[0] - 0.5, edges[0] + 0.5]
    colours = ListedColormap(list(LETTER_COLOURS.values()))
    for panel, (previous, row) in zip(panels, sweep.cells.items(), strict=True):
        codes = [[list(LETTER_COLOURS).index(letter) for letter in letters] for letters in row.values()]
        panel.pcolormesh(edges, np.arange(len(row) + 1) - 0.5, codes, cmap=colours, vmin=0, vmax=2)
        panel.hlines(np.arange(1, len(row)) - 0.5, edges[0], edges[-1], color="white", linewidth=1)
        panel.set_yticks(range(len(row)), list(row), fontsize=8)
        panel.set_title(f"after {previous}", loc="left", fontsize=9, pad=2)
        panel.invert_yaxis()
        panel.tick_params(axis="y", length=0)
        panel.spines[:].set_visible(False)
    panels[-1].set_xlabel("ownship's rate, v_own (ft/s)")
    keys = [
        Patch(color=LETTER_COLOURS[each], label=f"{word}: {sweep.count(each):,}") for each, word in LETTER_WORDS.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"Where VertCAS issues an unsafeable advisory ({sweep.timing})", fontsize=11)
    figure.savefig(path, dpi=110)


def draw_regions(sweep: Sweep, path: Path) -> None:
    """Up to six cells, spread over those with a counter-example if there are any."""
    witnesses = {(each.previous, each.advisory, each.cell): each for each in sweep.witnesses}
    cells = [key for key, witness in witnesses.items() if witness.violation_at_own_rate] or list(witnesses)
    cells = cells or [
        (previous, advisory, cell)
        for previous, row in sweep.cells.items()
        for advisory in row
        for cell in range(len(sweep.rates))
    ]
    shown = [cells[at] for at in np.unique(np.linspace(0, len(cells) - 1, MOST_PANELS).round().astype(int))]
    columns = min(3, len(shown))
    rows, networks = -(-len(shown) // columns), Networks()
    figure = Figure(figsize=(max(9, 4.8 * columns), 1.8 + 3.8 * rows), layout="constrained")
    for at, key in enumerate(shown):
        _draw_cell(figure.add_subplot(rows, columns, at + 1), sweep, networks, *key, witnesses.get(key))
    keys = [
        *(
            Patch(facecolor=fill, edgecolor="0.6", label=name)
            for name, fill in zip(ADVISORIES, ADVISORY_COLOURS, strict=True)
        ),
        Line2D([], [], color="black", label="the advisory is unsafeable within"),
        Patch(facecolor="none", edgecolor="0.35", hatch="///", label="no advisory is safeable"),
        Patch(color=FAULT_COLOUR, label="issued in the checked region"),
        Line2D(
            [], [], color="black", marker="o", markersize=10, fillstyle="none", linestyle="", label="counter-example"
        ),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    figure.suptitle(f"Safeable regions over the advisory that the network issues ({sweep.timing})", fontsize=11)
    figure.savefig(path, dpi=110)


def _draw_cell(
    panel: Axes, sweep: Sweep, networks: Networks, previous: str, advisory: str, cell: int, witness: Witness | None
) -> None:
    rates = sweep.rates[cell]
    region, rate = checked_region(previous, advisory, rates, sweep.timing), witness.v_own if witness else sum(rates) / 2
    own = region.own
    extent = (0.0, max(own.end, LEAST_TAU) + 1, float(own.lower(0.0)) - 60, float(own.upper(0.0)) + 60)
    tau, h = np.meshgrid(np.linspace(*extent[:2], PIXELS), np.linspace(*extent[2:], PIXELS))
    states = np.column_stack([h.ravel(), np.full(h.size, rate), np.zeros(h.size), tau.ravel()])
    issued = networks.advise(states[:, None], np.full(h.size, advisory_index(previous))).reshape(h.shape)
    issued[(issued == advisory_index(advisory)) & region.contains(tau, h)] = len(ADVISORIES)
    colours = ListedColormap([*ADVISORY_COLOURS, FAULT_COLOUR])
    panel.imshow(
        issued,
        colours,
        vmin=0,
        vmax=len(ADVISORIES),
        extent=extent,
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )

    taus = np.linspace(0, own.end, PIXELS)
    panel.fill_between(taus, own.lower(taus), own.upper(taus), facecolor="none", edgecolor="black", linewidth=1.4)
    taus = np.linspace(0, region.core_end, PIXELS)
    core = region.core_lower(taus), region.core_upper(taus)
    panel.fill_between(taus, *core, facecolor="none", edgecolor="0.35", hatch="///", linewidth=0.6)
    if witness:
        panel.plot(witness.tau, witness.h, "o", color="black", markersize=10, fillstyle="none", clip_on=False)
    verdict = LETTER_WORDS[sweep.cells[previous][advisory][cell]]
    panel.set_title(
        f"{advisory} after {previous}: {verdict}\nv_own {rates[0]:g} to {rates[1]:g} ft/s, drawn at {rate:.4g}",
        fontsize=10,
    )
    panel.set(xlabel="tau (s)", ylabel="h (ft)", xlim=extent[:2], ylim=extent[2:])
