"""Stored events: a page at a time, or as they come."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Annotated, Any, get_args
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from msgspec import Struct, structs
from pydantic import Field, create_model

from stlwatch.monitor.core.events import EVENT_TYPES, Event
from stlwatch.monitor.query.http_client import AFTER_HEADER, BEFORE_HEADER, MOST_EVENTS
from stlwatch.monitor.storage.event_query import EventFilter
from stlwatch.monitor.web.backend import WebBackend
from stlwatch.monitor.web.jobs import Busy
from stlwatch.times import parse_time

MOST_FOLLOWERS = 32
POLL_SECONDS = 0.2
KEEP_ALIVE_SECONDS = 15.0
LAST_CURSOR = 2**62
CURSOR_HEADERS = {
    BEFORE_HEADER: "The `before` of the next older page. The last page has none.",
    AFTER_HEADER: "The `after` that gives what is newer.",
    "Link": "The next page, as rel=next.",
}


def _documented(kind: Any) -> Any:
    """pydantic writes the API's schema, and does not know msgspec's structs."""
    if not issubclass(kind, Struct):
        return kind
    fields = {each.name: (each.type, ... if each.required else _default(each)) for each in structs.fields(kind)}
    return create_model(kind.__name__, **fields)  # type: ignore[call-overload]


def _default(field: structs.FieldInfo) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


AnyEvent: Any = Annotated[reduce(or_, map(_documented, get_args(Event))), Field(discriminator="type")]


async def event_filter(
    type: Annotated[str | None, Query(description=f"One of {', '.join(EVENT_TYPES)}.")] = None,
    stream: Annotated[str | None, Query(description="A stream's exact name.")] = None,
    decision: Annotated[str | None, Query(description="A decision's exact name.")] = None,
    since: Annotated[str | None, Query(description="The earliest sample time: seconds, or an ISO 8601 date.")] = None,
    until: Annotated[str | None, Query(description="The latest, included.")] = None,
) -> EventFilter:
    return EventFilter(type=type, stream=stream, decision=decision, since=parse_time(since), until=parse_time(until))


Wanted = Annotated[EventFilter, Depends(event_filter)]
Before = Annotated[int | None, Query(ge=0, le=LAST_CURSOR, description="Only events stored before this cursor.")]
After = Annotated[int | None, Query(ge=0, le=LAST_CURSOR, description="Only those after it; 0 is the start.")]


def routes(backend: WebBackend) -> APIRouter:
    router, live = APIRouter(tags=["Events"]), backend.live
    followers = 0

    @router.get(
        "/api/events",
        response_model=list[AnyEvent],
        responses={200: {"headers": {name: {"description": text} for name, text in CURSOR_HEADERS.items()}}},
    )
    async def events(
        request: Request,
        wanted: Wanted,
        before: Before = None,
        after: After = None,
        limit: Annotated[int, Query(ge=0, description=f"A page holds at most {MOST_EVENTS:,}.")] = 100,
    ) -> Any:
        """A page of events, newest first. With `after`, they come oldest first."""
        await backend.reader.settled()
        page = await backend.reader.page(replace(wanted, before=before, after=after, limit=min(limit, MOST_EVENTS)))
        headers, onward = {AFTER_HEADER: str(page.after)}, {}
        if page.before:
            headers[BEFORE_HEADER], onward = str(page.before), {"before": page.before}
        elif after is not None and page.cursors:
            onward = {"after": page.after}
        if onward:
            headers["Link"] = f'<?{urlencode({**request.query_params, **onward})}>; rel="next"'
        return Response(f"[{','.join(page.bodies)}]", headers=headers, media_type="application/json")

    @router.get("/api/events/live", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
    async def follow(
        wanted: Wanted,
        after: After = None,
        last_event_id: Annotated[
            int | None, Header(ge=0, le=LAST_CURSOR, description="As `after`; a browser sends it on reconnecting.")
        ] = None,
    ) -> Response:
        """New events as server-sent events. Each has its cursor as its `id`, and its JSON as its `data`."""
        if followers >= MOST_FOLLOWERS:
            raise Busy(f"{MOST_FOLLOWERS} clients are following already; poll /api/events with `after` instead")
        cursor = after if last_event_id is None else last_event_id
        if cursor is None:
            cursor = (await backend.reader.page(EventFilter(limit=0))).after
        messages = stream(replace(wanted, after=cursor, limit=MOST_EVENTS))
        return StreamingResponse(messages, headers={"X-Accel-Buffering": "no"}, media_type="text/event-stream")

    async def stream(wanted: EventFilter) -> AsyncIterator[str]:
        nonlocal followers
        followers, spoke_at = followers + 1, -KEEP_ALIVE_SECONDS
        try:
            while not backend.is_closed:
                page = await backend.reader.page(wanted)
                if page.cursors or time.monotonic() - spoke_at >= KEEP_ALIVE_SECONDS:
                    pairs = zip(page.cursors, page.bodies, strict=True)
                    yield "".join(f"id: {cursor}\ndata: {body}\n\n" for cursor, body in pairs) or ": waiting\n\n"
                    spoke_at = time.monotonic()
                wanted = replace(wanted, after=page.after) if live.is_open else wanted
                await asyncio.sleep(0 if len(page.cursors) == MOST_EVENTS else POLL_SECONDS)
        finally:
            followers -= 1

    @router.get("/api/event", response_model=AnyEvent)
    async def event(id: Annotated[str, Query(description="The event's id.")]) -> Any:
        """One event."""
        return JSONResponse(await backend.event(id))

    return router
