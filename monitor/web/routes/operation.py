"""The service's health, its view of the fleet, and its baseline."""

import asyncio
import secrets
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Response
from pydantic import BaseModel

from stlwatch.errors import InputError
from stlwatch.monitor.core.status import LiveAnchor, Status
from stlwatch.monitor.core.watchers.novelty import Certificate
from stlwatch.monitor.live.baseline_switch import BaselineSwitch
from stlwatch.monitor.live.metrics import CONTENT_TYPE
from stlwatch.monitor.web.backend import MINUTES_KEPT, WebBackend
from stlwatch.monitor.web.timeline import Stretch, stretches

Minutes = Annotated[float, Query(gt=0, le=MINUTES_KEPT, description="How far back to go.")]


class Health(BaseModel):
    status: str


class Accepted(BaseModel):
    baseline: str


def routes(backend: WebBackend, token: str | None) -> APIRouter:
    router, live = APIRouter(tags=["Operation"]), backend.live
    baseline_switch = BaselineSwitch(live)

    @router.get("/api/status")
    async def status() -> Status:
        """Counts, the drift state and the anchors."""
        return await live.ask(lambda: live.engine.status())

    @router.get("/api/anchors")
    async def anchors() -> list[LiveAnchor]:
        """Each anchor, with its certified and its live precision."""
        return (await status()).anchors

    @router.get("/api/certificate")
    async def certificate() -> Certificate:
        """Which regions and anchors are still trusted."""
        return await live.ask(lambda: live.engine.novelty.certificate())

    @router.get("/api/coverage")
    async def coverage(minutes: Minutes = 60) -> list[Stretch]:
        """Coverage over time, in up to 120 stretches, oldest first. It starts afresh with the process."""
        return stretches(backend.readings(minutes))

    @router.post("/api/accept")
    async def accept(
        undo: Annotated[bool, Query(description="Go back to the baseline before.")] = False,
        authorization: Annotated[str, Header(description="`Bearer`, then the service's token.")] = "",
    ) -> Accepted:
        """Learns a baseline from what the service has seen, and switches its whole group to it."""
        if not token:
            raise HTTPException(403, "this call needs a token, and the service has none; set STLWATCH_TOKEN for both")
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise HTTPException(401, "this call needs the service's token", {"WWW-Authenticate": "Bearer"})
        try:
            return Accepted(baseline=await baseline_switch.accept(undo))
        except InputError as error:
            raise HTTPException(409, str(error)) from error

    @router.get("/healthz")
    async def healthz() -> Health:
        """503 once the engine has made no progress on a batch for two minutes."""
        if live.is_stuck:
            raise HTTPException(503, "the engine has been on one batch for minutes")
        return Health(status="alive")

    @router.get("/readyz")
    async def readyz() -> Health:
        """503, with the reason, while samples cannot be read, stored or published."""
        if reason := live.why_not_ready:
            raise HTTPException(503, reason)
        return Health(status="ready")

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """For Prometheus."""
        now, totals = await live.recent_status()
        text = await asyncio.to_thread(live.metrics.render, now, totals, backend.baseline.manifest.record.covered)
        return Response(text, media_type=CONTENT_TYPE)

    return router
