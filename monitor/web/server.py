"""The service and its HTTP API, run together."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

import uvicorn

from stlwatch.errors import InputError
from stlwatch.monitor.service import Service
from stlwatch.monitor.web.api import create_app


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


async def serve(service: Service, listener: socket.socket, stop: asyncio.Event) -> None:
    config = uvicorn.Config(create_app(service), log_level="warning", lifespan="off", timeout_graceful_shutdown=2)
    server = _Server(config)
    answering = asyncio.create_task(server.serve([listener]))
    try:
        await service.run(stop)
    finally:
        server.should_exit = True
        await answering
