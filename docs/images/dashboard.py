"""Makes dashboard.png from `stlwatch demo acas-xu --serve`. It needs Chromium and the dev extras."""

import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
from PIL import Image
from playwright.sync_api import sync_playwright

WIDTH, HEIGHT, GAP = 1020, 900, 14
PATIENCE_MS = 600_000


def telling_decision(address):
    """A turn whose anchor reads several samples, of two signals."""
    events = httpx.get(f"{address}api/events", params={"type": "explanation", "limit": 1000, "after": 0}).json()
    turns = [event for event in events if event["formula"] and event["decision"] != "COC"]

    def merit(event):
        signals = set(re.findall(r"\((\w+) ", event["formula"]))
        return len(signals) == 2, event["source"] == "fleet", "historically" in event["formula"], event["coverage"]

    return max(turns, key=merit)["decision_id"]


def shoot(address):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        page.set_default_timeout(PATIENCE_MS)
        page.goto(address)
        page.get_by_role("heading", name="Outside known territory").wait_for()
        page.wait_for_timeout(15_000)
        overview = page.screenshot()
        page.goto(str(httpx.URL(f"{address}event", params={"id": telling_decision(address)})))
        page.locator(".dag").wait_for()
        return overview, page.screenshot()


command = [sys.executable, "-m", "stlwatch", "demo", "acas-xu", "--serve", "--port", "0", "--no-browser"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
    try:
        shots = shoot(demo.stdout.readline().split()[-1])
    finally:
        demo.terminate()
picture = Image.new("RGB", (2 * WIDTH + GAP, HEIGHT), "#c9ced6")
for at, shot in enumerate(shots):
    picture.paste(Image.open(io.BytesIO(shot)), (at * (WIDTH + GAP), 0))
picture.save(Path(__file__).with_suffix(".png"), optimize=True)
