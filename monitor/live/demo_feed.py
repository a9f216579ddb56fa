"""A live monitor on a simulated fleet that never ends, and now and then has a fault."""

import asyncio
from collections.abc import Iterator
from itertools import count, cycle

import numpy as np

from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet
from stlwatch.system import System

WAVE = 150
"""Streams, one starting each period."""
FAULTY_WAVES = (False,) * 3 + (True,) * 2 + (False,) * 15
"""An episode takes some waves to end."""
PERIODS_A_STEP = 5
SECONDS_A_STEP = 0.5
SECONDS_TO_FAULT = FAULTY_WAVES.index(True) * WAVE / PERIODS_A_STEP * SECONDS_A_STEP


def steps(system: System, fault: str) -> Iterator[list[Batch]]:
    """The samples of a few periods. A wave's last streams are still running when the next wave begins."""
    waves: list[Batch] = []
    for number, is_faulty in zip(count(), cycle(FAULTY_WAVES)):
        start = number * WAVE * system.period
        plan = FleetPlan(streams=WAVE, seed=1 + number, fault=fault if is_faulty else None, start=start)
        waves = [*waves[-1:], Batch.of_fleet(simulate_fleet(system, plan))]
        for first in range(0, WAVE, PERIODS_A_STEP):
            span = start + (first + np.array([0, PERIODS_A_STEP]) - 0.5) * system.period
            yield [part for wave in waves if len(part := wave.part(*wave.times.searchsorted(span).tolist()))]


async def run(live: LiveMonitor, fault: str, speed: float, stop: asyncio.Event) -> None:
    """The live monitor must be open."""
    await live.resume()
    live.set_problem(None)
    async with live.searching():
        for batches in steps(live.engine.system, fault):
            for batch in batches:
                await live.feed(batch)
            if live.checkpoint_is_due:
                await live.save(await live.capture())
            await asyncio.sleep(SECONDS_A_STEP / speed)
            if stop.is_set():
                break
