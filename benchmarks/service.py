"""The service on a real broker: its rate against peers on the same topic, and its latency at half that rate."""

import asyncio
import gc
import json
import time
from itertools import islice

import numpy as np
import polars as pl
from aiokafka import AIOKafkaConsumer

from brokers import bare_rate, batches, broker, fill, metric, metrics, producer, send, service, until
from common import default_baseline, header, headline, row, run_peer
from soak import LIVE, rounds
from stlwatch.monitor.inputs.formats.writers import fleet_frame
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

SAMPLES, WIDE_SAMPLES, PEER_SAMPLES = 6_000_000, 3_000_000, 1_500_000
RUNS = 3
TICK = 0.005
WARM_UP_SECONDS, LATENCY_SECONDS = 10, 15


def fleet(system, samples, seed):
    return fleet_frame(system, simulate_fleet(system, FleetPlan(streams=samples // 60, seed=seed)), False)


def service_rates(address, topic, explain, samples=SAMPLES):
    """Samples and searches a second, from its first batch on, or with searches on from its first explanation."""
    with service(address, topic, explain) as (_, client):

        def reading():
            return np.array([*metrics(client, "samples_total", "search_seconds_count"), time.perf_counter()])

        until(lambda: reading()[1 if explain == "all" else 0])
        first = reading()
        until(lambda: reading()[0] == samples)
        *counts, seconds = reading() - first
        return np.array(counts) / seconds


async def latencies(address, system, rate, topic):
    """From just before a sample is sent until its decision has been read back from the topic of events."""
    frame = fleet(system, int(rate * (WARM_UP_SECONDS + LATENCY_SECONDS)), seed=1)
    per_tick, arrivals, sent = int(rate * TICK), [], []
    async with producer(address, topic) as sender:
        ticks = [batches(sender, part) for part in frame.iter_slices(per_tick)]
        with service(address, topic, "all") as (_, client):
            until(lambda: client.get("/readyz").is_success)
            time.sleep(8)
            async with AIOKafkaConsumer(f"{topic}.events", bootstrap_servers=address) as consumer:

                async def listen():
                    while True:
                        for records in (await consumer.getmany(timeout_ms=200)).values():
                            arrivals.append((time.perf_counter(), [record.value for record in records]))

                listening = asyncio.create_task(listen())
                await asyncio.sleep(1)
                # The collector's pauses in this process would count as the service's latency.
                gc.disable()
                began = time.perf_counter()
                for number, built in enumerate(ticks):
                    await asyncio.sleep(began + number * TICK - time.perf_counter())
                    # When it was due, so that a sender held up by the machine hides nothing.
                    sent.append(began + number * TICK)
                    await send(sender, topic, built)
                await asyncio.sleep(2)
                listening.cancel()
                gc.enable()
            assert metric(client, "samples_total") == len(frame) and metric(client, "explanations_total")
    events = [(json.loads(value), at) for at, values in arrivals for value in values]
    decided = pl.DataFrame(
        [(event["stream"], event["time"], at) for event, at in events if event["type"] == "decision"],
        ["stream", "time", "arrived"],
        orient="row",
    ).join(frame.with_row_index(), on=["stream", "time"])
    due = np.array(sent)[decided["index"].to_numpy() // per_tick]
    return (decided["arrived"].to_numpy() - due)[due >= began + WARM_UP_SECONDS]


if __name__ == "__main__":
    system = default_baseline("acas-xu").system
    frame = fleet(system, SAMPLES, seed=0)
    with broker() as address:
        asyncio.run(fill(address, "single", frame))
        asyncio.run(fill(address, "columnar", frame.group_by("stream", maintain_order=True).all()))
        asyncio.run(fill(address, "wide", pl.concat(islice(rounds(system), WIDE_SAMPLES // LIVE))))
        given = {"address": address, "topic": "single", "records": PEER_SAMPLES, "numbers": frame.columns[1:]}
        contenders = {
            "Quix Streams, decoding and counting": lambda: (run_peer("quix", **given), 0),
            "Pathway on two threads, decoding and counting": lambda: (run_peer("pathway", **given), 0),
            "aiokafka with `json.loads`": lambda: (asyncio.run(bare_rate(address, "single", PEER_SAMPLES)), 0),
            "stlwatch": lambda: service_rates(address, "single", "all"),
            "stlwatch, searches off": lambda: service_rates(address, "single", "none"),
            "stlwatch, 60 samples a record": lambda: service_rates(address, "columnar", "all"),
            "stlwatch, 100,000 streams at once": lambda: service_rates(address, "wide", "all", WIDE_SAMPLES),
        }
        runs = [[measure() for measure in contenders.values()] for _ in range(RUNS)]
        rates, searches = np.median(runs, axis=0).T
        header("", "Samples a second", "Searches a second", "Against Quix Streams", "Against Pathway")
        for name, rate, searched in zip(contenders, rates, searches, strict=True):
            ratios = (f"{rate / peer:.2f}" for peer in rates[:2])
            row(name, f"{rate:,.0f}", f"{searched:.1f}" if searched else "", *ratios)
        for peer, rate in list(zip(contenders, rates, strict=True))[:3]:
            headline("The whole ACAS Xu job on Kafka", rates[3], peer, rate, "samples/s")

    header("Load", "Samples a second", "Decisions", "Median", "99th percentile", "Most")
    loads = {"half of stlwatch's rate": rates[3] / 2, "Quix Streams' rate": rates[0], "a quarter": rates[3] / 4}
    for load, rate in loads.items():
        with broker() as address:
            waits = asyncio.run(latencies(address, system, rate, "paced"))
        figures = (f"{1000 * wait:.0f} ms" for wait in np.percentile(waits, [50, 99, 100]))
        row(load, f"{rate:,.0f}", f"{len(waits):,}", *figures)
