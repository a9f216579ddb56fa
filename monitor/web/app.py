"""The service's HTTP application."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from stlwatch.errors import StlwatchError
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.web import render
from stlwatch.monitor.web.backend import WebBackend
from stlwatch.monitor.web.jobs import status_code
from stlwatch.monitor.web.middleware import with_safe_headers
from stlwatch.monitor.web.routes import dashboard, events, operation, questions


def create_app(live: LiveMonitor, token: str | None) -> FastAPI:
    app = FastAPI(
        title="stlwatch",
        version=version("stlwatch"),
        summary="A decision model's events, explanations and drift.",
        # FastAPI's own docs would load scripts from another site.
        docs_url=None,
        redoc_url=None,
    )
    app.state.backend = backend = WebBackend(live)
    for router in (
        events.routes(backend),
        questions.routes(backend),
        operation.routes(backend, token),
        dashboard.routes(backend),
    ):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=render.STATIC))
    app.add_middleware(with_safe_headers)

    @app.exception_handler(StlwatchError)
    async def refuse(_: Request, error: StlwatchError) -> Response:
        return JSONResponse({"detail": str(error)}, status_code(error))

    return app
