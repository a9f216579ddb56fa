import asyncio
import contextlib
import json
import math
import re
import subprocess

import yaml
from prometheus_client.parser import text_string_to_metric_families

from helpers.browsing import feed, live_monitor, program
from helpers.serving import Client, eventually, records, running
from helpers.support import ROOT, fleet_batch, free_port

PROMETHEUS = ROOT / "deploy" / "prometheus"
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]


def promtool(*arguments, text=None):
    done = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_advice_and_a_case_that_fires_it():
    promtool("check", "config", PROMETHEUS / "prometheus.yml")
    promtool("test", "rules", cases := PROMETHEUS / "alerts.test.yml")
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == {rule["alert"] for rule in RULES}
    assert all(rule["annotations"]["advice"] for rule in RULES)


@contextlib.asynccontextmanager
async def scraping(target, folder):
    """Prometheus with the shipped settings, but for how it finds the service, and how often it asks."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config |= {"global": {"scrape_interval": "500ms"}, "rule_files": [str(PROMETHEUS / "alerts.yml")]}
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"--web.listen-address=127.0.0.1:{(port := free_port())}"
    arguments = ("--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error", address)
    process = await asyncio.create_subprocess_exec(program("prometheus"), *arguments, cwd=folder)
    try:
        async with Client(port) as client:
            yield client
    finally:
        process.kill()
        await process.wait()


async def test_prometheus_scrapes_the_service_and_every_grafana_query_has_data(cars, topic, tmp_path):
    panels = json.loads((ROOT / "deploy" / "grafana" / "dashboards" / "stlwatch.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    await topic.publish(records(cars.system, streams=2))
    async with (
        running(cars, topic, state=tmp_path / "state", explain="all") as (_, service),
        scraping(service.base_url.netloc.decode(), tmp_path) as prometheus,
    ):

        async def has_data(query):
            query = query.replace("$instance", ".*").replace("$__rate_interval", "5m")
            reply = await prometheus.get("/api/v1/query", params={"query": query})
            assert reply.status_code in (200, 503), reply.text
            found = reply.json()["data"]["result"] if reply.is_success else []
            return found and all(math.isfinite(float(each["value"][1])) for each in found)

        await eventually(lambda: has_data("stlwatch_samples_total == 120"), 180)
        await topic.publish(records(cars.system, streams=30))
        await eventually(lambda: has_data("stlwatch_samples_total == 1920"))
        await eventually(lambda: has_data("rate(stlwatch_search_seconds_count[5m]) > 0"), 180)
        assert not [query for query in queries if not await has_data(query)]
        text = (await service.get("/metrics")).text
    promtool("check", "metrics", text=text)
    named = {name for rule in RULES for name in re.findall(r"stlwatch_\w+", rule["expr"])}
    assert not [name for name in named if not re.search(rf"^(# TYPE )?{name}\b", text, re.MULTILINE)]


async def test_50_000_streams_add_no_series_and_counters_outlive_the_engine(cars, tmp_path):
    async with live_monitor(cars, tmp_path) as (live, client):

        async def series():
            families = text_string_to_metric_families((await client.get("/metrics")).text)
            return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

        events = await feed(live, fleet_batch(cars.system, streams=600))
        before = await series()
        assert before["stlwatch_decisions_total", "2"] == sum(
            e.type == "decision" and e.decision == "2" for e in events
        )
        await live._replace_engine(lambda: live.state.switch_baseline(live.state.run.baseline, []))
        counters = {key: value for key, value in before.items() if re.fullmatch("stlwatch.*_total", key[0])}
        assert counters.items() <= (await series()).items()

        await feed(live, fleet_batch(cars.system, streams=600, seed=1))
        before = await series()
        await feed(live, fleet_batch(cars.system, streams=50_000, steps=4, lockstep=True))
        after = await series()
        assert after["stlwatch_streams",] - before["stlwatch_streams",] == 50_000 and after.keys() == before.keys()
