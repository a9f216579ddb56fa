import asyncio
import contextlib
import csv
import io
import json
import re
import signal
import sys
from collections import Counter

import pytest

from helpers.browsing import feed, live_monitor
from helpers.serving import TOKEN, Client
from helpers.support import fleet_batch, free_port
from stlwatch.cli.main import main


@contextlib.asynccontextmanager
async def command(*arguments):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "stlwatch", *map(str, arguments), stdout=asyncio.subprocess.PIPE
    )
    try:
        async with asyncio.timeout(180):
            yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def test_several_sources_merge_by_id(cars, tmp_path, cli):
    shared = fleet_batch(cars.system, streams=10)
    async with live_monitor(cars, tmp_path / "a") as (live, _):
        first = await feed(live, shared) + await feed(live, fleet_batch(cars.system, streams=300, start=100))
    async with live_monitor(cars, tmp_path / "b") as (live, client):
        faulty = fleet_batch(cars.system, streams=60, start=100, fault=next(iter(cars.system.faults)))
        second = await feed(live, shared) + await feed(live, faulty)
        sources = (tmp_path / "a", client.base_url)

        async def run(*arguments, **options):
            return await asyncio.to_thread(cli, *arguments, **options)

        found = json.loads(await run("query", *sources, "--type", "decision", "--limit", 10**5, "--json"))
        assert Counter(e["id"] for e in found) == Counter({e.id for e in first + second if e.type == "decision"})
        assert [event["time"] for event in found] == sorted((event["time"] for event in found), reverse=True)
        sheet = await run("query", *sources, "--decision", "3", "--since", 110, "--until", 112, "--limit", 999, "--csv")
        assert (
            {row["id"] for row in csv.DictReader(io.StringIO(sheet))}
            == {event["id"] for event in found if event["decision"] == "3" and 110 <= event["time"] <= 112}
            != set()
        )

        whole = json.loads(await run("status", *sources, "--json"))
        parts = [json.loads(await run("status", source, "--json")) for source in sources]
        assert (whole["samples"], whole["drift"]["state"], parts[0]["drift"]["state"]) == (22_800, "drift", "no-drift")
        assert whole["anchors"][0]["live_matches"] == sum(part["anchors"][0]["live_matches"] for part in parts)
        down = f"127.0.0.1:{free_port()}"
        assert f"no service answers at http://{down}" in await run("query", *sources, down, fails=True)
        assert "one source" in await run("query", *sources, "--before", 5, fails=True)


async def test_an_anchor_clearly_under_its_certificate_stands_out_though_its_region_is_trusted(cars, tmp_path, cli):
    async with live_monitor(cars, tmp_path) as (live, client):
        # Misses, then hits: 11 % of 83; too few to judge; within chance; and 88 % of many.
        live.engine.library.tallies[:, :4] = [[74, 5, 6, 600], [9, 0, 44, 4400]]
        await feed(live, fleet_batch(cars.system, streams=1, steps=1))
        section = (await client.get("/library")).text.split("<h2>Imprecise")[1].split("</section>")[0]
    expected = {cars.anchors[0].id, cars.anchors[3].id}
    assert set(re.findall(r'<tr id="(.+?)"', section)) == expected
    printed = cli("status", tmp_path)
    assert set(re.findall(r"(?m)^(\S+) .* IMPRECISE$", printed)) == expected and "imprecise: 2 anchors" in printed
    floors = dict(re.findall(r"(?m)^(a-\w+) .*? ([\d.]+) %", printed))
    assert all(0 <= 100 * anchor.precision_lower - float(floors[anchor.id]) < 0.1 for anchor in cars.anchors)


async def test_accept_takes_its_token_from_a_file_before_the_environment(cars, tmp_path, cli, monkeypatch):
    (file := tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    monkeypatch.setenv("STLWATCH_TOKEN", "an old one")
    async with live_monitor(cars, tmp_path / "state") as (_, client):
        undo = ("accept", client.base_url, "--undo")
        assert "token" in await asyncio.to_thread(cli, *undo, fails=True)
        # With nothing to undo it still fails, but past the token.
        assert "token" not in await asyncio.to_thread(cli, *undo, "--token-file", file, fails=True)


async def test_a_table_pages_by_its_cursor(cars, tmp_path, capsys):
    async with live_monitor(cars, tmp_path) as (live, _):
        events = await feed(live, fleet_batch(cars.system, streams=5))
    ids, cursor = [], []
    for _ in range(2):
        with pytest.raises(SystemExit):
            main(["query", str(tmp_path), "--type", "decision", "--limit", "4", *cursor])
        printed = capsys.readouterr()
        ids, cursor = ids + re.findall(r"id (\S+)", printed.out), printed.err.split()[1:]
    assert ids == [event.id for event in reversed(events) if event.type == "decision"][:8]


async def test_following_prints_the_latest_and_then_each_new_event(cars, tmp_path):
    async with live_monitor(cars, tmp_path) as (live, client):
        expected = (await feed(live, fleet_batch(cars.system, streams=5)))[-2:]
        async with command("query", client.base_url, "--follow", "--json", "--limit", 2) as process:
            lines = [await process.stdout.readline() for _ in expected]
            expected += await feed(live, fleet_batch(cars.system, streams=300, seed=1))
            lines += [await process.stdout.readline() for _ in expected[2:]]
            process.send_signal(signal.SIGINT)
            assert await process.wait() == 0
    assert [json.loads(line)["id"] for line in lines] == [event.id for event in expected] and len(lines) > 1002


async def test_the_demo_serves_a_fleet_that_drifts_once_its_fault_begins(cars):
    async with command("demo", "--serve", "--port", 0, "--speed", 200) as process:
        port = re.search(rb":(\d+)/", await process.stdout.readline())[1]
        async with Client(int(port)) as client:
            drifts = await client.until_events("drift")
            assert 450 <= min(drift["time"] for drift in drifts) < 500
            assert (await client.json("/api/status"))["rejected"] == 0
            assert "speed" in (await client.get("/drift")).text
        process.terminate()
        assert await process.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--since noon", "not a time"),
        ("--csv --json", "--csv goes with none"),
        ("--score x>1", "needs the --decision"),
        ("--attribute shap", "needs --explain"),
        ("--follow --before 3", "takes --after"),
    ],
)
def test_options_that_cannot_work_are_named(cli, tmp_path, arguments, cause):
    assert cause in cli("query", tmp_path, *arguments.split(), fails=True)
