"""How the archives in this folder were made, with release 0.3.0 installed: `python record.py HOST:PORT`.

Never make them again. Their worth is that an old release wrote them.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import httpx
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

HERE, KAFKA, URL = Path(__file__).resolve().parent, sys.argv[1], "http://127.0.0.1:8765"
REQUIREMENTS = """
recovers = "pressure > 6 implies eventually[0,3](pressure < 6)"
never-ran-dry = "historically(flow > 15)"
"""


def stlwatch(*arguments):
    command = [sys.executable, "-m", "stlwatch", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


async def until(check):
    while True:
        try:
            if check():
                return
        except httpx.TransportError:
            pass
        await asyncio.sleep(0.3)


def status():
    return httpx.get(f"{URL}/api/status").json()


async def read(topic):
    async with AIOKafkaConsumer(topic, bootstrap_servers=KAFKA, auto_offset_reset="earliest") as consumer:
        ends = await consumer.end_offsets([TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])
        found = []
        while len(found) < sum(ends.values()):
            found += [each for part in (await consumer.getmany(timeout_ms=200)).values() for each in part]
    return found


def listed(records, folder):
    """Each value is a file, since some are not text."""
    Path(folder).mkdir()
    for record in records:
        Path(folder, str(record.offset)).write_bytes(record.value)
    return [{"offset": record.offset, "key": record.key.decode()} for record in records]


async def record(name, system, fault, admin, producer):
    topic, group, sent = name, f"{name}.readers", 0
    await admin.create_topics([NewTopic(topic, 1, 1)])
    stlwatch("learn", system, "--streams", 240, "--steps", 40, "--anchors", 4, "--out", "baseline.stlw")

    def simulated(*options):
        return stlwatch("simulate", system, "--steps", 40, "--decisions", "--out", "-", *options).splitlines()

    async def send(lines):
        nonlocal sent
        for line in lines:
            await producer.send(topic, line, json.loads(line)["stream"].encode())
        sent += len(lines)
        await producer.flush()
        await until(lambda: httpx.get(f"{URL}/readyz").is_success)
        while [each.offset for each in (await admin.list_consumer_group_offsets(group)).values()] != [sent]:
            await asyncio.sleep(0.3)

    def serve(state):
        options = ["--kafka", KAFKA, "--topic", topic, "--group", group, "--baseline", "baseline.stlw"]
        options += ["--state", state, "--port", "8765"]
        return subprocess.Popen([sys.executable, "-m", "stlwatch", "serve", system, *options])

    def is_idle():
        return "stlwatch_searches_waiting 0.0" in httpx.get(f"{URL}/metrics").text

    service = serve("state")
    await send(simulated("--streams", 12, "--seed", 1))
    await until(is_idle)
    await asyncio.sleep(3)
    stlwatch("accept", URL)
    await send([*simulated("--streams", 60, "--seed", 2, "--start", 100), b'{"stream": "broken", "time": 1}'])
    await until(is_idle)
    await asyncio.sleep(3)
    # With its worker stopped, the searches of the faulty traffic wait.
    subprocess.run(["pkill", "-STOP", "-P", str(service.pid), "-f", "spawn_main"], check=True)
    faulty = simulated("--streams", 100, "--seed", 3, "--start", 200, "--fault", fault)
    await send(faulty[:3000])
    await asyncio.sleep(3)
    held = {"status": status(), "certificate": httpx.get(f"{URL}/api/certificate").json()}
    assert held["status"]["drift"]["episodes"] and not is_idle()
    service.send_signal(signal.SIGTERM)
    assert service.wait() == 0

    (commit,) = (await admin.list_consumer_group_offsets(group)).values()
    place = json.loads(commit.metadata)["place"]
    # What compaction would leave of the topic.
    checkpoints = [each for each in await read(f"{topic}.checkpoints") if each.offset >= place["first"]]
    held |= {
        "group": group,
        "commit": {"offset": commit.offset, "metadata": commit.metadata},
        "checkpoints": listed(checkpoints, "checkpoints"),
        "shared": listed(await read(f"{topic}.shared"), "shared"),
        "events": json.loads(stlwatch("query", "state", "--after", 0, "--limit", 10**6, "--json")),
    }
    shutil.copytree("state", "resumed")
    service = serve("resumed")
    await send(faulty[3000:])
    await until(is_idle)
    await asyncio.sleep(3)
    service.send_signal(signal.SIGTERM)
    assert service.wait() == 0
    later = json.loads(stlwatch("query", "resumed", "--after", 0, "--limit", 10**6, "--json"))
    held["later_events"] = later[len(held["events"]) :]
    Path("later_samples.jsonl").write_bytes(b"\n".join(faulty[3000:]) + b"\n")
    Path("held.json").write_text(json.dumps(held))
    shutil.rmtree("resumed")
    shutil.rmtree("__pycache__", ignore_errors=True)
    with tarfile.open(HERE / f"{name}.tar.xz", "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)


async def main():
    os.environ["STLWATCH_TOKEN"] = "a token"
    admin = AIOKafkaAdminClient(bootstrap_servers=KAFKA)
    await admin.start()
    async with AIOKafkaProducer(bootstrap_servers=KAFKA) as producer:
        os.chdir(tempfile.mkdtemp())
        await record("transmission", "transmission", "trailer", admin, producer)
        os.chdir(tempfile.mkdtemp())
        pump = HERE.parents[2] / "examples" / "pump"
        for file in ("pump_model.py", "pump_world.py"):
            shutil.copy(pump / file, ".")
        Path("pump.toml").write_text((pump / "simulated.toml").read_text() + REQUIREMENTS)
        await record("pump", "pump.toml", "worn", admin, producer)
    await admin.close()


asyncio.run(main())
