"""The service on a real broker: its rate against peers on the same topic, and its latency at half that rate."""

import asyncio
import gc
import json
import time
from statistics import median

import numpy as np
import polars as pl
from aiokafka import AIOKafkaConsumer

from brokers import bare_rate, batches, broker, consumption_rate, fill, metric, producer, send, service, until
from common import default_baseline, header, headline, row, run_peer
from stlwatch.monitor.inputs.formats.writers import fleet_frame
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

SAMPLES = 1_500_000
RUNS = 3
TICK = 0.005
WARM_UP_SECONDS, LATENCY_SECONDS = 5, 15


def fleet(system, samples, seed):
    return fleet_frame(system, simulate_fleet(system, FleetPlan(streams=samples // 60, seed=seed)), False)


def service_rate(address, topic, explain):
    with service(address, topic, explain) as (_, client):
        return consumption_rate(client, SAMPLES)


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
        contenders = {
            "Quix Streams, decoding and counting": lambda: run_peer(
                "quix", address=address, topic="single", records=SAMPLES
            ),
            "aiokafka with `json.loads`": lambda: asyncio.run(bare_rate(address, "single", SAMPLES)),
            "stlwatch, searches off": lambda: service_rate(address, "single", "none"),
            "stlwatch, searches on": lambda: service_rate(address, "single", "all"),
            "stlwatch, searches on, 60 samples a record": lambda: service_rate(address, "columnar", "all"),
        }
        runs = [[measure() for measure in contenders.values()] for _ in range(RUNS)]
        rates = [median(each) for each in zip(*runs, strict=True)]
        header("", "Samples a second", "Against Quix Streams", "Against aiokafka")
        for name, rate in zip(contenders, rates, strict=True):
            row(name, f"{rate:,.0f}", f"{rate / rates[0]:.2f}", f"{rate / rates[1]:.2f}")
        job = "The whole ACAS Xu job on Kafka"
        headline(job, rates[3], "Quix Streams, only decoding and counting", rates[0], "samples/s")
        headline(job, rates[3], "limit: aiokafka with `json.loads`", rates[1], "samples/s")

        header("Share of the rate", "Samples a second", "Decisions", "Median", "99th percentile", "Most")
        for part in (2, 4, 10):
            waits = asyncio.run(latencies(address, system, rates[3] / part, f"paced-{part}"))
            figures = (f"{1000 * wait:.0f} ms" for wait in np.percentile(waits, [50, 99, 100]))
            row(f"1/{part}", f"{rates[3] / part:,.0f}", f"{len(waits):,}", *figures)
