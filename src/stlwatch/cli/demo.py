"""stlwatch demo"""

import os
import shutil
import sys
import textwrap
import threading
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stlwatch.api.lines import counted, explanation_lines
from stlwatch.cli.common import options
from stlwatch.cli.common.printing import say
from stlwatch.errors import InputError

if TYPE_CHECKING:
    from stlwatch.api.monitor import Monitor
    from stlwatch.api.results import Events
    from stlwatch.system import System

HEALTHY_STREAMS = 300
FAULTY_STREAMS = 100
CHANGES_SHOWN = 2
SEARCHES = 9
DRIFT_STATES = {
    "no-drift": "It reports no drift: the signals behave as the healthy ones did.",
    "uncalibrated": "It reports no drift, but it has too little data to be sure.",
    "drift": "It reports drift, which is a false alarm.",
}
DRIFT_VERBS = {"drift": "it reports drift", "drift_updated": "it knows more"}


def demo(
    system: Annotated[str, Argument(metavar="[SYSTEM]", help="transmission, acas-xu or vertcas.")] = "transmission",
    fault: Annotated[str | None, Option(help="The fault to inject. [the system's first]")] = None,
    serve: Annotated[bool, Option("--serve", help="Keep the fleet running, and open the dashboard on it.")] = False,
    port: Annotated[int, Option(min=0, max=65535, help="The dashboard's port.")] = options.DEFAULT_PORT,
    speed: Annotated[float, Option(min=0.1, max=1000, help="With --serve, how much faster it runs.")] = 1.0,
    browser: Annotated[bool, Option(help="With --serve on a terminal, open a browser.")] = True,
) -> None:
    """Explain a simulated fleet's decisions, then inject a fault and diagnose it. Needs no Kafka."""
    from stlwatch.simulators.catalog import load_system
    from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

    loaded = load_system(system)
    if not loaded.faults:
        raise InputError(f"the demo needs a simulator, and {loaded.name} has none; try transmission or acas-xu")
    fault = fault or next(iter(loaded.faults))
    if serve:
        simulate_fleet(loaded, FleetPlan(streams=1, fault=fault))
        _serve(loaded, fault, port, speed, browser)
        return
    plan = FleetPlan(streams=HEALTHY_STREAMS + FAULTY_STREAMS, fault=fault, fault_from_stream=HEALTHY_STREAMS)
    fleet = simulate_fleet(loaded, plan)
    # Only now, so that a first run starts its compiler before these slow imports.
    from stlwatch.api.baseline import Baseline
    from stlwatch.api.monitor import Monitor
    from stlwatch.monitor.inputs.formats.writers import fleet_frame

    frame, onset = fleet_frame(loaded, fleet, False), int(fleet.times.searchsorted(fleet.first_fault_time or 0.0))
    baseline, file = options.obtain_baseline(loaded, None)
    monitor, noun = Monitor(loaded, Baseline(baseline, file=file)), loaded.stream_noun
    _show(f"1. stlwatch has learned what healthy {noun}s look like, from {baseline.manifest.samples:,} samples.")
    if baseline.anchors:
        _show(f"   It found {counted(len(baseline.anchors), 'anchor')}: short rules that predict the model's decision.")

    changes = monitor.feed(frame[:onset]).of_type("decision")
    seen = f", and sees {counted(len(changes), 'change')} of {loaded.decision_noun}. For example:" if changes else "."
    _show("", f"2. It watches {HEALTHY_STREAMS} healthy {noun}s{seen}")
    for event, explanation in _examples(monitor, changes):
        _show(
            "", f"   {event.stream} at {event.time:g} s:", *(f"     {each}" for each in explanation_lines(explanation))
        )
    _show("", f"   {DRIFT_STATES[monitor.status().drift.state]}")

    what = loaded.faults[fault].description
    _show("", f"3. From {fleet.first_fault_time:g} s, each new {noun} has a fault: {what}.", "")
    reports = (monitor.feed(frame[onset:]) + monitor.flush()).of_type("drift", "drift_updated")
    lines = [f"At {event.time:g} s {DRIFT_VERBS[event.type]}: {event.summary}." for event in reports]
    _show(*(f"   {line}" for line in lines or ["It reported no drift in this short run."]))
    _show("", "To watch this live in a dashboard, run the demo again with --serve.")


def _examples(monitor: "Monitor", changes: "Events") -> Iterator[tuple[Any, Any]]:
    """A change that a known anchor explains, and then one that takes a search, each with its explanation."""
    known = [event for event in changes if event.anchor]
    others = {(event.previous, event.decision): event for event in changes if not event.anchor}
    explained = ((event, monitor.explain(event)) for event in [*known[-1:], *others.values()][:SEARCHES])
    return islice((pair for pair in explained if pair[1].formula), CHANGES_SHOWN)


def _serve(system: "System", fault: str, port: int, speed: float, browser: bool) -> None:
    import asyncio
    import tempfile
    import webbrowser

    from stlwatch.monitor.core.engine import Engine
    from stlwatch.monitor.live import demo_feed
    from stlwatch.monitor.live.live_monitor import LiveMonitor, LiveSettings
    from stlwatch.monitor.live.stop_signals import stop_on_signals
    from stlwatch.monitor.service.logs import start_logging
    from stlwatch.monitor.storage.event_store import Retention
    from stlwatch.monitor.web import server

    async def until_signalled() -> None:
        stop = stop_on_signals()
        async with server.answering(live, listener, os.environ.get("STLWATCH_TOKEN")):
            await demo_feed.run(live, fault, speed, stop)

    with server.listen("127.0.0.1", port) as listener, tempfile.TemporaryDirectory() as folder:
        baseline, file = options.obtain_baseline(system, None)
        settings = LiveSettings(file, search=baseline.manifest.settings, retention=Retention(keep_events=100_000))
        with closing(LiveMonitor(Engine(baseline), settings)) as live:
            live.open(Path(folder))
            address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
            say(
                f"The dashboard is at {address}",
                f"After about {demo_feed.SECONDS_TO_FAULT / speed:.0f} s, new {system.stream_noun}s have a fault for a "
                f"while: {system.faults[fault].description}. Ctrl-C stops it.",
            )
            if browser and sys.stdout.isatty() and _has_display():
                threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
            start_logging("text")
            asyncio.run(until_signalled())


def _has_display() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _show(*lines: str) -> None:
    width = min(110, shutil.get_terminal_size().columns)
    for line in lines:
        indent = " " * (len(line) - len(line.lstrip()))
        # A no-break space keeps a number and its percent sign on one line.
        joined = line.replace(" %", "\u00a0%")
        wrapped = textwrap.wrap(joined, width, subsequent_indent=indent or "   ", break_on_hyphens=False)
        say(*[part.replace("\u00a0%", " %") for part in wrapped] or [""])
