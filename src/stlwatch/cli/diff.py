"""stlwatch diff"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stlwatch.cli.common import gates, options
from stlwatch.cli.common.printing import say, say_json
from stlwatch.cli.common.tuning import tune_process


def diff(
    old: Annotated[str, Argument(help="The approved version: a .toml file or a bundled system.")],
    new: Annotated[str, Argument(help="The version to judge.")],
    traces: Annotated[
        list[Path] | None, Argument(metavar="[TRACE]...", help="Files, folders or globs. With none, it simulates.")
    ] = None,
    baseline: Annotated[Path | None, Option(help="The old version's, to check its rules on the new one.")] = None,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="LIMITS",
            help="Exit with 3 past any of disagreement, in-traffic, beyond-traffic, rule, violation and reversal. "
            "Each allows none, or a count or share, as in rule,disagreement:0.5%.",
        ),
    ] = None,
    junit: gates.JunitFile = None,
    beyond: Annotated[
        float | None,
        Option(metavar="SHARE", help="How far past its recorded range to try a signal that declares none. [0.5]"),
    ] = None,
    column: options.Columns = None,
    time_format: options.TimeFormat = None,
    streams: Annotated[int | None, Option(min=1, help="Streams to simulate. [2000]")] = None,
    steps: Annotated[int | None, Option(min=1, help="Samples in each. [60]")] = None,
    precision: options.Precision = None,
    risk: options.Risk = None,
    terms: Annotated[int | None, Option(help="The most terms in a rule. [8]")] = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
) -> None:
    """Say where two versions of a model decide differently."""
    from stlwatch.api import diff as api
    from stlwatch.monitor.inputs.recordings import Recordings
    from stlwatch.monitor.versions.gates import gate_lines
    from stlwatch.simulators.catalog import load_system

    search = options.given(precision=precision, risk=risk, terms=terms, budget=budget, seed=seed)
    options.SearchSettings.model_validate(search)
    systems, recordings = (load_system(old), load_system(new)), Recordings(traces) if traces else None
    inputs = (baseline, *(system.file for system in systems), *(recordings.paths if recordings else ()))
    gates.check_junit(junit, fail_on, *inputs)
    tune_process()
    found = api.diff(
        systems[0],
        systems[1],
        recordings,
        baseline=baseline,
        fail_on=fail_on or (),
        columns=options.pairs(column, "--column"),
        time_format=time_format,
        simulate=options.given(streams=streams, steps=steps),
        **options.given(beyond=beyond),
        **search,
    )
    if as_json:
        say_json(found)
        say(*gate_lines(found["gates"]), to_error=True)
    else:
        say(*found.lines())
    gates.conclude(f"stlwatch diff {found.old} {found.new}", found["gates"], found.lines(), junit)
