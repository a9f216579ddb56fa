import contextlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.browsing import browsing, feed, live_monitor, serious_findings, wider_than_a_phone
from helpers.support import TERM, fleet_batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.web import backend
from stlwatch.monitor.web.charts.encounter import encounter
from stlwatch.monitor.web.charts.scale import Scale
from stlwatch.monitor.web.page_context import PageContext, ServiceHealth, section_id
from stlwatch.monitor.web.report import OfflineReport
from stlwatch.monitor.web.timeline import Reading, stretches
from stlwatch.system import Guard


async def test_the_overview_leads_to_a_decision_an_episode_and_a_stream(drones, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "READING_SECONDS", 0.2)
    async with contextlib.AsyncExitStack() as service:
        live, client = await service.enter_async_context(live_monitor(drones, tmp_path))
        async with browsing(client.base_url) as page:

            async def assert_it_is_usable():
                await page.locator(".pending").first.wait_for(state="detached")
                assert await wider_than_a_phone(page) == []
                assert await serious_findings(page) == []

            assert await page.inner_text("h1") == "Waiting for samples"
            events = await feed(live, fleet_batch(drones.system, streams=150, seed=3))
            await page.get_by_role("heading", name="In known territory").wait_for()
            await page.get_by_label("Evidence of drift over time").wait_for()

            cited = next(event for event in events if event.type == "decision" and event.anchor)
            await page.goto(str(client.base_url.join("/event").copy_with(params={"id": cited.id})))
            explanation = await client.json("/api/explanation", decision_id=cited.id)
            await page.locator(".pending").first.wait_for(state="detached")
            assert await page.locator("[data-live=why] .headline").first.inner_text() in explanation["summary"]
            assert await page.text_content("[data-live=rules] pre") == explanation["formula"]
            terms = await page.locator(".band title").all_text_contents()
            assert sorted(terms) == sorted(explanation["formula"].split(" and "))
            for band in await page.locator(".band").all():
                await assert_the_band_holds_its_samples(band)
            assert await page.get_by_label("The encounter from above").is_visible()
            await page.get_by_role("button", name="Prove the tolerance").click()
            await page.get_by_role("button", name="Search for another rule").click()
            await page.get_by_role("link", name="shap").click()
            await page.locator(".heat.for").first.wait_for()
            await page.locator(".dag .rule").wait_for()
            assert "Proved:" in await page.inner_text(".proof")
            assert "Derived signals have no heat" in await page.inner_text(".window")
            assert await page.locator(".band rect").first.evaluate("each => getComputedStyle(each).fillOpacity") != "0"
            await assert_it_is_usable()
            await page.get_by_role("link", name="lime").click()
            await page.get_by_text("No heat map is drawn").wait_for()
            assert not await page.locator(".heat").count()

            await feed(live, fleet_batch(drones.system, streams=100, fault="rho-metres", start=300))
            await page.get_by_role("link", name="Overview").click()
            assert "rho reads as if multiplied by 0." in await page.inner_text(".verdict")
            await assert_it_is_usable()
            await page.get_by_role("link", name="See before and after").first.click()
            assert "Drift in rho" in await page.inner_text("h1")
            await page.locator("[data-live=culprit] path.repaired").wait_for(state="visible")
            await assert_it_is_usable()
            await page.locator(".title a.name").first.click()
            await page.get_by_label("The advisory over time").wait_for(state="visible")
            await assert_it_is_usable()

            await page.get_by_role("link", name="Library").click()
            # A click returns before the next page has its styles.
            await page.wait_for_url("**/library")
            assert await page.evaluate("document.documentElement.scrollHeight") < 4000
            await page.get_by_label("Show the rules for").select_option("WL")
            listed = await page.locator("table.library tbody tr:visible").evaluate_all("all => all.map(row => row.id)")
            assert {name for name in listed if name[0] == "a"} == {a.id for a in drones.anchors if a.decision == "WL"}
            await page.get_by_text("Score a rule").click()
            await page.get_by_label("Rule", exact=True).fill("rho > 50000")
            await page.get_by_role("button", name="Score").click()
            assert "not on live traffic" in await page.inner_text("[data-live=score] .notice")
            await assert_it_is_usable()
            for name in ("Streams", "Events", "Drift", "API"):
                await page.get_by_role("link", name=name, exact=True).click()
                await assert_it_is_usable()

            await page.get_by_role("link", name="Overview").click()
            await service.aclose()
            await page.get_by_text("The service does not answer").wait_for()


