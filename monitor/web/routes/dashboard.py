"""The dashboard's pages. Each shows what is ready, and its script asks again for the rest."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope

from stlwatch.errors import InputError, StlwatchError
from stlwatch.monitor.query import analysis
from stlwatch.monitor.storage.event_query import EventFilter
from stlwatch.monitor.storage.event_store import EventStore
from stlwatch.monitor.web import episodes, render
from stlwatch.monitor.web.backend import WebBackend
from stlwatch.monitor.web.episodes import Fields
from stlwatch.monitor.web.jobs import Job, NotFound, status_code
from stlwatch.monitor.web.page_context import (
    PageContext,
    ServiceHealth,
    explanation_id,
    has_window,
    newest_first,
    subject_of,
)
from stlwatch.monitor.web.routes.events import Before, event_filter
from stlwatch.monitor.web.routes.operation import Minutes
from stlwatch.monitor.web.stream_view import MARKED_TYPES, StreamView, listed_streams
from stlwatch.monitor.web.timeline import Stretch

ROWS = 50
FILTERS = ("type", "stream", "decision", "since", "until")
PATIENCE_SECONDS = 0.25
"""A page waits this long for slow work, and then shows what it has."""
STREAM_SAMPLES = 600


class Pages:
    def __init__(self, backend: WebBackend) -> None:
        self._backend, self._live, self._reader = backend, backend.live, backend.reader

    async def overview(self, minutes: Minutes = 10) -> Response:
        context, shown = await self._context(minutes), render.ALERTS_SHOWN
        alerts = [event for kind in render.WARNING_TYPES for event in await self._events(type=kind, limit=shown)]
        names = await self._backend.streams() if context.status.streams == 1 else []
        return await self._show(
            "overview",
            context,
            decisions=newest_first(await self._events(type="decision", limit=render.DECISIONS_SHOWN)),
            alerts=alerts,
            span=minutes,
            only=await self._stream(context, names[0]) if names else None,
            excerpts={each.id: await self._backend.excerpt(each.id) for each in context.status.drift.episodes[:5]},
        )

    async def events(self, request: Request, before: Before = None) -> Response:
        asked = {name: value for name in FILTERS if (value := request.query_params.get(name, "")).strip()}
        try:
            wanted = await event_filter(**{name: value.strip() for name, value in asked.items()})
        except InputError as error:
            return await self._show("events", code=status_code(error), events=[], asked=asked, error=str(error))
        # A stream's own name may begin or end with a space.
        page = await self._reader.page(replace(wanted, stream=asked.get("stream"), before=before, limit=ROWS))
        if not page.bodies and wanted.stream != asked.get("stream"):
            page = await self._reader.page(replace(wanted, before=before, limit=ROWS))
        events = newest_first(await self._explained(page.events()))
        return await self._show("events", events=events, asked=asked, older=page.before, is_newest=not before)

    async def streams(self, name: str = "") -> Response:
        context, recent = await self._context(), await self._backend.streams()
        if not name and len(recent) != 1:
            return await self._show("streams", context, names=listed_streams(context, recent, 2 * ROWS))
        stream = await self._stream(context, name if name in recent else name.strip() or recent[0])
        if not (stream.chart or stream.events):
            raise NotFound(f'no stream named "{stream.name}" has sent a sample to this instance, or has a stored event')
        return await self._show("stream", context, stream=stream)

    async def library(self, rule: str = "", decision: str = "", previous: str = "") -> Response:
        if not (system := self._backend.baseline.system).decisions:
            raise NotFound(f"{system.name} is watched for drift and requirements only, so it has no library")
        job = self._backend.score(rule, decision, previous) if rule else None
        await _briefly(job)
        return await self._show("library", score=job, asked={"rule": rule, "decision": decision, "previous": previous})

    async def episodes(self) -> Response:
        return await self._show("episodes", suspects=await self._events(type="suspect", limit=10))

    async def event(self, id: str = "", method: str = "", prove: bool = False, search: bool = False) -> Response:
        context = await self._context()
        # An open episode has a page even where its event is not stored yet, or is in another instance's folder.
        event: Fields = context.episodes.get(id) or await self._backend.event(id)
        if (subject := subject_of(event)) != id:
            event = context.episodes.get(subject) or await self._reader.read(EventStore.event, subject) or event
        if has_window(event):
            return await self._decision(context, event, method, prove, search)
        if event["type"] != "drift":
            return await self._show("other", context, event=event)
        if event["id"] not in context.episodes:
            later = {kind: await self._events(type=kind, since=event["time"], after=0) for kind in episodes.EVENT_TYPES}
            newest = {kind: found[::-1] for kind, found in later.items()}
            event = episodes.episodes_of(newest | {"drift": [event]}, [])[event["id"]]
        return await self._show("drift", context, event=event, excerpt=await self._backend.excerpt(event["id"]))

    async def docs(self, request: Request) -> Response:
        return await self._show("docs", schema=request.app.openapi())

    async def missing(self, rest: str) -> Response:
        context = replace(await self._context(), root="../" * rest.count("/"))
        return await self.refusal(NotFound(f"there is no page at /{rest[:200]}"), context)

    async def refusal(self, error: StlwatchError, context: PageContext | None = None) -> Response:
        heading = "Not found" if isinstance(error, NotFound) else "That did not work"
        return await self._show("refusal", context, status_code(error), heading=heading, message=str(error))

    async def _decision(self, context: PageContext, event: Fields, method: str, prove: bool, afresh: bool) -> Response:
        backend = self._backend
        firing = await backend.firing(event["id"])
        at_once = await asyncio.to_thread(analysis.without_search, backend.baseline, firing)
        stored = await self._reader.read(EventStore.event, explanation_id(event["id"]))
        known, raw = stored or (at_once and asdict(at_once)), firing.samples(backend.baseline.system.window)
        is_full = len(raw) >= backend.baseline.system.depth
        explaining = backend.explanation(firing) if is_full and not stored else None
        attribution = backend.attribution(firing, method) if method and is_full else None
        proof = backend.proof(firing) if prove and is_full else None
        await _briefly(explaining, attribution, proof)
        if explaining and explaining.result:
            known = asdict(explaining.result)
        # A baseline's anchor took no search, so there is none to draw unless the reader asks for one.
        search = backend.search(firing) if is_full and known and (afresh or known["source"] != "known") else None
        await _briefly(search)
        nearby = await self._events(stream=event["stream"], type="decision", until=event["time"], limit=6)
        return await self._show(
            "decision",
            context,
            event=event,
            raw=raw if is_full else None,
            explanation=known,
            explaining=explaining,
            attribution=attribution,
            proof=proof,
            search=search,
            asked={
                name: value
                for name, value in (("method", method), ("prove", int(prove)), ("search", int(afresh)))
                if value
            },
            earlier=newest_first([other for other in nearby if other["time"] < event["time"]]),
        )

    async def _stream(self, context: PageContext, name: str) -> StreamView:
        trace = await self._backend.trace(name, STREAM_SAMPLES)
        events = await self._events(stream=name, limit=ROWS)
        for kind in MARKED_TYPES if len(events) == ROWS and len(trace.times) else ():
            events += await self._events(stream=name, type=kind, since=trace.times[0], limit=ROWS)
        distinct = list({event["id"]: event for event in events if event["type"] != "explanation"}.values())
        return await asyncio.to_thread(StreamView.of, context, name, trace, distinct)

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
            problem=live.why_not_ready,
            lag=live.metrics.lag_now(),
            silent_seconds=time.time() - backend.last_sample_at,
            lately=Stretch.over(lately) if len(lately) > 1 else None,
            sending=backend.sending,
        )
        stored = {kind: await self._events(type=kind, limit=2 * ROWS) for kind in episodes.EVENT_TYPES}
        known = episodes.episodes_of(stored, status.drift.episodes)
        return PageContext(baseline, status, certificate, backend.readings(minutes), health, known)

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
                except RequestValidationError as error:
                    problem = error.errors()[0]
                    return await pages.refusal(InputError(f"{problem['loc'][-1]} in this address: {problem['msg']}"))
                except StlwatchError as error:
                    return await pages.refusal(error)

            return handle_or_refuse

        def matches(self, scope: Scope) -> tuple[Match, Scope]:
            match, found = super().matches(scope)
            rest = found.get("path_params", {}).get("rest")
            is_ours = rest is None or (match == Match.FULL and not rest.startswith(("api/", "static/")))
            return (match, found) if is_ours else (Match.NONE, {})

    router = APIRouter(include_in_schema=False, route_class=PageRoute)
    # All at one depth, with relative links, so that a proxy may put them under any path.
    router.add_api_route("/", pages.overview)
    router.add_api_route("/events", pages.events)
    router.add_api_route("/streams", pages.streams)
    router.add_api_route("/library", pages.library)
    router.add_api_route("/drift", pages.episodes)
    router.add_api_route("/event", pages.event)
    router.add_api_route("/docs", pages.docs)
    router.add_api_route("/{rest:path}", pages.missing)
    return router
