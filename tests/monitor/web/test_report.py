import re

import numpy as np
import pytest

from helpers.browsing import browsing, serious_findings
from helpers.support import fleet_batch
from stlwatch import Monitor, System, learn
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.monitor.replay import replay, searcher
from stlwatch.monitor.web import report
from stlwatch.monitor.web.page_context import section_id


@pytest.fixture(scope="module")
def replayed(cars, tmp_path_factory):
    """The report's address, its engine and its events."""
    batch = fleet_batch(cars.system, streams=160, fault="speed-kmh", fault_from_stream=100)
    settings, engine = cars.manifest.settings, Engine(cars)
    offline, events = report.OfflineReport(engine, settings, "cars.jsonl"), []
    with searcher(cars, None, settings, workers=1) as search, pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "CHANGE_PAGES", 1)
        for result in replay(engine, offline.watch([(batch, 1.0)]), search, 3):
            offline.write(result)
            events += result.events
        assert events == [e for result in replay(Engine(cars), [(batch, 1.0)], search, 3) for e in result.events]
        # The rule of the last decision that cites one turns out to be wrong on many windows.
        cited = [event.anchor for event in events if event.type == "decision" and event.anchor][-1]
        engine.library.tallies[0, [anchor.id for anchor in engine.library.anchors].index(cited)] += 10_000
        offline.save(file := tmp_path_factory.mktemp("report") / "report.html", [("data", "cars.jsonl")])
    return file.as_uri(), engine, events


async def listed(page):
    return await page.locator("#events tbody tr:visible").evaluate_all(
        "all => all.map(row => JSON.parse(row.dataset.event))"
    )


async def test_every_link_leads_to_what_it_says(replayed):
    address, _, events = replayed
    drift = next(event for event in events if event.type == "drift")
    async with browsing(address) as page:
        assert await page.inner_text("h1:visible") == "Outside known territory"
        assert "Provenance" in await page.inner_text("#overview")
        assert await page.locator("#overview .spot").count() >= 50
        await page.get_by_role("link", name="Events", exact=True).click()
        times = [time for *_, time in await listed(page)]
        assert times == sorted(times, reverse=True)
        await page.get_by_label("Type").select_option("explanation")
        await page.get_by_label("From").fill(" 0 s ")
        assert len(await listed(page)) == 3
        await page.get_by_label("Stream", exact=True).fill("no such stream")

        await page.get_by_role("link", name="Overview").click()
        await page.get_by_role("link", name="See before and after").first.click()
        assert await page.get_by_role("img", name="speed before and after").is_visible()
        await page.get_by_role("link", name="decisions since").click()
        rows = await listed(page)
        assert {kind for kind, *_ in rows} == {"decision"}
        assert min(time for *_, time in rows) >= drift.since
        await page.get_by_role("link", name="Events", exact=True).click()
        assert len(await listed(page)) == len(times)

        links = await page.eval_on_selector_all("a[href]", "all => all.map(a => a.getAttribute('href').split('?')[0])")
        ids = await page.eval_on_selector_all("[id]", "all => all.map(each => '#' + each.id)")
        assert set(links) <= set(ids)
        assert len(ids) == len(set(ids))
        for link in await page.locator("a", has_text="See before and after").all():
            assert await page.locator(f"{await link.get_attribute('href')} path.after").count()


async def test_no_decision_shows_an_unreliable_rule_in_green(replayed):
    async with browsing(replayed[0]) as page:
        unreliable = await page.locator("[data-whole] tbody tr").evaluate_all("all => all.map(row => row.id)")
        cards = [page.locator("[data-live=rules] .card", has_text=rule) for rule in unreliable]
        texts = [text for card in cards for text in await card.all_text_contents()]
        assert texts
        assert all("do not rely on it" in text for text in texts)
        assert not await page.locator(".page:has(.doubts) [data-live=rules] .chip.good").count()


