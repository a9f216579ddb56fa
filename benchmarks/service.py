"""The service on a real broker, against bare consumption of the same topic."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from statistics import median

import httpx
from aiokafka import AIOKafkaConsumer

from common import ROOT, default_baseline, header, row, stlwatch, timed

STREAMS = 16_667
SAMPLES = 60 * STREAMS


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def until(check):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, httpx.TransportError):
            if result := check():
                return result
        time.sleep(0.1)
    raise TimeoutError


async def bare_rate(address):
    options = {"auto_offset_reset": "earliest", "max_partition_fetch_bytes": 4 << 20}
    async with AIOKafkaConsumer("stlwatch.samples", bootstrap_servers=address, **options) as consumer:
        await consumer.getone()
        began, count = time.perf_counter(), 1
        while count < SAMPLES:
            count += sum(map(len, (await consumer.getmany(timeout_ms=200, max_records=20_000)).values()))
        return SAMPLES / (time.perf_counter() - began)


def measure(address, folder, explain):
    port, bare = free_port(), max(asyncio.run(bare_rate(address)) for _ in range(2))
    options = (
        "--kafka",
        address,
        "--group",
        explain,
        "--state",
        f"{folder}/{explain}",
        "--port",
        port,
        "--explain",
        explain,
    )
    with (
        running(sys.executable, "-m", "stlwatch", "serve", "acas-xu", *options),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):
        first = until(lambda: client.get("/api/status").json()["samples"])
        seconds, _ = timed(lambda: until(lambda: client.get("/api/status").json()["samples"] == SAMPLES))
        rate = (SAMPLES - first) / seconds

        def reply_time(path):
            return median(timed(lambda: client.get(path).raise_for_status())[0] for _ in range(15))

        replies = [f"{1000 * reply_time(path):.0f} ms" for path in ("/metrics", "/api/events?limit=1000")]
    row(explain, f"{rate:,.0f}", f"{bare:,.0f}", f"{rate / bare:.2f}", *replies)


if __name__ == "__main__":
    default_baseline("acas-xu")
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        running(ROOT / "deploy" / "local-kafka", "--port", port, "--dir", folder),
    ):
        until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
        seconds, _ = stlwatch("simulate", "acas-xu", "--streams", STREAMS, "--kafka", f"127.0.0.1:{port}")
        header("`--explain`", "Records a second", "Bare aiokafka", "Ratio", "`/metrics`", "1,000 events")
        for explain in ("none", "all"):
            measure(f"127.0.0.1:{port}", folder, explain)
        print(f"\n`simulate --kafka` published them in {seconds:.0f} s.")
