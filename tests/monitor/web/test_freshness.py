"""No page shows a verdict, a state or a certificate that no longer holds."""

import asyncio
import contextlib
import re
import time

from helpers.browsing import browsing, feed, live_monitor
from helpers.serving import records, serving
from helpers.support import fleet_batch
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.web import backend
from stlwatch.monitor.web.charts.dag import search_afresh

FAULT = "speed-kmh"


def healthy(system, **plan):
    return fleet_batch(system, **{"streams": 30} | plan)


def faulty(system):
    return fleet_batch(system, streams=30, fault=FAULT, start=100, seed=1)


def address(client, path, **query):
    return str(client.base_url.join(path).copy_with(params=query))


async def test_the_verdict_changes_under_a_selection_and_the_focus_and_a_held_list_says_so(cars, tmp_path):
    async with live_monitor(cars, tmp_path) as (live, client):
        await feed(live, healthy(cars.system))
        async with browsing(client.base_url) as page:
            await page.locator(".verdict h1").dblclick(position={"x": 60, "y": 15})
            await page.keyboard.press("Shift")
            await page.locator("a.state").focus()
            await page.locator("[data-live=decisions] tbody").hover()
            assert await page.evaluate("getSelection().toString()")
            rows = await page.inner_text("[data-live=decisions] tbody")

            await feed(live, faulty(cars.system))
            await page.get_by_role("heading", name="Outside known territory").wait_for()
            assert await page.inner_text("a.state:focus") == "Outside known territory"
            assert await page.get_by_text("Held still").is_visible()
            assert await page.inner_text("[data-live=decisions] tbody") == rows
            await page.mouse.move(0, 0)
            await page.get_by_text("Held still").wait_for(state="detached")
            assert await page.inner_text("[data-live=decisions] tbody") != rows


async def test_an_ended_episode_keeps_its_pictures_and_taints_only_its_own_decisions(cars, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "READING_SECONDS", 0.1)
    monkeypatch.setattr(backend, "SENDING_SECONDS", 0.5)
    monkeypatch.setattr(backend, "SENDING_PERIODS", 0)
    async with live_monitor(cars, tmp_path) as (live, client):
        before = await feed(live, healthy(cars.system))
        during = await feed(live, faulty(cars.system))
        await feed(live, healthy(cars.system, streams=200, start=300, seed=2))
        drift = (await client.events("drift"))[-1]
        await asyncio.sleep(0.6)

        async def three_streams():
            for part in healthy(cars.system, streams=3, steps=1000, start=1000, lockstep=True, seed=3).parts(3):
                await live.feed(part)
                await asyncio.sleep(0.1)

        sending = asyncio.create_task(three_streams())
        async with browsing(client.base_url) as page:
            tile = page.locator(".tile", has_text="Streams sending now")
            await tile.get_by_text("3", exact=True).wait_for()
            sending.cancel()
            assert "263 seen in all" in await tile.inner_text()
            assert await page.locator(".alerts .chip", has_text="drift").all_inner_texts() == ["drift, over"]

            await page.goto(address(client, "/event", id=drift["id"]))
            assert await page.inner_text("h1 .chip") == "over"
            assert await page.get_by_label("speed over time").is_visible()
            assert await page.get_by_label("speed before and after").is_visible()

            tainted = [e for e in during if e.type == "decision" and e.stream in drift["streams"] and e.anchor][-1]
            await page.goto(address(client, "/event", id=tainted.id))
            assert "this stream was drifting" in await page.inner_text(".doubts")
            assert not await page.locator("[data-live=rules] .chip.good").count()
            sound = next(event for event in before if event.type == "decision" and event.anchor)
            await page.goto(address(client, "/event", id=sound.id))
            assert "drift" not in await page.inner_text("[data-live=doubts]")


async def test_a_page_that_is_no_longer_served_says_so(cars, tmp_path):
    async with live_monitor(cars, tmp_path / "first") as (live, client):
        await feed(live, faulty(cars.system))
        url = address(client, "/event", id=(await client.events("drift"))[0]["id"])
        async with live_monitor(cars, tmp_path / "second") as (_, restarted), browsing(client.base_url) as page:
            await page.goto(url)
            assert "open" in await page.inner_text("h1 .chip")
            refusal = await restarted.get(url.replace(str(client.base_url), ""))
            await page.route("**/event?*", lambda route: route.fulfill(status=refusal.status_code, body=refusal.text))
            await page.get_by_text("This page is no longer served").wait_for()
            assert await page.evaluate("getComputedStyle(document.querySelector('main')).filter") == "grayscale(1)"


def test_the_marked_path_of_every_search_ends_in_its_rule(cars):
    firings, drawn = Engine(cars).feed(healthy(cars.system, streams=4)).firings, 0
    for firing in (firings[at] for at in range(min(12, len(firings.events))) if firings.full[at]):
        explanation, dag = search_afresh(cars, cars.manifest.settings, firing)
        if not (dag and explanation.formula):
            continue
        *path, last = sorted((box for box in dag.boxes if box.is_best), key=lambda box: box.x)
        sides = [{(t.signal, t.above) for t in parse_formula(box.formula).terms} for box in (*path, last)]
        assert last.formula == explanation.formula
        assert all(earlier <= sides[-1] for earlier in sides)
        assert sum(is_marked for _, is_marked in dag.edges) == len(path)
        drawn += 1
    assert drawn >= 4


async def test_a_real_service_through_a_broker_outage_and_a_restart(cars, broker, topic, tmp_path, monkeypatch):
    start = round(time.time()) - 200
    await topic.publish(records(cars.system, streams=30, start=start))
    async with contextlib.AsyncExitStack() as stack:
        process, client = await stack.enter_async_context(
            serving("transmission", topic, tmp_path / "state", "--explain", "none")
        )
        await client.until_samples(1800)
        page = await stack.enter_async_context(browsing(client.base_url))
        assert await page.inner_text("h1") == "In known territory"

        await asyncio.to_thread(broker.stop)
        try:
            await page.get_by_role("heading", name="Not reading samples").wait_for()
        finally:
            await asyncio.to_thread(broker.start)
        await topic.publish(records(cars.system, streams=30, fault=FAULT, start=start + 100, seed=1))
        await page.get_by_role("heading", name="Outside known territory").wait_for()
        assert re.search(
            rf"speed reads as if .* since {time.gmtime(start + 100).tm_year}-\d\d-\d\d \d\d:\d\d:\d\dZ",
            await page.inner_text(".verdict"),
        )
        await topic.until_committed(3600)
        await page.get_by_role("link", name="See before and after").first.click()

        process.kill()
        await page.get_by_text("The service does not answer").wait_for()
        monkeypatch.setattr("helpers.serving.free_port", lambda: client.base_url.port)
        await stack.enter_async_context(serving("transmission", topic, tmp_path / "state", "--explain", "none"))
        await client.until_ready()
        await page.locator(".lost").wait_for(state="hidden")
        assert (await page.reload()).ok
        assert "open" in await page.inner_text("h1 .chip")
        assert await page.get_by_label("speed over time").is_visible()
