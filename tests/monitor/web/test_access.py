"""Who may read. The server of these tests is on loopback, and its guard is told of another address."""

import asyncio

import httpx
import pytest
from playwright.async_api import async_playwright

from helpers.browsing import PATIENCE_MS, live_monitor, program
from helpers.serving import TOKEN
from stlwatch.errors import InputError
from stlwatch.monitor.service.settings import ServiceSettings
from stlwatch.monitor.web import server
from stlwatch.monitor.web.access import Readers
from stlwatch.monitor.web.app import create_app

READ_TOKEN = "for reading"
OPEN = ["/healthz", "/readyz", "/metrics"]
GUARDED = ["/", "/events", "/api/events", "/api/status", "/openapi.json", "/static/style.css", "/metrics/", "/none"]


@pytest.fixture
async def live(cars, tmp_path):
    async with live_monitor(cars, tmp_path) as (live, _):
        yield live


async def codes(live, paths, address="0.0.0.0", token=None, readers=None, sent=None, method="GET"):
    app = server.guarded(create_app(live, token), address, token, readers or Readers())
    headers = {"Authorization": f"Bearer {sent}"} if sent else {}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
        return {(await client.request(method, path, headers=headers)).status_code for path in paths}


@pytest.mark.parametrize("address", ["0.0.0.0", "::"])
async def test_off_loopback_with_no_token_only_the_probes_and_metrics_are_served(live, address):
    assert await codes(live, OPEN, address) == {200}
    assert await codes(live, GUARDED, address) == {403}
    assert await codes(live, ["/api/status"], address, readers=Readers(anyone=True)) == {200}


async def test_either_token_reads_and_only_one_accepts(live):
    both = {"token": TOKEN, "readers": Readers(READ_TOKEN)}
    assert await codes(live, OPEN, **both) == {200}
    assert await codes(live, GUARDED, **both) == {401}
    assert await codes(live, GUARDED, **both, sent="a guess") == {401}
    assert await codes(live, ["/api/status"], **both, sent=READ_TOKEN) == {200}
    assert await codes(live, ["/api/status"], **both, sent=TOKEN) == {200}
    assert await codes(live, ["/api/accept?undo=true"], **both, sent=READ_TOKEN, method="POST") == {401}
    # There is nothing to undo.
    assert await codes(live, ["/api/accept?undo=true"], **both, sent=TOKEN, method="POST") == {409}


async def test_on_loopback_reading_needs_a_token_only_if_there_is_one_for_reading(live):
    assert await codes(live, ["/api/status"], "127.0.0.1", TOKEN) == {200}
    assert await codes(live, ["/api/status"], "127.0.0.1", TOKEN, Readers(READ_TOKEN)) == {401}


def test_the_reading_token_cannot_be_the_one_that_accepts():
    with pytest.raises(InputError, match="must differ"):
        ServiceSettings(kafka="a:1", token="same", read_token="same").tokens()


async def test_a_browser_signs_in_once_and_can_only_read_and_commands_send_the_token(live, cli, monkeypatch):
    with server.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with server.answering(live, listener, TOKEN, Readers(READ_TOKEN)), async_playwright() as playwright:
            assert "STLWATCH_READ_TOKEN" in await asyncio.to_thread(cli, "query", url, fails=True)
            monkeypatch.setenv("STLWATCH_READ_TOKEN", READ_TOKEN)
            await asyncio.to_thread(cli, "query", url)

            page = await (await playwright.chromium.launch(executable_path=program("chromium"))).new_page()
            page.set_default_timeout(PATIENCE_MS)
            await page.goto(f"{url}/events?type=drift")
            for typed, then_shown in (("a guess", "[role=alert]"), (TOKEN, "nav")):
                await page.fill("[name=token]", typed)
                await page.click("button")
                await page.wait_for_selector(then_shown)
            assert page.url == f"{url}/events?type=drift"
            assert await page.evaluate("fetch('api/status').then(reply => reply.status)") == 200
            assert await page.evaluate("fetch('api/accept', {method: 'POST'}).then(reply => reply.status)") == 401
            (cookie,) = await page.context.cookies()
            assert cookie["httpOnly"]
            stolen = {"Authorization": f"Bearer {cookie['value']}"}
            assert (await page.request.post(f"{url}/api/accept", headers=stolen)).status == 401
