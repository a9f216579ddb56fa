"""A live monitor with its HTTP server and no broker, and a browser to look at it."""

import contextlib
import shutil

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import async_playwright

from helpers.serving import TOKEN, Client
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.live.live_monitor import LiveMonitor, LiveSettings
from stlwatch.monitor.storage.baseline_files import default_baseline_path
from stlwatch.monitor.web.server import answering, listen

PATIENCE_MS = 180_000


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@contextlib.asynccontextmanager
async def live_monitor(baseline, folder, file=None):
    """It searches only when it is asked to."""
    live = LiveMonitor(Engine(baseline), LiveSettings(file or default_baseline_path(baseline.system), explain=False))
    with contextlib.closing(live), listen("127.0.0.1", 0) as listener:
        live.open(folder)
        await live.resume()
        live.set_problem(None)
        async with answering(live, listener, TOKEN), Client(listener.getsockname()[1]) as client:
            yield live, client


async def feed(live, batch):
    events = await live.feed(batch)
    await live.save(await live.capture())
    return events


@contextlib.asynccontextmanager
async def browsing(start):
    """Fails if a page asks for anything that is not under `start`, breaks its policy, or raises an error."""
    start, faults = str(start), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"))
        page = await browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: request.url.startswith(start) or faults.append(request.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Failed to load resource" in message.text or faults.append(message.text))
        await page.goto(start)
        yield page
        await browser.close()
    assert not faults


async def serious_findings(page):
    """Those of axe-core, in both colour schemes."""
    found = []
    for scheme, rules in (("dark", {"runOnly": ["color-contrast", "link-in-text-block"]}), ("light", {})):
        await page.emulate_media(color_scheme=scheme)
        results = (await Axe().run(page, options={"resultTypes": ["violations"], **rules})).response
        assert results["passes"]
        serious = [each for each in results["violations"] if each["impact"] in ("serious", "critical")]
        found += [(scheme, each["id"], each["nodes"][0]["html"]) for each in serious]
    return found


TOO_WIDE = """() => {
  if (document.documentElement.scrollWidth <= 360) return [];
  const wide = [...document.querySelectorAll("body *")].filter(each => each.getBoundingClientRect().right > 360);
  return [location.pathname, ...wide.slice(0, 9).map(each => each.outerHTML.slice(0, 90))];
}"""


async def wider_than_a_phone(page):
    """Nothing, or the page and its first elements that stick out."""
    # A click returns before the next page has its stylesheet.
    await page.wait_for_load_state("load")
    await page.set_viewport_size({"width": 360, "height": 700})
    found = await page.evaluate(TOO_WIDE)
    await page.set_viewport_size({"width": 1280, "height": 900})
    return found
