"""Attributions and rankings as text and plain data."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stlwatch.cli.common.printing import counted

if TYPE_CHECKING:
    from stlwatch.explainer.attribution.attributor import Attribution, Condition
    from stlwatch.explainer.attribution.layout import Layout
    from stlwatch.explainer.attribution.ranking import Ranking
    from stlwatch.monitor.query.attribution import FiringAttribution

SHOWN_CELLS = 10
WIDE_GAP = 0.05
ROUNDING = 1e-6


def attribution_fields(found: "Attribution") -> dict[str, Any]:
    windows, gaps = [], found.gaps
    for at, target in enumerate(found.targets.tolist()):
        fields = {"target": target, "probability": float(found.probabilities[at, target])}
        if gaps is not None:
            fields |= {"change": float(found.changes[at]), "gap": float(gaps[at])}
        if found.fits:
            fields |= {name: getattr(found.fits[at], name) for name in ("r_squared", "intercept", "fitted")}
            fields |= {"conditions": [asdict(each) for each in found.conditions(at)]}
        windows.append(fields)
    return {
        "method": found.method,
        "reference_probabilities": found.reference_probabilities.tolist(),
        "windows": windows,
    }


def attribution_lines(found: "Attribution", reference: str, out: Path | None) -> list[str]:
    from stlwatch.explainer.attribution.cells import TITLES
    from stlwatch.explainer.attribution.lime import POOR_FIT

    layout, gaps, target = found.setting.layout, found.gaps, found.targets[0]
    size = f"{counted(layout.samples, 'sample')} of {counted(len(layout.signals), 'signal')}"
    lines = [f"{TITLES[found.method]} on {counted(len(found.cells), 'window')}, with {size}."]
    if gaps is not None:
        share = abs(gaps).max() / (abs(found.changes).max() or 1)
        advice = " Raise --steps." if share > WIDE_GAP and found.method == "ig" else ""
        lines += [
            _reference_line(found, reference),
            f"The values sum to the change in score, to within {share:.2%}.{advice}",
        ]
    if found.fits:
        fit = sum(each.r_squared for each in found.fits) / len(found.fits)
        warning = " That is a poor fit: trust only weights well above their errors." if fit < POOR_FIT else ""
        lines.append(f"R² is {fit:.3f}{' on average' if len(found.fits) > 1 else ''}.{warning}")
        if not found.setting.has_data:
            lines.append(f"There are too few windows to draw from, so cells were set to {reference}; give --data.")
    lines.append(f"Window 0, output {target} ({found.probabilities[0, target]:.3g}):")
    lines += _condition_lines(found.conditions()) if found.fits else _cell_lines(found.cells[0], layout)
    return [*lines, f"Wrote {out}."] if out else lines


def decision_lines(found: "FiringAttribution") -> list[str]:
    import numpy as np

    from stlwatch.explainer.attribution.layout import Layout

    values = np.array(found.values)
    layout = Layout(values.shape, tuple(found.signals), time_first=True)
    return [found.note, *(_condition_lines(found.conditions) or _cell_lines(values, layout))]


def ranking_lines(ranking: "Ranking", reference: str) -> list[str]:
    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:#.2g}"

    def milliseconds(seconds: float | None) -> str:
        return "-" if seconds is None else f"{1e3 * seconds:.1f}"

    rows = ranking.rows()
    table = [["method", "deletion", "insertion", "difference", "over random", "infidelity", "sensitivity", "ms each"]]
    for row in rows:
        lead = f"{row['lead']:+.2f}" + ("" if row["lead_error"] is None else f" ± {row['lead_error']:.2f}")
        areas = [f"{row[name]:.2f}" for name in ("deletion", "insertion", "difference")]
        others = [figure(row["infidelity"]), figure(row["sensitivity"]), milliseconds(row["seconds"])]
        table.append([row["method"], *areas, "-" if row["method"] == "random" else lead, *others])
    winners = ", ".join(row["method"] for row in rows if row["beats_random"]) or "none"
    windows = counted(len(ranking["random"].differences), "window")
    return [
        *_aligned(table),
        f"Clearly better than a random order, on {windows}: {winners}.",
        *[_reference_line(found, reference) for found in ranking.attributions.values()][:1],
        *ranking.notes,
    ]


def _reference_line(found: "Attribution", reference: str) -> str:
    outputs = found.reference_probabilities
    return f"The reference, {reference}, itself gives output {outputs.argmax()} ({outputs.max():.3g})."


def _condition_lines(conditions: Sequence["Condition"]) -> list[str]:
    return _aligned(
        [[f"  {each.text}", f"{each.weight:+#.2g} ± {each.error:#.2g}"] for each in conditions[:SHOWN_CELLS]]
    )


def _cell_lines(values: Any, layout: "Layout") -> list[str]:
    flat = values.ravel()
    largest = (-abs(flat)).argsort(kind="stable")[:SHOWN_CELLS].tolist()
    shown = [cell for cell in largest if abs(flat[cell]) > ROUNDING * abs(flat[largest[0]])]
    return _aligned([[f"  {layout.name(cell)}", f"{flat[cell]:+#.3g}"] for cell in shown]) or ["  all zero"]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
