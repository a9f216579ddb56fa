"""The HTTP server."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp

from stlwatch.errors import InputError
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.web.access import NO_TOKEN, Readers, for_token_holders
from stlwatch.monitor.web.app import create_app
from stlwatch.monitor.web.middleware import for_local_names

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The service must save its state first, so it takes the signals."""
        yield


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(f"cannot listen on {host}:{port} ({error}); choose another --port or --host") from error
    # Connections inherit it. Without it, each reply on a kept-alive connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def guarded(app: ASGIApp, address: str, token: str | None, readers: Readers) -> ASGIApp:
    """For a server that listens on this IP address."""
    is_loopback = ipaddress.ip_address(address).is_loopback
    if readers.token or not (is_loopback or readers.anyone):
        app = for_token_holders(app, tokens := [each for each in (token, readers.token) if each])
        if not tokens:
            log.warning(NO_TOKEN)
    return for_local_names(app) if is_loopback else app


@contextlib.asynccontextmanager
async def answering(
    live: LiveMonitor, listener: socket.socket, token: str | None, readers: Readers | None = None
) -> AsyncIterator[None]:
    app = create_app(live, token)
    served = guarded(app, listener.getsockname()[0], token, readers or Readers())
    server = _Server(
        uvicorn.Config(served, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=2)
    )
    task = asyncio.create_task(server.serve([listener]))
    try:
        async with app.state.backend.running():
            yield
    finally:
        server.should_exit = True
        await task
