import asyncio
import json
import random
import threading
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import to_builtins

from helpers.browsing import feed, live_monitor
from helpers.support import fleet_batch
from stlwatch.errors import InputError
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.events import Decision, Mismatch
from stlwatch.monitor.storage.event_query import EventFilter
from stlwatch.monitor.storage.event_store import EventStore
from stlwatch.monitor.web.jobs import MOST_UNFINISHED, Busy, Jobs
from stlwatch.times import parse_time


def test_pages_hold_exactly_the_events_that_match_in_either_direction(tmp_path):
    rng, events = random.Random(0), []
    for number in range(12_000):
        decision = rng.choices("abc", (900, 99, 1))[0]
        common = {"id": str(number), "stream": f"s\n{rng.randrange(3)}", "time": number + rng.uniform(-900, 900)}
        events.append(
            Mismatch(**common, decision=decision, reported="z")
            if rng.random() < 0.05
            else Decision(**common, decision=decision, previous="z", anchor=None)
        )
    choices = {"type": ["decision", "mismatch", "drift"], "stream": ["s\n0", "none"], "decision": "abc"}
    choices |= {"since": [0, 4000, 11_000], "until": [2000, 9000]}
    with closing(EventStore(tmp_path, writing=True)) as event_store:
        event_store.write(EventBatch(events))
        for _ in range(40):
            wanted = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.4}
            expected = [
                event.id
                for event in events
                if all(getattr(event, name) == wanted[name] for name in wanted.keys() - {"since", "until"})
                and wanted.get("since", -1e9) <= event.time <= wanted.get("until", 1e9)
            ]
            limit, back, forth = 1 + len(expected) // rng.choice((1, 3, 20)), [], []
            pages = [event_store.page(EventFilter(**wanted, limit=limit))]
            while pages[-1].before:
                pages.append(event_store.page(EventFilter(**wanted, before=pages[-1].before, limit=limit)))
            back, after = [event["id"] for page in pages for event in page.events()], 0
            while (page := event_store.page(EventFilter(**wanted, after=after, limit=limit))).cursors:
                forth, after = forth + [event["id"] for event in page.events()], page.after
            assert forth == expected == back[::-1] and page.after == len(events)


async def test_a_client_pages_by_link_and_follows_from_where_it_was(cars, tmp_path):
    async with live_monitor(cars, tmp_path) as (live, client):
        events = await feed(live, fleet_batch(cars.system, streams=30))
        reply, found = await client.get("/api/events?type=decision&decision=2&since=5&limit=7"), []
        newest = reply.headers["Stlwatch-After"]
        while "next" in reply.links:
            found += reply.json()
            reply = await client.get(reply.url.join(reply.links["next"]["url"]))
        expected = [to_builtins(e) for e in events if e.type == "decision" and e.decision == "2" and e.time >= 5]
        assert (found + reply.json())[::-1] == expected and len(expected) > 14

        async def followed(count, **options):
            async with client.stream("GET", "/api/events/live?type=decision", **options) as stream:
                opened.set()
                lines = []
                async for line in stream.aiter_lines():
                    lines += [line.partition(": ")[2]] if line.startswith(("id", "data")) else []
                    if len(lines) == 2 * count:
                        break
            return lines[::2], [json.loads(body)["id"] for body in lines[1::2]]

        opened = asyncio.Event()
        following = asyncio.create_task(followed(10))
        await opened.wait()
        later = [e.id for e in await feed(live, fleet_batch(cars.system, streams=9)) if e.type == "decision"]
        cursors, ids = await following
        assert ids == later[:10] and int(cursors[0]) > int(newest)
        assert (await followed(3, headers={"Last-Event-ID": cursors[4]}))[1] == later[5:8]


async def test_a_page_waits_for_a_slow_disk_only_until_more_samples_come(cars, tmp_path, monkeypatch):
    disk, write = threading.Event(), EventStore.write
    async with live_monitor(cars, tmp_path) as (live, client):
        stored = [e for e in await feed(live, fleet_batch(cars.system, streams=2)) if e.type == "decision"]
        monkeypatch.setattr(EventStore, "write", lambda *arguments: disk.wait(120) and write(*arguments))
        queued = await live.feed(fleet_batch(cars.system, streams=3))
        asking = asyncio.create_task(client.events("decision"))
        while not (await asyncio.wait([asking], timeout=0.05))[0]:
            queued += await live.feed(fleet_batch(cars.system, streams=1, seed=len(queued)))
        assert len(asking.result()) == len(stored)
        asking = asyncio.create_task(client.events("decision"))
        assert (await client.get("/")).is_success and not asking.done()
        disk.set()
        assert (await asking)[0]["id"] == [event.id for event in queued if event.type == "decision"][-1]


