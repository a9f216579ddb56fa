"""stlwatch replay"""

from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import event_lines, say, say_json, status_lines
from stlwatch.errors import InputError

if TYPE_CHECKING:
    from stlwatch.monitor.core.event_batch import EventBatch
    from stlwatch.monitor.core.events import Event

SHOWN = {
    "drift": 20,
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
    explain: Annotated[str, Option(metavar="all|none|N", help="At most this many searches.")] = "100",
    engine: Annotated[str, Option(metavar="batched|rtamt", help="What evaluates the anchors.")] = "batched",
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
    """Run the whole job on a recording."""
    from stlwatch.cli.common.outputs import Outputs
    from stlwatch.cli.common.recordings import TraceInput
    from stlwatch.monitor import replay as driver
    from stlwatch.monitor.core.engine import Engine
    from stlwatch.monitor.core.settings import EngineSettings
    from stlwatch.simulators.catalog import load_system

    most_searches = _search_limit(explain)
    search = options.given(precision=precision, risk=risk, margin=margin, terms=terms, budget=budget, seed=seed)
    options.search_settings(options.SearchSettings(), search)
    loaded = options.with_input(load_system(system), column, time_format)
    is_own = baseline is None and loaded.file is not None
    engine_settings = EngineSettings.model_validate(
        options.given(engine=engine, false_alarm_every=false_alarm_every, baseline_is_own=is_own)
    )
    outputs = Outputs(events, report, state)
    recording, summary = TraceInput(traces, loaded), Summary()
    outputs.check(*recording.recordings.paths, baseline, loaded.file)

    with ExitStack() as stack:
        own = stack.enter_context(recording.own_baseline(search)) if is_own else None
        pieces = recording.pieces()
        approved, baseline_file = own or options.obtain_baseline(loaded, baseline)
        running, settings = (
            Engine(approved, engine_settings),
            options.search_settings(approved.manifest.settings, search),
        )
        options.settle_memory()
        sinks = stack.enter_context(
            outputs.sinks(
                running,
                baseline_file,
                settings,
                ", ".join(path.name for path in traces[:3]) + ", ..." * (len(traces) > 3),
            )
        )
        searcher = stack.enter_context(driver.searcher(approved, baseline_file, settings, workers))
        allowed = most_searches if approved.manifest.samples else 0
        for result in driver.replay(running, outputs.watch(pieces), searcher, allowed):
            for sink in (summary, *sinks):
                sink.write(result)

    status = running.status().model_dump() | {"notes": [*recording.notes, *running.streams.notes()]}
    if not status["samples"]:
        raise InputError(f"no record could be used; the first is {running.streams.first_problem}")
    outputs.write_report()
    if as_json and not outputs.takes_stdout:
        say_json(status | {"events": summary.counts})
    else:
        say(*summary.lines(status), to_error=outputs.takes_stdout)


class Summary:
    """The count of each type of event, and the first few of some."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._shown: list[Event] = []

    def write(self, batch: "EventBatch") -> None:
        for event in batch.events:
            self.counts[event.type] += 1
            if self.counts[event.type] <= SHOWN.get(event.type, 0):
                self._shown.append(event)

    def lines(self, status: dict[str, Any]) -> list[str]:
        tally = ", ".join(f"{count:,} {kind}" for kind, count in self.counts.most_common()) or "none"
        shown = [line for event in self._shown for line in event_lines(asdict(event))]
        return [*shown, *(f"trace: {note}" for note in status["notes"]), f"events: {tally}", *status_lines(status)]


def _search_limit(explain: str) -> int | None:
    limits = {"all": None, "none": 0}
    if explain.lower() in limits:
        return limits[explain.lower()]
    if not (explain.isascii() and explain.isdigit() and len(explain) < 16):
        raise InputError(f'--explain is "{explain}"; give all, none or a number of searches')
    return int(explain)
