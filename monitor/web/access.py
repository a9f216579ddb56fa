"""Who may read. Off loopback, only the probes and the metrics are open to all."""

import base64
import hashlib
import hmac
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

OPEN_PATHS = ("/healthz", "/readyz", "/metrics")
LONGEST_FORM = 16_384
COOKIE_SECONDS = 30 * 86_400
NO_TOKEN = (
    "off loopback, this service answers only /healthz, /readyz and /metrics until it has a token; "
    "start it with STLWATCH_READ_TOKEN, or with --anyone-can-read"
)
STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:26rem;margin:15vh auto;padding:0 1rem}"
    "input,button{font:inherit;padding:.4rem .7rem;box-sizing:border-box}"
    "input{display:block;width:100%;margin:.3rem 0 .8rem}[role=alert]{font-weight:600}"
)
PAGE = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
    '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
    "<title>Sign in · stlwatch</title><style>{style}</style><main><h1>stlwatch</h1>{notice}"
    '<form method="post"><label>Reading token<input name="token" type="password" required autofocus></label>'
    "<button>Sign in</button></form><p>It is the service's <code>STLWATCH_READ_TOKEN</code>. This browser can then "
    "read the pages for 30 days, and cannot change anything.</p></main></html>"
)
HEADERS = {
    "www-authenticate": "Bearer",
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; img-src data:; form-action 'self'; frame-ancestors 'none'; "
    f"style-src 'sha256-{base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()}'",
}


@dataclass(frozen=True, slots=True)
class Readers:
    token: str | None = field(default=None, repr=False)
    """With one, reading needs it on loopback too, where a proxy may stand in front."""
    anyone: bool = False


def for_token_holders(app: ASGIApp, tokens: list[str]) -> ASGIApp:
    """A browser keeps a digest of its token, which is good for reading only, whichever token it gave."""
    digests = [_digest(token) for token in tokens]
    # Cookies are shared among a host's ports, so each service's has its own name.
    cookie = f"stlwatch-{_digest(''.join(digests))[:8]}"

    def is_known(digest: str) -> bool:
        return any(hmac.compare_digest(digest.encode(), each.encode()) for each in digests)

    async def refusal(request: Request) -> Response | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if is_known(request.cookies.get(cookie, "")) and request.method != "POST":
            return None
        if scheme.lower() == "bearer" and is_known(_digest(token)):
            return None
        if not tokens:
            return JSONResponse({"detail": NO_TOKEN}, 403)
        if request.scope["path"].startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
            detail = "this call needs a token; set STLWATCH_READ_TOKEN, or send Authorization: Bearer TOKEN"
            return JSONResponse({"detail": detail}, 401, HEADERS)
        if request.method != "POST":
            return HTMLResponse(PAGE.format(style=STYLE, notice=""), 401, HEADERS)
        if not is_known(digest := _digest(await _token_in_form(request))):
            notice = '<p role="alert">That is not this service\'s token.</p>'
            return HTMLResponse(PAGE.format(style=STYLE, notice=notice), 401, HEADERS)
        # Relative, so that it works under a proxy's prefix.
        page, query = request.scope["path"].rpartition("/")[2], request.scope["query_string"].decode("latin-1")
        back = RedirectResponse(f"./{quote(page)}?{query}".removesuffix("?"), 303)
        is_tls = request.headers.get("x-forwarded-proto") == "https"
        back.set_cookie(cookie, digest, COOKIE_SECONDS, httponly=True, samesite="lax", secure=is_tls)
        return back

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            refused = None if scope["path"] in OPEN_PATHS else await refusal(Request(scope, receive))
            await (refused or app)(scope, receive, send)

    return guarded


def _digest(token: str) -> str:
    return hmac.new(token.encode(), b"stlwatch reading", "sha256").hexdigest()


async def _token_in_form(request: Request) -> str:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > LONGEST_FORM:
            return ""
    return parse_qs(body.decode("latin-1")).get("token", [""])[0]
