"""stlwatch serve"""

import logging
import os
import signal
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from stlwatch.cli import options


class Searches(StrEnum):
    ALL = "all"
    NONE = "none"


def serve(
    system: options.SystemName,
    kafka: Annotated[str, Option(metavar="HOST:PORT", help="The brokers, separated by commas.")],
    topic: options.TopicName = options.DEFAULT_TOPIC,
    group: Annotated[str | None, Option(help="The consumer group. [stlwatch.SYSTEM.TOPIC]")] = None,
    baseline: options.BaselineFile = None,
    state: Annotated[
        Path | None, Option(help="Where events and checkpoints go. [under the user's state folder]")
    ] = None,
    host: Annotated[str, Option(help="The address to answer HTTP on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="Its port.")] = options.DEFAULT_PORT,
    explain: Annotated[Searches, Option(help="Whether firings are searched as they come.")] = Searches.ALL,
    workers: Annotated[int | None, Option(help="Processes that search. [one fewer than the cores, up to 4]")] = None,
    engine: Annotated[str, Option(metavar="batched|rtamt", help="What evaluates the anchors.")] = "batched",
    column: options.Columns = None,
    false_alarm_every: options.FalseAlarmEvery = None,
    precision: options.Precision = None,
    risk: options.Risk = None,
    margin: options.Margin = None,
    terms: options.Terms = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
) -> None:
    """Run the whole job on a Kafka topic."""
    import asyncio

    from stlwatch.monitor.adapters.kafka import Topic
    from stlwatch.monitor.core.engine import Engine
    from stlwatch.monitor.core.settings import EngineSettings
    from stlwatch.monitor.service import Service, ServiceSettings
    from stlwatch.monitor.web import server
    from stlwatch.simulators.catalog import load_system

    source, loaded = Topic(kafka, topic), load_system(system)
    engine_settings = EngineSettings.model_validate(options.given(engine=engine, false_alarm_every=false_alarm_every))
    search = options.given(precision=precision, risk=risk, margin=margin, terms=terms, budget=budget, seed=seed)
    with server.listen(host, port) as listener:
        approved, baseline_file = options.obtain_baseline(loaded, baseline)
        settings = ServiceSettings(
            topic=source,
            baseline_file=baseline_file,
            group=group,
            state=state,
            explain=explain is Searches.ALL,
            workers=min(4, max(1, (os.cpu_count() or 1) - 1)) if workers is None else workers,
            search=options.search_settings(approved.manifest.settings, search),
            columns=options.pairs(column, "--column"),
        )
        service = Service(Engine(approved, engine_settings), settings)
        options.settle_memory()
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        log = logging.getLogger("stlwatch")
        log.setLevel(logging.INFO)
        log.info("answering on http://%s:%d", host, listener.getsockname()[1])

        async def until_signalled() -> None:
            stop = asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            await server.serve(service, listener, stop)

        asyncio.run(until_signalled())