async def test_a_job_explains_and_a_rule_is_scored_as_the_commands_do(cars, tmp_path, cli):
    async with live_monitor(cars, tmp_path) as (live, client):
        events = await feed(live, fleet_batch(cars.system, streams=30))
        decision = next(e for e in reversed(events) if e.type == "decision" and not e.anchor)
        started = await client.post("/api/jobs", params={"decision_id": decision.id})
        assert started.status_code == 202 and started.json()["state"] == "running"
        scoring = asyncio.create_task(client.json("/api/score", rule="speed > 60", decision="4"))
        while (job := await client.json(str(started.url.join(started.headers["Location"])), wait=30))["result"] is None:
            assert job["state"] == "running"
        assert (await client.post("/api/jobs", params={"decision_id": decision.id})).json() == job
        score = await scoring
        assert (await client.get("/api/score?rule=gear>1&decision=4")).status_code == 422

        def asked(source):
            arguments = ("query", source, "--explain", decision.id, "--attribute", "shap", "--json")
            return json.loads(cli(*arguments)), cli("query", source, "--score", "speed > 60", "--decision", "4")

        assert (answers := await asyncio.to_thread(asked, client.base_url)) == await asyncio.to_thread(asked, tmp_path)
    assert answers[0].pop("attribution")["signals"] == ["rpm", "speed", "throttle"] and answers[0] == job["result"]
    assert job["result"].items() <= json.loads(cli("explain", decision.id, "--state", tmp_path, "--json")).items()
    assert score.items() <= json.loads(cli("score", "transmission", "speed > 60", "--decision", "4", "--json")).items()


async def test_bad_requests_are_refused_with_the_cause(cars, tmp_path):
    async with live_monitor(cars, tmp_path) as (_, client):
        for path, code, cause in [
            ("/api/events?since=yesterday", 422, "not a time"),
            ("/api/events?until=nan", 422, "not a time"),
            (f"/api/events?before={2**70}", 422, "before"),
            ("/api/events/live?type=nonsense", 422, "choose from"),
            ("/api/event?id=none", 404, "no stored event"),
            ("/api/jobs/none", 404, "no job"),
            ("/api/attribution?decision_id=none", 404, "no stored decision"),
            ("/api/score?rule=speed&decision=1", 422, "cannot read the formula"),
            ("/api/coverage?minutes=nan", 422, "minutes"),
            ("/event?id=none", 404, "<h1>Not found"),
            ("/events?since=yesterday", 422, "not a time"),
        ]:
            reply = await client.get(path)
            assert (reply.status_code, cause in reply.text) == (code, True), path
            assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
        for host, code in {
            "localhost:80": 200,
            "[::1]:80": 200,
            "site.test": 421,
            "localhost.site.test:1": 421,
        }.items():
            assert (await client.get("/api/status", headers={"Host": host})).status_code == code


async def test_the_docs_describe_every_operation_and_every_page_shows_with_no_data(cars, tmp_path):
    async with live_monitor(cars, tmp_path) as (_, client):
        schema, docs = await client.json("/openapi.json"), (await client.get("/docs")).text
        assert all(f"<code>{path}</code>" in docs for path in schema["paths"]) and "/api/accept" in schema["paths"]
        assert all(operation["description"] for methods in schema["paths"].values() for operation in methods.values())
        for path in ("/", "/events", "/library", "/drift", "/docs"):
            text = (await client.get(path)).raise_for_status().text
            assert "Waiting for samples" in text and "://" not in text


async def test_jobs_are_bounded():
    jobs, go = Jobs(), asyncio.Event()
    started = [jobs.start(("wait", number), go.wait) for number in range(MOST_UNFINISHED)]
    with pytest.raises(Busy):
        jobs.start(("wait", "one more"), go.wait)
    assert jobs.start(("wait", 0), go.wait) is started[0]
    go.set()
    await asyncio.gather(*(job.wait() for job in started))
    assert await jobs.start(("wait", "one more"), go.wait).outcome()


@pytest.mark.parametrize("text", ["1e9", " 2001-09-09T01:46:40Z", "2001-09-09 01:46:40", "2001-09-09t03:46:40+02:00"])
def test_a_time_is_seconds_or_a_date(text):
    assert parse_time(text) == 1e9


@given(st.text("0123456789-+:.TZWenaif \x00²", max_size=30))
def test_any_text_is_a_finite_time_or_a_clear_error(text):
    try:
        seconds = parse_time(text)
    except InputError as error:
        assert "is not a time" in str(error)
    else:
        assert seconds is None or abs(seconds) < float("inf")
