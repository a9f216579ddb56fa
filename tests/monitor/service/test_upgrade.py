"""What release 0.3.0 stored opens whole. Expected values are what that release reported, and went on to do."""

import io
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition

from helpers.serving import eventually, running, stored
from helpers.support import ROOT
from stlwatch.errors import InputError
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.kafka.cluster import create_topic
from stlwatch.monitor.storage import archive
from stlwatch.monitor.storage.baseline_files import load_baseline
from stlwatch.monitor.storage.checkpoint import Checkpoint
from stlwatch.monitor.storage.event_store import EventStore
from stlwatch.simulators.catalog import load_system


@pytest.fixture(params=["transmission", "pump"])
def old(request, tmp_path):
    with tarfile.open(ROOT / "tests" / "golden" / "release_0_3_0" / f"{request.param}.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    system = load_system(tmp_path / "pump.toml" if request.param == "pump" else request.param)
    held = json.loads((tmp_path / "held.json").read_text())
    held["status"]["rejections"] = {cause: count for cause, count in held["status"]["rejections"].items() if count}
    edit_run(tmp_path / "state", system=system.source)
    return SimpleNamespace(folder=tmp_path, system=system, **held)


def edit_run(folder, **changes):
    """The folder names the place of its system's file, and the cluster that it read. Both differ here."""
    with closing(sqlite3.connect(folder / "stlwatch.db")) as db, db:
        (run,) = db.execute("SELECT run FROM checkpoint").fetchone()
        db.execute("UPDATE checkpoint SET run = ?", (json.dumps(json.loads(run) | changes),))


def like(expected, found):
    """`found`, without the fields that have been added since."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {name: like(value, found.get(name)) for name, value in expected.items()}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(like, expected, found))
    return found


def waiting(old):
    answered = {event["decision_id"] for event in old.events if event["type"] == "explanation"}
    return {each["id"] for each in old.events if each["type"] == "decision" and not each["anchor"]} - answered


def test_the_commands_read_its_state_folder_and_leave_it_as_it_is(old, cli):
    state = old.folder / "state"
    before = (state / "stlwatch.db").read_bytes()
    expected = old.status | {"certificate": old.certificate}
    assert like(expected, json.loads(cli("status", state, "--json"))) == expected
    assert json.loads(cli("query", state, "--after", 0, "--limit", 10**6, "--json")) == old.events
    assert json.loads(cli("query", state, "--explain", min(waiting(old)), "--json"))["summary"]
    assert "wrote" in cli("accept", "--state", state, "--out", old.folder / "accepted.stlw")
    assert (state / "stlwatch.db").read_bytes() == before


def test_its_checkpoint_is_the_same_after_being_written_again(old):
    with closing(EventStore(old.folder / "state")) as event_store:
        run, checkpoint = event_store.checkpoint()
    checkpoint.write(file := io.BytesIO())
    again = Checkpoint.from_bytes(file.getvalue())
    (engine := Engine(load_baseline(old.system, old.folder / "state" / run.baseline))).restore(again.engine)
    assert like(old.status, engine.status().model_dump(mode="json")) == old.status
    assert {event["id"] for event in json.loads(again.pending.searches.events)} == waiting(old)
    assert again.engine.candidates.candidates
    assert again.group.shared_offset in (0, len(old.shared))


@pytest.mark.parametrize(("stored_form", "message"), [({"format": 99}, "has format 99"), ({"format": 2}, "is damaged")])
def test_a_checkpoint_that_cannot_be_read_says_why(stored_form, message):
    with pytest.raises(InputError, match=message):
        Checkpoint.from_bytes(archive.to_bytes(stored_form))


async def put_back(old, topic):
    """The topics and the commit, with every record at its old offset."""
    samples = TopicPartition(topic.name, 0)
    # If any of these were read again, it would be rejected.
    await topic.publish([(b"read", b"already")] * old.commit["offset"])
    async with topic.cluster().admin() as admin, topic.cluster().producer() as producer:
        for role in ("checkpoints", "shared"):
            await create_topic(admin, name := f"{topic.name}.{role}", 1)
            keys = {each["offset"]: each["key"].replace(old.group, topic.group) for each in getattr(old, role)}
            for offset in range(max(keys) + 1):
                value = (old.folder / role / str(offset)).read_bytes() if offset in keys else None
                await producer.send_and_wait(name, value, keys.get(offset, "compacted").encode())
    async with AIOKafkaConsumer(
        bootstrap_servers=topic.address, group_id=topic.group, enable_auto_commit=False
    ) as owner:
        owner.assign([samples])
        await owner.commit({samples: (old.commit["offset"], old.commit["metadata"])})


@pytest.mark.parametrize("source", ["folder", "topic"])
async def test_a_service_goes_on_as_that_release_did(old, topic, source):
    state, file, earlier = old.folder / "state", old.folder / "baseline.stlw", old.events
    if source == "folder":
        # With no commit and no copy on a topic, the folder is all that there is to go by.
        await topic.publish([(b"read", b"already")] * old.commit["offset"])
        async with topic.cluster().admin() as admin:
            cluster = (await admin.describe_cluster())["cluster_id"]
        edit_run(state, offsets={f"{cluster}/{topic.name}/0": old.commit["offset"]})
    else:
        await put_back(old, topic)
        shutil.rmtree(state)
        earlier = []
    later = (old.folder / "later_samples.jsonl").read_bytes().splitlines()

    async with running(load_baseline(old.system, file), topic, state=state, baseline=file, explain="all") as (
        _,
        client,
    ):
        await client.until_ready()
        status = await client.json("/api/status")
        assert like(old.status["drift"]["episodes"], status["drift"]["episodes"]) == old.status["drift"]["episodes"]
        assert status["streams"] == old.status["streams"]
        assert {each["id"] for each in status["anchors"]} >= {each["id"] for each in old.status["anchors"]}
        await topic.publish([(json.loads(line)["stream"].encode(), line) for line in later])
        await topic.until_committed(old.commit["offset"] + len(later))

        async def all_answered():
            return waiting(old) <= {event["decision_id"] for event in await client.events("explanation")}

        await eventually(all_answered)

    events = stored(state, None)
    assert events[: len(earlier)] == earlier
    # That release also cited anchors that were not certified for a change. Any other citation must stand.
    scoped = {anchor["id"] for anchor in old.status["anchors"] if anchor["previous"]}
    for event in old.later_events:
        if event["type"] == "decision" and event["anchor"] and event["anchor"] not in scoped:
            del event["anchor"]
    for kind in ("decision", "uncovered", "violation", "mismatch", "rejected", "suspect"):
        expected = [event for event in old.later_events if event["type"] == kind]
        assert like(expected, [event for event in events[len(earlier) :] if event["type"] == kind]) == expected