async def test_each_kind_of_page_prints_whole(replayed):
    address, _, events = replayed
    cut_off = """() => [...document.querySelectorAll(".current :is(.dag, .clamp, .plot, table, p)")].filter(each =>
        each.getBoundingClientRect().right > innerWidth + 1
        || (each.matches(".clamp") && each.scrollHeight > each.clientHeight + 1)).map(each => each.outerHTML)"""
    async with browsing(address) as page:
        searched = await page.locator(".page:has(.dag)").first.get_attribute("id")
        stream = await page.locator(".page:has(.timeline)").first.get_attribute("id")
        drift = section_id(next(event.id for event in events if event.type == "drift"))
        # The width of an A4 page within its margins.
        await page.set_viewport_size({"width": 700, "height": 1000})
        await page.emulate_media(media="print")
        for name in ("overview", "streams", "library", "drift", drift, stream, searched, "events?type=drift"):
            await page.goto(f"{address}#{name}")
            assert await page.evaluate(cut_off) == []


async def test_one_machine_with_no_model_starts_at_its_signals_and_hears_of_no_anchor(tmp_path):
    def run(seed, gain=1.0):
        rng = np.random.default_rng(seed)
        flow = 20 + 5 * np.sin(np.arange(3000) / 15) + rng.normal(0, 0.1, 3000)
        pressure = flow / 4 + rng.normal(0, 0.02, 3000)
        return {
            "time": 1.8e9 + np.arange(3000),
            "flow": flow,
            "pressure": pressure * np.where(np.arange(3000) < 2000, 1, gain),
        }

    system = System(signals={"flow": "l/s", "pressure": "bar"}, period=1, requirements={"safe": "pressure < 9"})
    monitor = Monitor(system, learn(system, run(0)))
    offline = report.OfflineReport(monitor.engine, monitor.search, "pump.csv")
    for batch in monitor.replay(offline.watch(Recordings(run(1, gain=1.6)).pieces(system))):
        offline.write(batch)
    offline.save(file := tmp_path / "report.html")
    async with browsing(file.as_uri()) as page:
        assert await page.get_by_role("img", name="pressure over time").is_visible()
        assert await page.locator("#overview .timeline .mark").count()
        assert not re.search("anchor|decision|rule", await page.text_content("main"), re.IGNORECASE)
        assert await serious_findings(page) == []


MARKED_PATHS = """() => [...document.querySelectorAll(".current .dag")].map(graph => {
  const boxes = [...graph.querySelectorAll("g.best")];
  const boxAt = ({x, y}) => {
    const point = new DOMPoint(x, y).matrixTransform(graph.getScreenCTM());
    const box = boxes.find(each => {
      const {left, right, top, bottom} = each.querySelector("rect").getBoundingClientRect();
      return left - 2 <= point.x && point.x <= right + 2 && top <= point.y && point.y <= bottom;
    });
    return box.querySelector("title").textContent + (box.matches(".rule") ? " (the rule)" : "");
  };
  const ends = edge => [0, edge.getTotalLength()].map(length => boxAt(edge.getPointAtLength(length)));
  return [...graph.querySelectorAll("path.best")].map(ends);
})"""


async def test_the_marked_path_of_a_search_leads_to_the_stated_rule(replayed):
    address, _, events = replayed
    searched = [each for each in events if each.type == "explanation" and each.source in ("fleet", "local")]
    assert searched
    async with browsing(address) as page:
        for explanation in searched:
            await page.goto(f"{address}#{section_id(explanation.decision_id)}")
            await page.locator(".current .dag").wait_for()
            assert await page.locator(".current details pre").first.text_content() == explanation.formula
            (edges,) = await page.evaluate(MARKED_PATHS)
            following, box = dict(edges), "true"
            while box in following:
                box = following.pop(box)
                assert set(re.findall(r"\w+ [<>]", box)) <= set(re.findall(r"\w+ [<>]", explanation.formula))
            assert box == f"{explanation.formula} (the rule)"
            assert not following
