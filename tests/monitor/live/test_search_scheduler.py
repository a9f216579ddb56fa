import asyncio
import time
from types import SimpleNamespace

from helpers.support import fleet_batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.live import search_scheduler
from stlwatch.monitor.live.metrics import Metrics


async def test_searches_go_on_at_their_pace_while_samples_take_all_the_time(cars, monkeypatch):
    """On a clock of its own, which moves only when the scheduler sleeps."""
    clock, engine, answered = SimpleNamespace(now=time.monotonic()), Engine(cars), []
    began, real_sleep = clock.now, asyncio.sleep

    async def sleep(seconds):
        clock.now += max(0, seconds)
        await real_sleep(0)

    async def explain(_):
        scheduler.record_busy_time(clock.now - 1)

    async def answer(*_):
        answered.append(clock.now - began)

    workers = SimpleNamespace(count=0, warm_up=int, explain=explain)
    scheduler = search_scheduler.SearchScheduler(lambda: workers, Metrics(engine.status()), automatic=True)
    monkeypatch.setattr(search_scheduler, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(asyncio, "sleep", sleep)
    firings = engine.feed(fleet_batch(cars.system, streams=50)).firings
    for event in firings.events:
        event.anchor = None
    scheduler.add(firings)
    async with scheduler.running(answer):
        while len(scheduler.queue):
            await real_sleep(0)
    assert 100 <= sum(2 <= at < 12 for at in answered) <= 110
