"""stlwatch learn, and stlwatch anchors"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import progress_bar, say, say_json
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import LIBRARY_SIZE, MAX_ANCHORS, SearchSettings

if TYPE_CHECKING:
    from stlwatch.monitor.core.baseline.baseline import Baseline


def learn(
    system: options.SystemName,
    out: Annotated[Path, Option(help="The baseline file to write.")],
    more: Annotated[
        list[Path] | None, Argument(metavar="[TRACE]...", help="As --from, so that a shell's glob may follow it.")
    ] = None,
    traces: Annotated[
        list[Path] | None, Option("--from", help="A healthy recording, a folder or a glob. With none, it simulates.")
    ] = None,
    column: options.Columns = None,
    time_format: options.TimeFormat = None,
    streams: Annotated[int | None, Option(help="Streams to simulate. [4000]")] = None,
    steps: Annotated[int | None, Option(help="Samples in each. [60]")] = None,
    noise: Annotated[float | None, Option(help="Sensor noise to simulate. [0]")] = None,
    most_anchors: Annotated[
        int, Option("--anchors", min=1, max=MAX_ANCHORS, help="The most anchors to learn.")
    ] = LIBRARY_SIZE,
    precision: options.Precision = None,
    risk: options.Risk = None,
    terms: options.Terms = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
) -> None:
    """Learn a baseline: what healthy data looks like, and the anchors (rules) that predict decisions."""
    from stlwatch.api import baseline
    from stlwatch.monitor.inputs.recordings import Recordings
    from stlwatch.simulators.catalog import load_system
    from stlwatch.simulators.fleet import FleetPlan

    search = options.given(precision=precision, risk=risk, terms=terms, budget=budget, seed=seed)
    fleet = options.given(streams=streams, steps=steps, noise=noise)
    SearchSettings.model_validate(search)
    FleetPlan.model_validate(fleet)
    loaded = options.with_input(load_system(system), column, time_format)
    recordings = Recordings([*(traces or ()), *(more or ())]) if traces or more else None
    options.check_output(out, *(recordings.paths if recordings else ()), loaded.file)
    if recordings is None and loaded.simulator is None:
        raise InputError(f"{loaded.name} has no simulator; give a healthy recording with --from TRACE")
    if recordings and fleet:
        raise InputError(f"--{next(iter(fleet))} is for a simulated fleet, so it cannot go with --from")
    with progress_bar(f"Learning a baseline of {loaded.name}") as progress:
        learned = baseline.learn(loaded, recordings, anchors=most_anchors, simulate=fleet, progress=progress, **search)
    learned.save(out)
    say(*learned.notes, *baseline_lines(learned.core), f"wrote {out}")


def anchors(
    baseline: Annotated[Path, Argument(help="A baseline file.")],
    responses: Annotated[bool, Option("--responses", help="List its response rules instead.")] = False,
    report: Annotated[Path | None, Option(help="Write a rulebook here instead: an .html or .md file.")] = None,
    system: Annotated[
        str | None, Option(help="Its system, for the rulebook's proofs. By default, the one that it was learned with.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List a baseline's anchors, the broadest first, or write them up as a rulebook."""
    if report:
        if responses or as_json:
            raise InputError("--report writes a rulebook, so it cannot go with --responses or --json")
        _write_rulebook(baseline, report, system)
        return
    if system:
        raise InputError("--system is for a rulebook; give --report too")

    from dataclasses import asdict

    from stlwatch.api.baseline import library_line
    from stlwatch.explainer.anchors.response import ResponseListing
    from stlwatch.explainer.anchors.wording import listing_lines
    from stlwatch.monitor.core.baseline.provenance import provenance_lines
    from stlwatch.monitor.core.status import AnchorListing
    from stlwatch.monitor.storage.baseline_files import read_manifest

    manifest = read_manifest(baseline)
    if as_json and responses:
        say_json([asdict(ResponseListing.of(rule)) for rule in manifest.responses])
        return
    if as_json:
        say_json([AnchorListing.of(anchor).model_dump() for anchor in manifest.anchors])
        return
    for rule in manifest.responses if responses else manifest.anchors:
        say(*listing_lines(rule, manifest.system.signals + manifest.system.derived, manifest.system.period))
    say(*provenance_lines(manifest.origin()), library_line(manifest))


def _write_rulebook(file: Path, report: Path, system: str | None) -> None:
    from stlwatch.api.baseline import Baseline
    from stlwatch.monitor.storage.baseline_files import read_manifest
    from stlwatch.monitor.versions.baseline_system import system_of_baseline
    from stlwatch.monitor.versions.rulebook_files import check_rulebook_name
    from stlwatch.simulators.catalog import load_system

    check_rulebook_name(report)
    options.check_output(report, file)
    loaded = load_system(system) if system else system_of_baseline(read_manifest(file), file)
    Baseline.load(loaded, file).write_rulebook(report)
    say(f"wrote {report}")


def baseline_lines(baseline: "Baseline") -> list[str]:
    from stlwatch.api.baseline import baseline_lines

    return baseline_lines(baseline)
