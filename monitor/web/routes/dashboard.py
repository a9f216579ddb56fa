"""The dashboard's pages. Each shows what is ready, and its script asks again for the rest."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from stlwatch.errors import StlwatchError
from stlwatch.monitor.core.event_kinds import ALERT_TYPES
from stlwatch.monitor.query import analysis
from stlwatch.monitor.storage.event_query import EventFilter
from stlwatch.monitor.storage.event_store import EventStore
from stlwatch.monitor.web import render
from stlwatch.monitor.web.backend import WebBackend
from stlwatch.monitor.web.jobs import Job, NotFound, status_code
from stlwatch.monitor.web.page_context import (
    PageContext,
    ServiceHealth,
    explanation_id,
    has_window,
    subject_of,
)
from stlwatch.monitor.web.routes.events import Before, Wanted
from stlwatch.monitor.web.routes.operation import Minutes
from stlwatch.monitor.web.timeline import Stretch

ROWS = 50
PATIENCE_SECONDS = 0.25
"""A page waits this long for slow work, and then shows what it has."""
SHIFT_SECONDS = 15


class Pages:
    def __init__(self, backend: WebBackend) -> None:
        self._backend, self._live, self._reader = backend, backend.live, backend.reader

    async def overview(self, minutes: Minutes = 10) -> Response:
        alerts = [event for kind in ALERT_TYPES for event in await self._events(type=kind, limit=render.ALERTS_SHOWN)]
        decisions = await self._events(type="decision", limit=render.DECISIONS_SHOWN)
        return await self._show(
            "overview", await self._context(minutes), decisions=decisions, alerts=alerts, span=minutes
        )

    async def events(self, request: Request, wanted: Wanted, before: Before = None) -> Response:
        page = await self._reader.page(replace(wanted, before=before, limit=ROWS))
        asked = {name: value for name, value in request.query_params.items() if value and name != "before"}
        events = await self._explained(page.events())
        return await self._show("events", events=events, asked=asked, older=page.before, is_newest=not before)

    async def library(self, rule: str = "", decision: str = "", previous: str = "") -> Response:
        if not (system := self._backend.baseline.system).decisions:
            raise NotFound(f"{system.name} is watched for drift and requirements only, so it has no library")
        job = self._backend.score(rule, decision, previous) if rule else None
        await _briefly(job)
        return await self._show("library", score=job, asked={"rule": rule, "decision": decision, "previous": previous})

    async def episodes(self) -> Response:
        kinds = ("drift", "drift_updated", "drift_cleared", "suspect")
        drifts, updates, cleared, suspects = [await self._events(type=kind, limit=ROWS) for kind in kinds]
        return await self._show("episodes", drifts=drifts, updates=updates, cleared=cleared, suspects=suspects)

    async def event(self, id: str = "", method: str = "") -> Response:
        event = await self._backend.event(id)
        subject = await self._reader.read(EventStore.event, subject_of(event))
        event = subject or event
        if has_window(event):
            return await self._decision(event, method)
        return await self._drift(event) if event["type"] == "drift" else await self._show("other", event=event)

    async def docs(self, request: Request) -> Response:
        return await self._show("docs", schema=request.app.openapi())

    async def refusal(self, error: StlwatchError) -> Response:
        heading = "Not found" if isinstance(error, NotFound) else "That did not work"
        return await self._show("refusal", code=status_code(error), heading=heading, message=str(error))

    async def _decision(self, event: dict[str, Any], method: str) -> Response:
        backend = self._backend
        firing = await backend.firing(event["id"])
        at_once = await asyncio.to_thread(analysis.without_search, backend.baseline, firing)
        stored = await self._reader.read(EventStore.event, explanation_id(event["id"]))
        known, raw = stored or (at_once and asdict(at_once)), firing.samples(backend.baseline.system.window)
        is_full = len(raw) >= backend.baseline.system.depth
        explaining = backend.explanation(firing) if is_full and not stored else None
        attribution = backend.attribution(firing, method) if method and is_full else None
        search = backend.search(firing) if is_full else None
        await _briefly(explaining, attribution, search)
        if explaining and explaining.result:
            known = asdict(explaining.result)
        nearby = await self._events(stream=event["stream"], type="decision", until=event["time"], limit=6)
        return await self._show(
            "decision",
            event=event,
            raw=raw if is_full else None,
            explanation=known,
            explaining=explaining,
            attribution=attribution,
            method=method,
            search=search,
            earlier=[other for other in nearby if other["time"] < event["time"]],
        )

    async def _drift(self, event: dict[str, Any]) -> Response:
        live = self._live
        # A state folder keeps the traffic of this one episode.
        kept = await live.ask(lambda: live.engine.drift.oldest_episode)
        shifts, updates = None, await self._events(type="drift_updated", limit=ROWS)
        if kept and kept.id == event["id"]:
            version = int(time.monotonic() // SHIFT_SECONDS)
            await _briefly(shifts := self._backend.shifts(event, version))
        cleared = await self._reader.read(EventStore.event, f"cleared:{event['id']}")
        return await self._show("drift", event=event, updates=updates, cleared=cleared, shifts=shifts)

    async def _events(self, **wanted: Any) -> list[dict[str, Any]]:
        return await self._explained((await self._reader.page(EventFilter(**wanted))).events())

    async def _explained(self, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Each decision that cites no anchor gains its stored explanation, if it has one."""

        def look_up(event_store: EventStore) -> None:
            for event in uncited:
                event["explanation"] = event_store.event(explanation_id(event["id"]))

        if uncited := [event for event in events if event["type"] == "decision" and not event["anchor"]]:
            await self._reader.read(look_up)
        return events

    async def _context(self, minutes: float = 0) -> PageContext:
        backend, live = self._backend, self._live
        baseline, status, certificate = await live.ask(
            lambda: (live.engine.baseline, live.engine.status(), live.engine.novelty.certificate())
        )
        lately = backend.readings(0.5)
        health = ServiceHealth(
            problem=live.problem,
            lag=live.metrics.lag_now(),
            silent_seconds=time.time() - backend.last_sample_at,
            lately=Stretch.over(lately) if len(lately) > 1 else None,
        )
        return PageContext(baseline, status, certificate, backend.readings(minutes), health)

    async def _show(self, name: str, context: PageContext | None = None, code: int = 200, **values: Any) -> Response:
        shown = context or await self._context()
        return HTMLResponse(await asyncio.to_thread(render.live_page, name, shown, values), code)


async def _briefly(*jobs: Job | None) -> None:
    await asyncio.gather(*(job.wait(PATIENCE_SECONDS) for job in jobs if job))


def routes(backend: WebBackend) -> APIRouter:
    pages = Pages(backend)

    class PageRoute(APIRoute):
        """Refuses with a page, where the API would with JSON."""

        def get_route_handler(self) -> Callable[[Request], Any]:
            handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

            async def handle_or_refuse(request: Request) -> Response:
                try:
                    return await handle(request)
                except StlwatchError as error:
                    return await pages.refusal(error)

            return handle_or_refuse

    router = APIRouter(include_in_schema=False, route_class=PageRoute)
    # All at one depth, with relative links, so that a proxy may put them under any path.
    router.add_api_route("/", pages.overview)
    router.add_api_route("/events", pages.events)
    router.add_api_route("/library", pages.library)
    router.add_api_route("/drift", pages.episodes)
    router.add_api_route("/event", pages.event)
    router.add_api_route("/docs", pages.docs)
    return router
