"""The service's HTTP endpoints."""

from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Response
from pydantic import BaseModel, Field

from stlwatch.errors import InputError, UnavailableError
from stlwatch.monitor.adapters.metrics import CONTENT_TYPE
from stlwatch.monitor.core.events import Event, Explained, check_event_type
from stlwatch.monitor.core.status import LiveAnchor, Status
from stlwatch.monitor.core.trust import Certificate
from stlwatch.monitor.service import Service

MOST_EVENTS = 1000


class Health(BaseModel):
    status: str


def create_app(service: Service) -> FastAPI:
    # The interactive docs would load scripts from another site.
    app = FastAPI(title="stlwatch", version=version("stlwatch"), docs_url=None, redoc_url=None)

    @app.get("/healthz")
    async def healthz() -> Health:
        if service.is_stuck:
            raise HTTPException(503, "the engine has been on one batch for minutes")
        return Health(status="alive")

    @app.get("/readyz")
    async def readyz() -> Health:
        if not service.is_ready:
            raise HTTPException(503, "waiting for Kafka or the topic")
        return Health(status="ready")

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(service.metrics.render(await service.ask(service.engine.status)), media_type=CONTENT_TYPE)

    @app.get("/api/events", response_model=list[Annotated[Event, Field(discriminator="type")]])
    async def events(
        type: str | None = None, stream: str | None = None, limit: Annotated[int, Query(ge=0)] = 100
    ) -> Any:
        try:
            check_event_type(type)
        except InputError as error:
            raise HTTPException(422, str(error)) from error
        return await service.recent(type, stream, min(limit, MOST_EVENTS))

    @app.get("/api/status")
    async def status() -> Status:
        return await service.ask(service.engine.status)

    @app.get("/api/anchors")
    async def anchors() -> list[LiveAnchor]:
        return (await status()).anchors

    @app.get("/api/certificate")
    async def certificate() -> Certificate:
        return await service.ask(service.engine.trust.certificate)

    @app.get("/api/explanation")
    async def explanation(decision_id: str) -> Explained:
        try:
            return await service.explain(decision_id)
        except InputError as error:
            raise HTTPException(404, str(error)) from error
        except UnavailableError as error:
            raise HTTPException(503, str(error)) from error

    return app
