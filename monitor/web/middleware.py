"""What every request passes through."""

import ipaddress
import re
import socket

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-cache"),
]


def with_safe_headers(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *HEADERS]
            await send(message)

        await app(scope, receive, send_with_headers)

    return guarded


def for_local_names(app: ASGIApp) -> ASGIApp:
    """A web page could otherwise point its own name at this machine, and read the replies (DNS rebinding)."""
    refusal = JSONResponse(
        {"detail": "this service answers only as localhost; have a proxy send Host: localhost, or serve with --host"},
        421,
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        name = re.sub(r":\d*$", "", Headers(scope=scope).get("host", "localhost")).lower()
        await (app if _is_local(name) else refusal)(scope, receive, send)

    return guarded


def _is_local(name: str) -> bool:
    """An address is no name, so it cannot be pointed elsewhere."""
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return name in ("localhost", socket.gethostname().lower()) or name.endswith(".localhost")
    return True
