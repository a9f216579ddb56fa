import re

import pytest

from helpers.browsing import browsing, feed, live_monitor
from helpers.support import fleet_batch
from stlwatch.errors import InputError
from stlwatch.explainer.formulas.parse import parse_formula


async def test_filters_take_what_the_page_prints_and_keep_each_other(cars, tmp_path):
    async with live_monitor(cars, tmp_path) as (live, client), browsing(client.base_url) as page:
        events = await feed(live, fleet_batch(cars.system, streams=10))
        await page.goto(f"{client.base_url}/events")
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        assert await page.locator("main:focus").count()
        await page.get_by_label("Type").focus()
        await page.keyboard.press("ArrowDown")
        assert await page.locator("select:focus").input_value() == "decision"

        await page.get_by_label("From").fill("noon")
        await page.get_by_role("button", name="Filter").click()
        assert '"noon" is not a time' in await page.inner_text(".notice")
        assert await page.get_by_label("Type").input_value() == "decision"
        await page.get_by_label("From").fill(" 20 s ")
        await page.get_by_role("button", name="Filter").click()
        stream = await page.locator("td.stream a").first.inner_text()
        await page.locator("td.stream a").first.click()
        wanted = [f"{e.time:g} s" for e in events if (e.type, e.stream) == ("decision", stream) and e.time >= 20]
        assert await page.locator("td.time").all_inner_texts() == wanted[::-1]
        await page.get_by_role("textbox", name="Stream").fill(f" {stream} ")
        await page.get_by_role("button", name="Filter").click()
        assert await page.locator("td.time").all_inner_texts() == wanted[::-1]

        for path, code in (("/nowhere", 404), ("/a/b/c", 404), ("/events?before=x", 422), ("/streams?name=x", 404)):
            assert (await page.goto(f"{client.base_url}{path}")).status == code
            await page.get_by_role("link", name="the overview").click()
            assert await page.locator(".verdict").is_visible()
        assert (await client.get("/api/nowhere")).json() == {"detail": "Not Found"}


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        ("rho <= 5", "write < for <="),
        ("once[0,3](rho > 5", 'a ")" is missing'),
        ("once[0,3(rho > 5)", 'a "]" is missing'),
        ("rho > 5000 ft and psi < 1", 'leave out the unit "ft"'),
        ("v < 1e3km/h", 'leave out the unit "km/h"'),
        ("x1 > 1e3 or y < 2", 'no "or"'),
        ("x > 1e3 and", "write strict comparisons"),
    ],
)
def test_a_mistyped_rule_gets_its_own_fix(rule, fix):
    with pytest.raises(InputError, match=re.escape(fix)):
        parse_formula(rule)
