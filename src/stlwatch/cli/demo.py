"""stlwatch demo"""

import shutil
import textwrap
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from stlwatch.cli import options
from stlwatch.cli.printing import event_lines, explanation_lines, say, status_lines
from stlwatch.errors import InputError

HEALTHY_STREAMS = 300
FAULTY_STREAMS = 100
FIRINGS_SHOWN = 5
SEARCHES = 6


def demo(
    system: Annotated[str, Argument(metavar="[SYSTEM]", help="transmission or acas-xu.")] = "transmission",
    fault: Annotated[str | None, Option(help="The fault to inject. [the system's first]")] = None,
) -> None:
    """Show the whole job on a simulated fleet, with no broker."""
    from stlwatch.monitor.core.batch import Batch
    from stlwatch.monitor.core.engine import Engine
    from stlwatch.monitor.replay import replay, searcher
    from stlwatch.simulators.catalog import load_system
    from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

    loaded = load_system(system)
    if not loaded.faults:
        raise InputError(f"the demo needs a simulator, and {loaded.name} has none; try transmission or acas-xu")
    fault = fault or next(iter(loaded.faults))
    plan = FleetPlan(streams=HEALTHY_STREAMS + FAULTY_STREAMS, fault=fault, fault_from_stream=HEALTHY_STREAMS)
    fleet = simulate_fleet(loaded, plan)
    batch, onset = Batch.of_fleet(fleet), int(fleet.times.searchsorted(fleet.first_fault_time or 0.0))
    baseline, baseline_file = options.obtain_baseline(loaded, None)
    record, settings = baseline.manifest.record, baseline.manifest.settings
    _show(
        f"1. The baseline has {len(baseline.anchors)} anchors. They cover {record.covered:.1%} of healthy windows, at "
        f"a precision of {record.precision:.1%}.",
        "",
        f"2. {HEALTHY_STREAMS} healthy {loaded.stream_noun}s stream in, one starting each second. Some changes of "
        f"{loaded.decision_noun}:",
    )
    engine, explainer = Engine(baseline), baseline.explainer(settings)
    with searcher(baseline, baseline_file, settings, workers=1) as search:
        (healthy,) = replay(engine, [(batch.part(0, onset), 1.0)], search, SEARCHES)
        firings = healthy.firings
        # One of each change that a known anchor explains, then those that took a search.
        known = {(event.previous, event.decision): at for at, event in enumerate(firings.events) if event.anchor}
        explained = [firings[at].explained_by(firings[at].explain(explainer)[0]) for at in list(known.values())[:3]]
        explained += [event for event in healthy.events if event.type == "explanation" and event.formula]
        changes = {event.id: f"{event.previous} -> {event.decision}" for event in firings.events}
        for event in explained[:FIRINGS_SHOWN]:
            heading = f"   {event.stream} at {event.time:g} s: {loaded.decision_noun} {changes[event.decision_id]}"
            _show("", heading, *(f"     {line}" for line in explanation_lines(asdict(event))))
        _show("", *(f"   {line}" for line in status_lines(engine.status().model_dump())), "")

        what = loaded.faults[fault].description
        _show(f"3. From {fleet.first_fault_time:g} s, each new {loaded.stream_noun} has a fault: {what}.", "")
        (faulty,) = replay(engine, [(batch.part(onset, len(batch)), 1.0)], search, 0)
    alerts = [line for event in faulty.events if event.type == "drift" for line in event_lines(asdict(event))]
    _show(*(f"   {line}" for line in alerts or ["No drift was flagged in this short run."]))


def _show(*lines: str) -> None:
    width = min(110, shutil.get_terminal_size().columns)
    for line in lines:
        indent = " " * (len(line) - len(line.lstrip()))
        say(*textwrap.wrap(line, width, subsequent_indent=indent or "   ", break_on_hyphens=False) or [""])
