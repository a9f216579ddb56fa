"""stlwatch rules"""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import say, say_json
from stlwatch.errors import InputError

if TYPE_CHECKING:
    from stlwatch.api.rules import Rules
    from stlwatch.explainer.regions.plans import Row
    from stlwatch.explainer.regions.ranges import Range


def rules(
    table: Annotated[Path, Argument(help="A CSV file.")],
    maximise: Annotated[
        list[str] | None, Option("--maximise", "--maximize", metavar="COLUMN", help="A goal to raise.")
    ] = None,
    minimise: Annotated[
        list[str] | None, Option("--minimise", "--minimize", metavar="COLUMN", help="A goal to lower.")
    ] = None,
    skip: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to leave out.")] = None,
    cluster_on: Annotated[str, Option(metavar="goals|inputs", help="What the printed tree is grown on.")] = "goals",
    row: Annotated[int | None, Option(min=1, help="Advise on this row, counted from 1 below the header.")] = None,
    value: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Or advise on a row with these inputs.")
    ] = None,
    change: Annotated[list[str] | None, Option(metavar="COLUMN", help="An input that a plan may change. [all]")] = None,
    extremes: Annotated[
        bool, Option("--extremes", help="Advise towards the best and worst regions, not the nearest.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="The random seed.")] = 0,
    as_json: options.AsJson = False,
) -> None:
    """Find the short rules behind a table's best and worst rows."""
    from stlwatch.api import rules
    from stlwatch.monitor.inputs.tables import SkippedRowsWarning

    if row and value:
        raise InputError("give either --row or --value, not both")
    if (change or extremes) and not (row or value):
        raise InputError("--change and --extremes are for advice on a row; give --row or --value")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SkippedRowsWarning)
        found = rules.rules(table, maximise or (), minimise or (), skip or (), cluster_on, seed)  # type: ignore[arg-type]
    say(*(str(warning.message) for warning in caught), to_error=True)
    report = _report(found)
    if row or value:
        report |= _advice(found, row - 1 if row else options.pairs(value, "--value"), change, extremes)
    if as_json:
        ranges = {
            name: [_condition(part) | {"score": score} for part, score in parts]
            for name, parts in found.ranges().items()
        }
        say_json(report | {"ranges": ranges})
    else:
        say(*found.tree().splitlines(), *_lines(report))


def _condition(condition: "Range") -> dict[str, Any]:
    bounded = {"above": condition.low, "up_to": condition.high}
    bounds = {
        name: edge if math.isfinite(edge) and condition.symbol is None else None for name, edge in bounded.items()
    }
    return {"column": condition.column, "condition": str(condition), "symbol": condition.symbol, **bounds}


def _report(found: "Rules") -> dict[str, Any]:
    def described(item: Any, *names: str) -> dict[str, Any]:
        return {name: getattr(item, name) for name in names}

    leaves = {leaf.id: {"rows": len(leaf.members), **described(leaf, "id", "goals", "rank")} for leaf in found.leaves}
    report: dict[str, Any] = {"rows": len(found.table)}
    for name, leaf, listed in (
        ("best", found.best_leaf, found.best),
        ("worst", found.worst_leaf, found.worst),
    ):
        report[name] = [
            _condition(rule.condition) | described(rule, "rows", "goals", "wanted_share", "unwanted_share")
            for rule in listed.rules
        ]
        report[f"{name}_otherwise"] = {"rows": listed.other_rows, "goals": listed.other_goals}
        report[f"{name}_leaf"] = leaves[leaf.id]
    return report | {"leaves": list(leaves.values())}


def _advice(found: "Rules", row: "Row", changeable: list[str] | None, extremes: bool) -> dict[str, Any]:
    return {
        "plan": [
            _condition(step.condition)
            | {
                "current": step.current,
                "proposed": step.proposed,
                "expected": step.expected,
                "support": step.support,
            }
            for step in found.plan(row, changeable, extremes)
        ],
        "watch": [
            _condition(hazard.condition) | {"met": hazard.met, "distance": hazard.distance}
            for hazard in found.watch(row, extremes)
        ],
        "safe": found.safe_ranges(row, extremes),
    }


def _lines(report: dict[str, Any]) -> list[str]:
    from stlwatch.api.rules import goals_text

    def cell(value: float | str | None) -> str:
        return "?" if value is None else value if isinstance(value, str) else f"{value:.15g}"

    def nearness(hazard: dict[str, Any]) -> str:
        if hazard["met"]:
            return ", which the row meets already"
        return "" if hazard["distance"] is None else f", {hazard['distance']:.4g} away"

    lines = []
    for name, title in (
        ("best", "The best leaf against all other rows"),
        ("worst", "The worst leaf against the best"),
    ):
        lines += ["", f"{title}:"]
        lines += [
            f"  {'elif' if at else 'if'} {rule['condition']}: {rule['rows']} rows, {goals_text(rule['goals'])} "
            f"({rule['wanted_share']:.0%} of the leaf, {rule['unwanted_share']:.0%} of the others)"
            for at, rule in enumerate(report[name])
        ]
        rest = report[f"{name}_otherwise"]
        lines.append(
            f"  else: {rest['rows']} rows, {goals_text(rest['goals'])}"
            if report[name]
            else "  no rule tells them apart"
        )
    if "plan" not in report:
        return lines
    plan = [
        f"  {'or ' if at else ''}change {step['column']} from {cell(step['current'])} to {cell(step['proposed'])}, for "
        f"{step['condition']}: {goals_text(step['expected'], '+')} (from {step['support']} rows)"
        for at, step in enumerate(report["plan"])
    ]
    watch = [f"  {hazard['condition']}{nearness(hazard)}" for hazard in report["watch"]]
    safe = [
        f"  {name}: "
        + (", ".join(part if isinstance(part, str) else " to ".join(map(cell, part)) for part in parts) or "none")
        for name, parts in report["safe"].items()
    ]
    return [
        *lines,
        *("", "Plan (an association, not a cause):", *(plan or ["  no plan"])),
        *("", "Watch for:", *(watch or ["  nothing: no rule marks a worse region"])),
        *("", "Safe ranges:", *safe),
    ]