async def assert_the_band_holds_its_samples(band):
    """In pixels: the term holds, so all or some of the dots above its interval lie in its shading."""
    operator, newest, oldest, *_ = TERM.fullmatch(await band.locator("title").text_content()).groups()
    box = await band.locator("rect").bounding_box()
    dots = [await dot.bounding_box() for dot in await band.locator("xpath=..").locator(".dot").all()]
    centres = [(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2) for dot in reversed(dots)]
    read = [ago for ago, (x, _) in enumerate(centres) if box["x"] < x < box["x"] + box["width"]]
    assert read == list(range(int(newest), int(oldest) + 1))
    inside = [box["y"] - 1.5 <= centres[ago][1] <= box["y"] + box["height"] + 1.5 for ago in read]
    assert any(inside) if operator == "once" else all(inside)


async def test_violations_and_every_other_event_have_a_page_live_and_in_a_report(cars, tmp_path):
    def judge(raw, previous, decisions):
        return (decisions == 2).astype(np.int64), np.full(len(raw), 2, np.uint64)

    checks = {"requirements": {"slow": "speed < 70"}, "model_ranges": {"speed": (0, 50)}}
    system = replace(cars.system, guard=Guard("never third", ("safe", "violation"), judge), **checks)
    baseline, batch = replace(cars, system=system), fleet_batch(system, with_decisions=True, streams=20)
    batch = replace(batch, reported=np.where(batch.streams == 3, 0, batch.reported), problems={500: "no value"})
    async with live_monitor(baseline, tmp_path) as (live, client):
        events = await feed(live, batch)
        examples = {(event.type, getattr(event, "requirement", None)): event for event in events}
        assert len(examples) == 6
        pages = {key: await client.get("/event", params={"id": event.id}) for key, event in examples.items()}
        assert all(page.is_success for page in pages.values())
        assert "The window" in pages["violation", "never third"].text
        assert "The window" not in pages["violation", "slow"].text
        assert "out of range: speed" in (await client.get("/events?type=decision")).text
        failing = np.count_nonzero(np.delete(batch.values[:, 1], 500) >= 70)
        assert f'{{requirement="slow",verdict="fails"}} {failing}.0' in (await client.get("/metrics")).text
        assert "Violations" in (await client.get("/")).text

    offline = OfflineReport(engine := Engine(baseline), cars.manifest.settings.model_copy(update={"budget": 1}), "a")
    offline.write(engine.feed(batch))
    offline.save(file := tmp_path / "report.html")
    violations = [event for event in events if event.type == "violation"][-5:]
    assert all(f'id="{section_id(event.id)}"' in file.read_text() for event in violations)


@pytest.mark.parametrize(
    ("problem", "silent_seconds", "headline"),
    [(None, 1, "In known territory"), ("no broker", 1, "Not reading samples"), (None, 600, "No recent samples")],
)
def test_a_service_that_hears_nothing_gives_no_all_clear(cars, problem, silent_seconds, headline):
    (engine := Engine(cars)).feed(fleet_batch(cars.system, streams=20))
    context = PageContext(
        cars, engine.status(), engine.novelty.certificate(), [], ServiceHealth(problem, 0, silent_seconds, None)
    )
    assert context.verdict.headline == headline


def test_a_failing_requirement_gives_no_all_clear(cars):
    engine = Engine(replace(cars, system=replace(cars.system, requirements={"slow": "speed < 5"})))
    engine.feed(fleet_batch(cars.system, streams=20))
    assert (
        PageContext(cars, engine.status(), engine.novelty.certificate(), []).verdict.headline == "A requirement fails"
    )


def test_an_intruder_on_the_left_and_a_left_turn_are_drawn_on_the_left(acas_xu):
    crossing = np.array([[4000 * 2**0.5, np.pi / 4, -np.pi / 2, 200, 200, 0]])
    view = encounter(acas_xu, crossing, "SL")
    assert view.intruder[0] < view.own[0] and view.intruder[1] < view.own[1] and view.intruder_heading == 90
    assert view.seconds_to_closest == pytest.approx(20) and view.closest[0] == view.closest[1]
    assert float(view.advised_track.split("L")[-1].split()[0]) < view.own[0]


@given(st.lists(st.floats(-3e38, 3e38), min_size=1, max_size=4))
def test_any_values_fit_on_an_axis_with_distinct_ticks(values):
    scale = Scale.around(values)
    labels = [text for _, text in scale.ticks(4)]
    assert all(0 < scale(value) < 100 for value in values) and 1 <= len(labels) == len(set(labels))


@given(st.lists(st.integers(0, 50), min_size=2, max_size=400))
def test_stretches_lose_no_window(counts):
    totals = np.cumsum(counts).tolist()
    parts = stretches([Reading(at, total, 0, total, total, False) for at, total in enumerate(totals)])
    assert len(parts) <= 120 and sum(part.windows for part in parts) == sum(counts[1:])
