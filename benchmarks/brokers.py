"""A real broker, a service on it, and a cheap way to load them."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import polars as pl
from aiokafka import AIOKafkaConsumer

from common import ROOT
from stlwatch.monitor.kafka.cluster import Cluster, create_topic
from stlwatch.monitor.kafka.settings import KafkaSettings

PARTITIONS = 4


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(check, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, httpx.TransportError):
            if result := check():
                return result
        time.sleep(0.1)
    raise TimeoutError


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def broker():
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        running(ROOT / "deploy" / "local-kafka", "--port", port, "--dir", folder),
    ):
        until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
        yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def service(address, topic, explain, system="acas-xu", *more):
    port = free_port()
    command = [sys.executable, "-m", "stlwatch", "serve", system, "--kafka", address, "--topic", topic, *more]
    with (
        tempfile.TemporaryDirectory() as folder,
        running(
            *command, "--port", port, "--explain", explain, "--state", folder, "--group", Path(folder).name
        ) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):
        yield process, client


def metrics(client, *names):
    """From one scrape, each summed over its labels."""
    lines = [line.split() for line in client.get("/metrics").text.splitlines()]
    return [sum(float(line[-1]) for line in lines if line[0].partition("{")[0] == f"stlwatch_{name}") for name in names]


def metric(client, name):
    return metrics(client, name)[0]


@contextlib.asynccontextmanager
async def producer(address, topic, **config):
    cluster = Cluster(KafkaSettings(kafka=address))
    async with cluster.admin() as admin:
        await create_topic(admin, topic, PARTITIONS, config)
    async with cluster.producer(max_batch_size=1_000_000) as started:
        yield started


def batches(sender, frame):
    """The frame's rows as record batches, each with its partition. They are built ahead, so sending costs little."""
    built = []
    by_stream = frame.with_columns(partition=pl.col("stream").hash() % PARTITIONS)
    for (partition,), part in by_stream.partition_by("partition", as_dict=True, include_key=False).items():
        built.append((batch := sender.create_batch(), partition))
        for key, value in zip(part["stream"].cast(pl.Binary), part.write_ndjson().encode().splitlines(), strict=True):
            if batch.append(key=key, value=value, timestamp=None) is None:
                built.append((batch := sender.create_batch(), partition))
                batch.append(key=key, value=value, timestamp=None)
    return built


async def send(sender, topic, built):
    return [await sender.send_batch(batch, topic, partition=partition) for batch, partition in built]


async def fill(address, topic, frame):
    async with producer(address, topic) as sender:
        for part in frame.iter_slices(20_000):
            await asyncio.gather(*await send(sender, topic, batches(sender, part)))


async def bare_rate(address, topic, samples):
    options = {"auto_offset_reset": "earliest", "max_partition_fetch_bytes": 4 << 20}
    async with AIOKafkaConsumer(topic, bootstrap_servers=address, **options) as consumer:
        await consumer.getone()
        began, count = time.perf_counter(), 1
        while count < samples:
            for records in (await consumer.getmany(timeout_ms=200, max_records=20_000)).values():
                count += len(records)
                for record in records:
                    json.loads(record.value)
        return samples / (time.perf_counter() - began)
