"""Pages of a million stored events over HTTP, idle and while samples are consumed. The client is another process."""

import asyncio
import http.client
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import median

from msgspec import structs

from stlwatch.monitor.core.event_batch import EventBatch

EVENTS = 1_000_000
STREAMS = 2000
BATCH = 5000
PACE = 100_000
"""Samples a second."""
SECONDS = 2
QUERIES = {
    "the newest": "/api/events",
    "a decision": "/api/events?type=decision&decision=SL",
    "a decision in 1 of 2,000 events": "/api/events?type=decision&decision=RARE",
    "a stream": "/api/events?stream=0-7",
    "a stream and a decision": "/api/events?stream=0-7&decision=SL",
    "a minute, long ago": "/api/events?since=3000&until=3060",
    "a deep cursor": "/api/events?type=decision&before=20000",
    "1,000 of a decision": "/api/events?decision=WR&limit=1000",
    "the overview page": "/",
    "the events page": "/events?type=decision&decision=SL",
    "a stream's page": "/streams?name=0-7",
    "the library page": "/library",
    "the drift page": "/drift",
}


def ask(port, seconds, pause, names):
    """Each query in turn, for so long. Returns each one's milliseconds."""
    connection, found = http.client.HTTPConnection("127.0.0.1", port), {name: [] for name in names}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for name in names:
            began = time.perf_counter()
            connection.request("GET", QUERIES[name])
            (reply := connection.getresponse()).read()
            found[name].append(1000 * (time.perf_counter() - began))
            assert reply.status == 200, name
            time.sleep(pause)
    return found


def fill(event_store, events):
    """One fleet's real events again and again, under new names and at later times."""
    for lap in range(-(-EVENTS // len(events))):
        event_store.write(
            EventBatch(
                [
                    structs.replace(
                        event, id=f"{lap}:{event.id}", time=event.time + lap * STREAMS, **renamed(event, lap, at)
                    )
                    for at, event in enumerate(events)
                ]
            )
        )


def renamed(event, lap, at):
    names = {"stream": event.stream and f"{lap}-{event.stream.rpartition('-')[2]}"}
    return names | ({"decision": "RARE"} if event.type == "decision" and at % 1300 == 0 else {})


async def consume(live, fleet, laps, pace, seconds):
    """Returns samples a second, and the longest time that a batch took, in milliseconds."""
    began, fed, longest = time.perf_counter(), 0, 0.0
    for lap in laps:
        for batch in replace(fleet, names=[f"live{lap}-{name}" for name in fleet.names]).parts(BATCH):
            start = time.perf_counter()
            await live.feed(batch)
            longest, fed = max(longest, time.perf_counter() - start), fed + len(batch)
            if (now := time.perf_counter()) > began + seconds:
                return fed / (now - began), 1000 * longest
            await asyncio.sleep(began + fed / pace - now)
    raise AssertionError("the laps never end")


async def main():
    from common import default_baseline, header, row
    from stlwatch.monitor.core.batch import Batch
    from stlwatch.monitor.core.engine import Engine
    from stlwatch.monitor.live.live_monitor import LiveMonitor, LiveSettings
    from stlwatch.monitor.storage.baseline_files import default_baseline_path
    from stlwatch.monitor.web.server import answering, listen
    from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

    baseline, laps = default_baseline("acas-xu"), count()
    fleet = Batch.of_fleet(simulate_fleet(baseline.system, FleetPlan(streams=STREAMS)))
    live = LiveMonitor(Engine(baseline), LiveSettings(default_baseline_path(baseline.system), explain=False))
    clients = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as folder, closing(live), listen("127.0.0.1", 0) as listener, clients:
        live.open(Path(folder))
        fill(live.state.event_store, Engine(baseline).feed(fleet).events)

        def asking(seconds, pause, names=tuple(QUERIES)):
            return asyncio.wrap_future(clients.submit(ask, listener.getsockname()[1], seconds, pause, names))

        async with answering(live, listener, None):
            await asking(0.1, 0)
            idle, cpu = {}, {}
            for name in QUERIES:
                began = time.process_time()
                idle |= await asking(0.25, 0, [name])
                cpu[name] = 1000 * (time.process_time() - began) / len(idle[name])
            paced, kept_up = await asyncio.gather(
                asking(3 * SECONDS, 0.02), consume(live, fleet, laps, PACE, 3 * SECONDS)
            )
            rounds = []
            for _ in range(3):
                alone = await consume(live, fleet, laps, 1e9, SECONDS)
                busy, beside = await asyncio.gather(asking(SECONDS, 0.02), consume(live, fleet, laps, 1e9, SECONDS))
                rounds.append((alone, beside, busy))

    header("Page, in ms", "CPU", "Idle, median", f"At {PACE:,} samples/s", "Its worst", "Flat out, median")
    for name in QUERIES:
        flat_out = [each for *_, busy in rounds for each in busy[name]]
        figures = cpu[name], median(idle[name]), median(paced[name]), max(paced[name]), median(flat_out)
        row(name, *(f"{figure:.1f}" for figure in figures))
    header("Consumption", "Samples/s", "Longest batch, ms")
    row("paced, with queries", f"{kept_up[0]:,.0f}", f"{kept_up[1]:.0f}")
    for at, name in enumerate(("flat out, alone", "flat out, with queries")):
        row(name, f"{median(each[at][0] for each in rounds):,.0f}", f"{max(each[at][1] for each in rounds):.0f}")


if __name__ == "__main__":
    asyncio.run(main())
