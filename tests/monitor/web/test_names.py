"""Users' names stay text."""

import asyncio
import csv
import io
import json
from dataclasses import replace

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from helpers.browsing import browsing, feed, live_monitor, wider_than_a_phone
from helpers.support import batch_of
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.replay import replay, searcher
from stlwatch.monitor.storage.baseline_files import load_baseline
from stlwatch.monitor.web.report import OfflineReport
from stlwatch.simulators.catalog import load_system

SIGNALS = ['"><u>level</u>', "=1+1'; DROP TABLE events; --"]
DECISIONS = ["</title><u>low</u>", '@SUM("A1")']
STREAMS = ["</script><u>x</u>" + "x" * 150, "' OR '1'='1", '=HYPERLINK("x");-2', "\t+1&a=b#%\x1b[2J", "{{ 7 * 7 }}"]


def rows(seed, names, steps, shift=0.0):
    values = np.random.default_rng(seed).normal(size=(steps, len(names), 2)) + np.array([0, shift])
    return [(name, step, *values[step, at].tolist()) for step in range(steps) for at, name in enumerate(names)]


def learn(folder, cli):
    (folder / "odd_names.py").write_text("decide = lambda x: (x[:, 0] > 0).astype(int)")
    (folder / "odd.toml").write_text(
        f"period = 1\nwindow = 2\ndecisions = {json.dumps(DECISIONS)}\n[signals]\n"
        + "".join(f'{json.dumps(name)} = "m"\n' for name in SIGNALS)
        + '[model]\npython = "odd_names:decide"\npick = "label"\n'
    )
    records = (dict(zip(["stream", "time", *SIGNALS], row, strict=True)) for row in rows(0, "abcdefgh", 1000))
    (folder / "trace.jsonl").write_text("\n".join(map(json.dumps, records)))
    cli("learn", folder / "odd.toml", "--from", folder / "trace.jsonl", "--out", folder / "baseline")
    return load_baseline(load_system(folder / "odd.toml"), folder / "baseline")


async def test_markup_sql_and_formulas_stay_text_everywhere(tmp_path, cli):
    baseline = learn(tmp_path, cli)
    batch = replace(batch_of(*rows(1, STREAMS, 120, shift=6)), problems={7: f"no value for {SIGNALS[0]}"})
    offline = OfflineReport(engine := Engine(baseline), SearchSettings(), STREAMS[0])
    with searcher(baseline, None, SearchSettings(), workers=1) as search:
        for report in replay(engine, offline.watch([(batch, 1.0)]), search, 0):
            offline.write(report)
    offline.save(file := tmp_path / "report.html")
    async with browsing(file.as_uri()) as page:
        text = await page.text_content("main")
        assert all(name in text for name in (*SIGNALS, *DECISIONS, *STREAMS)) and not await page.locator("u").count()

    async with live_monitor(baseline, tmp_path / "state", tmp_path / "baseline") as (live, client):
        events = await feed(live, batch)
        async with browsing(client.base_url) as page:

            async def shows(*names):
                await page.locator(".pending").first.wait_for(state="detached")
                text = await page.text_content("main")
                return (
                    all(n in text for n in names)
                    and not await page.locator("u").count()
                    and await wider_than_a_phone(page) == []
                )

            assert await shows(*DECISIONS, *SIGNALS)
            await page.get_by_role("link", name="See before and after").first.click()
            assert await shows(SIGNALS[1])
            await page.get_by_role("link", name="Library").click()
            assert await shows(SIGNALS[0], *DECISIONS)
            for stream in STREAMS:
                await page.goto(str(client.base_url.join("/events").copy_with(params={"stream": stream})))
                assert set(await page.locator("td.stream").all_text_contents()) == {stream} and await shows()
            await page.goto(str(client.base_url.join("/events?type=decision")))
            await page.locator("tr", has_text="</script>").locator("a.row").first.click()
            assert await shows(STREAMS[0], *SIGNALS)
            await page.locator(".title a").click()
            assert await shows(STREAMS[0], *SIGNALS)

        for stream in STREAMS:
            found = await client.json("/api/events", stream=stream, type="decision", after=0)
            assert [e["id"] for e in found] == [e.id for e in events if (e.stream, e.type) == (stream, "decision")]
        families = text_string_to_metric_families((await client.get("/metrics")).text)
        (decisions,) = (family for family in families if family.name == "stlwatch_decisions")
        assert [sample.labels["decision"] for sample in decisions.samples] == DECISIONS
        table = await asyncio.to_thread(cli, "query", client.base_url)
        sheet = await asyncio.to_thread(cli, "query", client.base_url, "--csv", "--limit", 5000)
    assert "\x1b" not in table + sheet
    cells = [cell for row in csv.reader(io.StringIO(sheet), quoting=csv.QUOTE_NONNUMERIC) for cell in row]
    assert not [cell for cell in cells if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))]
    assert {f"'{STREAMS[2]}", f"'{DECISIONS[1]}", STREAMS[0], STREAMS[1]} <= set(cells)
