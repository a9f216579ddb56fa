"""Makes dashboard.png from `stlwatch demo acas-xu --serve`. It needs Chromium and the dev extras."""

import io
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
    """A turn in healthy traffic that began because the intruder came near."""
    events = httpx.get(f"{address}api/events", params={"type": "explanation", "limit": 1000, "after": 0}).json()
    for event in events:
        changes = [(each["signal"], each["now"] < each["before"]) for each in (event["cause"] or {}).get("signals", [])]
        if changes == [("rho", True)] and event["time"] < 400 and event["formula"] and event["previous"] == "COC":
            return event["decision_id"]
    raise SystemExit("no decision of the demo would do")


def shoot(address):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        page.set_default_timeout(PATIENCE_MS)
        page.goto(address)
        page.get_by_role("heading", name="Outside known territory").wait_for()
        page.get_by_text("as if multiplied").first.wait_for()
        page.wait_for_timeout(8000)
        page.get_by_role("link", name="See before and after").first.click()
        incident = page.screenshot()
        page.goto(str(httpx.URL(f"{address}event", params={"id": telling_decision(address)})))
        page.locator(".pending").first.wait_for(state="detached")
        return incident, page.screenshot()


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
