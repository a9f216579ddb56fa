"""stlwatch verify"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stlwatch.cli.common import options
from stlwatch.cli.common.plot_checks import check_pictures
from stlwatch.cli.common.printing import counted, progress_bar, say, say_json
from stlwatch.errors import InputError

if TYPE_CHECKING:
    from stlwatch.simulators.vertcas.sweep import Sweep
    from stlwatch.system import System


def verify(
    system: Annotated[
        str, Argument(metavar="SYSTEM", help="vertcas; for anchors and rules, also acas-xu or a .toml file.")
    ],
    previous: Annotated[list[str] | None, Option(help="Only after this decision. May be repeated.")] = None,
    advisory: Annotated[list[str] | None, Option(help="Only this advisory. May be repeated.")] = None,
    rates: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="Ownship's, in ft/s. [-100 100]")
    ] = None,
    cell_width: Annotated[float | None, Option(help="The rates in a cell, in ft/s. [2]")] = None,
    pilot_delay: Annotated[float | None, Option(help="Seconds before the pilot reacts. [0]")] = None,
    interval: Annotated[
        float | None, Option(help="Seconds for which an advisory is flown before the next. [1]")
    ] = None,
    map_file: Annotated[Path | None, Option("--map", help="Draw every cell's answer: .png, .svg or .pdf.")] = None,
    plot: Annotated[Path | None, Option(help="Draw up to six cells' regions over the network's policy.")] = None,
    anchors: Annotated[bool, Option("--anchors", help="Prove or refute a baseline's anchors instead.")] = False,
    baseline: options.BaselineFile = None,
    rule: Annotated[str | None, Option(metavar="FORMULA", help="Prove or refute that this gives --decision.")] = None,
    decision: Annotated[str | None, Option(help="The rule's decision; with --anchors, only those of this one.")] = None,
    within: Annotated[str | None, Option(metavar="FORMULA", help="Terms to add to each anchor or rule.")] = None,
    budget: Annotated[
        int | None, Option(min=1, max=10_000_000, help="The most sub-regions to examine for one proof. [100,000]")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Prove a rule about a ReLU network, or that VertCAS's advisories leave a way out; or find counter-examples."""
    from stlwatch.cli.verify_rules import prove_rules
    from stlwatch.simulators.catalog import load_system

    chosen = options.given(advisory=advisory, rates=rates, cell_width=cell_width)
    timing = options.given(pilot_delay=pilot_delay, interval=interval)
    if anchors or rule is not None:
        _refuse(chosen | timing | options.given(map=map_file, plot=plot), "cannot go with --anchors or --rule")
        if anchors == (rule is not None) or (rule is not None and decision is None):
            raise InputError("give either --anchors, or --rule with its --decision")
        prove_rules(load_system(system), baseline, rule, decision, previous or [], within, budget, as_json)
    else:
        _refuse(options.given(baseline=baseline, decision=decision, within=within), "needs --anchors or --rule")
        chosen = options.given(
            previous=previous, advisories=advisory, rates=rates, cell_width=cell_width, budget=budget
        )
        _verify_regions(load_system(system), chosen, timing, map_file, plot, as_json)


def _refuse(given: dict[str, object], problem: str) -> None:
    for name in given:
        raise InputError(f"--{name.replace('_', '-')} {problem}")


def _verify_regions(
    system: "System",
    chosen: dict[str, Any],
    timing: dict[str, Any],
    map_file: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    from stlwatch.simulators.vertcas.advisories import Timing
    from stlwatch.simulators.vertcas.airspace import VertCas
    from stlwatch.simulators.vertcas.sweep import sweep

    if not isinstance(system, VertCas):
        raise InputError(f"only vertcas has safeable regions; to verify {system.name}, give --anchors or --rule")
    if system.check.moving_intruder:
        raise InputError("the regions are verified for a level intruder only; leave out moving-intruder")
    check_pictures({"--map": map_file, "--plot": plot})
    settled = Timing(**system.check.model_dump(include=set(Timing.model_fields)) | timing)
    with progress_bar("Verifying vertcas") as progress:
        result = sweep(**chosen, timing=settled, progress=progress)
    if as_json:
        witnesses = [asdict(witness) for witness in result.witnesses]
        say_json({"cells": result.cells, "rates": result.rates, **settled.model_dump(), "witnesses": witnesses})
    else:
        say(*_sweep_lines(result))
    if map_file or plot:
        from stlwatch.simulators.vertcas.pictures import draw_map, draw_regions

        for draw, target in ((draw_map, map_file), (draw_regions, plot)):
            if target:
                draw(result, target)


def _sweep_lines(result: "Sweep") -> list[str]:
    from stlwatch.simulators.vertcas.sweep import PROVED, UNKNOWN, UNSAFE

    lines = []
    for previous, row in result.cells.items():
        lines.append(f"after {previous}")
        for advisory, letters in row.items():
            findings = [
                f"{word} at v_own {_stretches(letters, letter, result)} ft/s"
                for letter, word in ((UNSAFE, "counter-examples"), (UNKNOWN, "unknown"))
                if letter in letters
            ]
            lines.append(f"  {advisory:<9}{'; '.join(findings) or 'proved'}")
            if found := [each for each in result.witnesses if (each.previous, each.advisory) == (previous, advisory)]:
                one = min(found, key=lambda each: (not each.violation_at_own_rate, len(f"{each.h}{each.tau}")))
                lines.append(f"           such as h {one.h} ft, v_own {one.v_own} ft/s, tau {one.tau} s")
    proved, unsafe, unknown = map(result.count, (PROVED, UNSAFE, UNKNOWN))
    total = counted(proved + unsafe + unknown, "cell")
    return [
        *lines,
        f"{total} ({result.timing}): {proved:,} proved, {unsafe:,} with a counter-example, {unknown:,} unknown",
    ]


def _stretches(letters: str, letter: str, result: "Sweep") -> str:
    runs = re.finditer(f"[{letter}]+", letters)
    return ", ".join(f"{result.rates[run.start()][0]:g} to {result.rates[run.end() - 1][1]:g}" for run in runs)
