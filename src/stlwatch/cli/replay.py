"""stlwatch replay"""

import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stlwatch.cli import options
from stlwatch.cli.printing import event_lines, say, say_json, status_lines
from stlwatch.errors import InputError

SHOWN = {"drift": 20, "drift_cleared": 20, "explanation": 3, "rejected": 5}
"""How many events of a type the summary prints."""


def replay(
    system: options.SystemName,
    trace: Annotated[Path, Argument(help="A recording: JSON Lines, CSV or Parquet.")],
    baseline: options.BaselineFile = None,
    events: Annotated[Path | None, Option(help="Write every event here, as JSON Lines; - is standard output.")] = None,
    state: Annotated[Path | None, Option(help="A new state folder, for query, explain and accept.")] = None,
    explain: Annotated[str, Option(metavar="all|none|N", help="At most this many searches.")] = "100",
    engine: Annotated[str, Option(metavar="batched|rtamt", help="What evaluates the anchors.")] = "batched",
    column: options.Columns = None,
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
    import msgspec

    from stlwatch.monitor import replay as driver
    from stlwatch.monitor.adapters.traces import read_trace
    from stlwatch.monitor.core.engine import Engine
    from stlwatch.monitor.core.settings import EngineSettings
    from stlwatch.monitor.state import State
    from stlwatch.simulators.catalog import load_system

    most_searches = _search_limit(explain)
    engine_settings = EngineSettings.model_validate(options.given(engine=engine, false_alarm_every=false_alarm_every))
    search = options.given(precision=precision, risk=risk, margin=margin, terms=terms, budget=budget, seed=seed)
    options.search_settings(options.SearchSettings(), search)
    loaded, to_stdout = load_system(system), str(events) == "-"
    if events and not to_stdout:
        options.check_output(events, trace, baseline, loaded.file)
    pieces = read_trace(trace, loaded, options.pairs(column, "--column"))
    # The first piece is read now, so that a bad file fails before a baseline is learned or a file replaced.
    if (first := next(pieces, None)) is None or not len(first[0]):
        raise InputError(f"{trace} has no records")
    approved, baseline_file = options.obtain_baseline(loaded, baseline)
    running = Engine(approved, engine_settings)
    options.settle_memory()
    counts: Counter[str] = Counter()
    shown = []
    with ExitStack() as stack:
        settings = options.search_settings(approved.manifest.settings, search)
        stored = State(state, running, baseline_file, settings, may_resume=False) if state else None
        if stored:
            stack.callback(stored.close)
        searcher = stack.enter_context(driver.searcher(approved, baseline_file, settings, workers))
        sink = sys.stdout.buffer if to_stdout else stack.enter_context(events.open("wb")) if events else None
        encoder = msgspec.json.Encoder()
        for report in driver.replay(running, chain([first], pieces), searcher, most_searches):
            if sink:
                sink.write(encoder.encode_lines(report.events))
            if stored:
                stored.store(report)
            for event in report.events:
                counts[event.type] += 1
                if counts[event.type] <= SHOWN.get(event.type, 0):
                    shown.append(event)
        if stored:
            stored.save()

    status = running.status()
    if not status.samples:
        first_rejected = next(event for event in shown if event.type == "rejected")
        raise InputError(f"no record could be used; the first is {first_rejected.where}: {first_rejected.reason}")
    if as_json and not to_stdout:
        say_json(status.model_dump() | {"events": counts})
        return
    tally = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common()) or "none"
    lines = [line for event in shown for line in event_lines(asdict(event))]
    say(*lines, f"events: {tally}", *status_lines(status.model_dump()), to_error=to_stdout)


def _search_limit(explain: str) -> int | None:
    limits = {"all": None, "none": 0}
    if explain.lower() in limits:
        return limits[explain.lower()]
    if not (explain.isascii() and explain.isdigit() and len(explain) < 16):
        raise InputError(f'--explain is "{explain}"; give all, none or a number of searches')
    return int(explain)
