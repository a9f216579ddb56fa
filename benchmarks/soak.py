"""The service's memory over ten minutes, with 100,000 live streams that come and go. Linux only."""

import asyncio
import re
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from brokers import batches, broker, metric, producer, send, service, until
from common import default_baseline, header, row

LIVE, STEPS, SAMPLES_A_SECOND = 100_000, 60, 50_000
MINUTES = int(sys.argv[1]) if len(sys.argv) > 1 else 10


def resident_mib(pid, field):
    """Of a process and its children. Shared pages count once for each."""
    children = [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    own = int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
    return own + sum(resident_mib(child, field) for child in children)


def rounds(system):
    """Each has a sample of every live stream. In each, a sixtieth of the streams end and as many begin."""
    values, _ = system.simulator(np.random.default_rng(0), LIVE, STEPS, {}, 0)
    slots = np.arange(LIVE)
    for number in range(sys.maxsize):
        life, step = np.divmod(number + slots % STEPS, STEPS)
        signals = {signal.name: values[slots, step, at] for at, signal in enumerate(system.signals)}
        yield pl.DataFrame({"slot": slots, "life": life, "time": float(number)} | signals).select(
            pl.format("aircraft-{}-{}", "slot", "life").alias("stream"), pl.exclude("slot", "life")
        )


async def soak(address, system):
    parts = (part for frame in rounds(system) for part in frame.iter_slices(SAMPLES_A_SECOND // 2))
    async with producer(address, "soak", **{"retention.bytes": 1 << 29, "segment.bytes": 1 << 27}) as sender:
        with service(address, "soak", "all") as (process, client):
            until(lambda: client.get("/readyz").is_success)
            header("Minute", "Samples", "Streams remembered", "Mean resident MiB", "Peak so far")
            began, sizes = time.monotonic(), []
            for number in range(1, 120 * MINUTES + 1):
                await asyncio.gather(*await send(sender, "soak", batches(sender, next(parts))))
                await asyncio.sleep(began + number / 2 - time.monotonic())
                sizes.append(resident_mib(process.pid, "VmRSS"))
                if number % 120 == 0:
                    figures = [metric(client, "samples_total"), metric(client, "streams"), np.mean(sizes[-120:])]
                    row(number // 120, *(f"{each:,.0f}" for each in [*figures, resident_mib(process.pid, "VmHWM")]))


if __name__ == "__main__":
    with broker() as address:
        asyncio.run(soak(address, default_baseline("acas-xu").system))
