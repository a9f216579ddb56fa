"""The service's HTTP endpoints."""

import secrets
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, Header, HTTPException, Query, Response
from pydantic import BaseModel, Field

from stlwatch.errors import InputError, UnavailableError
from stlwatch.monitor.adapters.metrics import CONTENT_TYPE
from stlwatch.monitor.adapters.pages import EventFilter
from stlwatch.monitor.core.events import Event, Explained, check_event_type
from stlwatch.monitor.core.status import LiveAnchor, Status
from stlwatch.monitor.core.trust import Certificate
from stlwatch.monitor.station import Station

MOST_EVENTS = 1000


class Health(BaseModel):
    status: str


class Accepted(BaseModel):
    baseline: str


def create_app(station: Station, token: str | None) -> FastAPI:
    # The interactive docs would load scripts from another site.
    app = FastAPI(title="stlwatch", version=version("stlwatch"), docs_url=None, redoc_url=None)

    @app.get("/healthz")
    async def healthz() -> Health:
        if station.is_stuck:
            raise HTTPException(503, "the engine has been on one batch for minutes")
        return Health(status="alive")

    @app.get("/readyz")
    async def readyz() -> Health:
        if station.problem:
            raise HTTPException(503, station.problem)
        return Health(status="ready")

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(
            await station.ask(lambda: station.metrics.render(station.engine.status())), media_type=CONTENT_TYPE
        )

    @app.get("/api/events", response_model=list[Annotated[Event, Field(discriminator="type")]])
    async def events(
        type: str | None = None, stream: str | None = None, limit: Annotated[int, Query(ge=0)] = 100
    ) -> Any:
        try:
            check_event_type(type)
        except InputError as error:
            raise HTTPException(422, str(error)) from error
        return (await station.page(EventFilter(type=type, stream=stream, limit=min(limit, MOST_EVENTS)))).events()

    @app.get("/api/status")
    async def status() -> Status:
        return await station.ask(lambda: station.engine.status())

    @app.get("/api/anchors")
    async def anchors() -> list[LiveAnchor]:
        return (await status()).anchors

    @app.get("/api/certificate")
    async def certificate() -> Certificate:
        return await station.ask(lambda: station.engine.trust.certificate())

    @app.get("/api/explanation")
    async def explanation(decision_id: str) -> Explained:
        try:
            return await station.explain(decision_id)
        except InputError as error:
            raise HTTPException(404, str(error)) from error
        except UnavailableError as error:
            raise HTTPException(503, str(error)) from error

    @app.post("/api/accept")
    async def accept(undo: bool = False, authorization: Annotated[str, Header()] = "") -> Accepted:
        if not token:
            raise HTTPException(403, "this call needs a token, and the service has none; set STLWATCH_TOKEN for both")
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise HTTPException(401, "this call needs the service's token", {"WWW-Authenticate": "Bearer"})
        try:
            return Accepted(baseline=await station.accept(undo))
        except InputError as error:
            raise HTTPException(409, str(error)) from error
        except UnavailableError as error:
            raise HTTPException(503, str(error)) from error

    return app
