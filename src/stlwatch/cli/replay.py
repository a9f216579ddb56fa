"""stlwatch replay"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import to_builtins
from typer import Option

from stlwatch.cli.common import gates, options
from stlwatch.cli.common.printing import event_lines, progress_bar, say, say_json
from stlwatch.cli.common.tuning import tune_process
from stlwatch.errors import InputError

if TYPE_CHECKING:
    from stlwatch.monitor.core.event_batch import EventBatch

SHOWN = {
    "drift": 20,
    "drift_updated": 20,
    "drift_cleared": 20,
    "explanation": 3,
    "rejected": 5,
    "data_quality": 3,
    "mismatch": 3,
    "violation": 5,
}
"""How many events of a type the summary prints."""


def replay(
    system: options.SystemName,
    traces: options.Traces,
    baseline: options.BaselineFile = None,
    events: Annotated[Path | None, Option(help="Write every event here, as JSON Lines; - is standard output.")] = None,
    report: Annotated[Path | None, Option(help="Write the dashboard's pages here, as one HTML file.")] = None,
    state: Annotated[Path | None, Option(help="A new state folder, for query, explain and accept.")] = None,
    explain: Annotated[
        str, Option(metavar="all|none|N", help="The most changes of decision to search an anchor for.")
    ] = "100",
    engine: Annotated[str, Option(metavar="batched|rtamt", help="What evaluates the anchors.")] = "batched",
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="LIMITS",
            help="Exit with 3 past any of drift, violation, mismatch, unknown and rejected. "
            "Each allows none, or a count or share, as in drift,violation:10,mismatch:0.5%.",
        ),
    ] = None,
    junit: gates.JunitFile = None,
    column: options.Columns = None,
    time_format: options.TimeFormat = None,
    workers: Annotated[int, Option(min=1, max=64, help="Processes that search.")] = 1,
    false_alarm_every: options.FalseAlarmEvery = None,
    precision: options.Precision = None,
    risk: options.Risk = None,
    margin: options.Margin = None,
    terms: options.Terms = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
) -> None:
    """Monitor a recording: explain its decisions, check requirements and watch for drift."""
    from stlwatch.api.baseline import Baseline
    from stlwatch.api.diff_lines import change_lines
    from stlwatch.api.monitor import Monitor
    from stlwatch.cli.common.outputs import Outputs
    from stlwatch.monitor.core.settings import EngineSettings
    from stlwatch.monitor.inputs.recordings import Recordings
    from stlwatch.monitor.versions.findings import REPLAY_LIMITS, replay_findings
    from stlwatch.monitor.versions.gates import gate_lines, judge, parse_limits
    from stlwatch.monitor.versions.mismatches import MismatchGatherer
    from stlwatch.simulators.catalog import load_system

    limits = parse_limits(fail_on or (), REPLAY_LIMITS)
    most_searches = _search_limit(explain)
    search = options.given(precision=precision, risk=risk, margin=margin, terms=terms, budget=budget, seed=seed)
    watching = options.given(engine=engine, false_alarm_every=false_alarm_every)
    # Now, so that a bad option is refused by its name, and before any work.
    learning = options.SearchSettings.model_validate(search).model_copy(update={"margin": 0.0})
    EngineSettings.model_validate(watching)
    loaded, recordings = options.with_input(load_system(system), column, time_format), Recordings(traces)
    outputs = Outputs(events, report, state)
    outputs.check(*recordings.paths, baseline, loaded.file)
    gates.check_junit(junit, fail_on, *recordings.paths, baseline, loaded.file, events, report, state)

    if baseline is None and loaded.file is not None:
        with progress_bar("No --baseline, so learning one from the trace") as progress:
            approved = Baseline.own(loaded, recordings, learning, progress)
        pieces = recordings.pieces(loaded)
    else:
        pieces = recordings.pieces(loaded)
        core, file = options.obtain_baseline(loaded, baseline)
        approved = Baseline(core, file=file)
    monitor, summary = Monitor(loaded, approved, **watching, **search), Summary()
    monitor.engine.watchers.append(mismatches := MismatchGatherer(loaded))
    tune_process()
    with outputs.sinks(monitor, ", ".join(path.name for path in traces[:3]) + ", ..." * (len(traces) > 3)) as sinks:
        for batch in monitor.replay(outputs.watch(pieces), most_searches, workers):
            for sink in (summary, *sinks):
                sink.write(batch)

    monitor.note(recordings.notes)
    if not (status := monitor.status()).samples:
        raise InputError(f"no record could be used; the first is {monitor.engine.streams.first_problem}")
    outputs.write_report(monitor, recordings)
    rules = [asdict(rule) for rule in mismatches.rules(monitor.search)]
    outcomes = [asdict(gate) for gate in judge(limits, replay_findings(status, mismatches.reported, summary.drifted))]
    lines = [*summary.lines, *status.lines()]
    if rules:
        lines += ["mismatches, as what was recorded instead of what the model decides:"]
        lines += change_lines(rules, loaded, "recorded decisions")
    if as_json and not outputs.takes_stdout:
        say_json(status | {"mismatch_rules": rules, "gates": outcomes})
        say(*gate_lines(outcomes), to_error=True)
    else:
        say(*lines, *gate_lines(outcomes), to_error=outputs.takes_stdout)
    gates.conclude(f"stlwatch replay {loaded.name}", outcomes, lines, junit)


class Summary:
    """The first few events of some types, and how many samples came during drift."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.drifted = 0
        self._left = dict(SHOWN)

    def write(self, batch: "EventBatch") -> None:
        self.drifted += sum(map(len, batch.drifted))
        for event in batch.of_types([kind for kind, left in self._left.items() if left]):
            if self._left[event.type]:
                self._left[event.type] -= 1
                self.lines += event_lines(to_builtins(event))


def _search_limit(explain: str) -> int | None:
    limits = {"all": None, "none": 0}
    if explain.lower() in limits:
        return limits[explain.lower()]
    if not (explain.isascii() and explain.isdigit() and len(explain) < 16):
        raise InputError(f'--explain is "{explain}"; give all, none or a number of searches')
    return int(explain)
