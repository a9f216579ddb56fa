"""Asking a running service."""

import os
import re
from functools import cache
from typing import Any

import httpx

from stlwatch.errors import InputError, UnavailableError

TIMEOUT = httpx.Timeout(600, connect=5)
MOST_EVENTS = 1000
"""In one page."""
BEFORE_HEADER, AFTER_HEADER = "Stlwatch-Before", "Stlwatch-After"


def fetch(url: str, path: str, **query: str | int | None) -> Any:
    return _call("GET", url, path, _reading_token(), query)[0]


def fetch_page(url: str, **query: str | float | None) -> tuple[list[dict[str, Any]], int | None, int]:
    """Events, with the cursors of the older ones and of the newer ones."""
    events, headers = _call("GET", url, "/api/events", _reading_token(), query)
    if AFTER_HEADER not in headers:
        raise UnavailableError(f"{shown(url)} does not page its events as this release does; check the address")
    return events, int(headers.get(BEFORE_HEADER, 0)) or None, int(headers[AFTER_HEADER])


def post(url: str, path: str, token: str, **query: str | int | None) -> Any:
    return _call("POST", url, path, token, query)[0]


def shown(url: str) -> str:
    """Without the password that it may hold for a proxy."""
    return re.sub(r"[^/@]*@", "", url, count=1)


def _reading_token() -> str:
    return os.environ.get("STLWATCH_READ_TOKEN") or os.environ.get("STLWATCH_TOKEN", "")


@cache
def _client() -> httpx.Client:
    return httpx.Client(timeout=TIMEOUT, limits=httpx.Limits(keepalive_expiry=2))


def _call(method: str, url: str, path: str, token: str, query: dict[str, Any]) -> tuple[Any, httpx.Headers]:
    if not (token.isascii() and token.isprintable()):
        raise InputError("the token must be one line of printable ASCII")
    base = url if "://" in url else f"http://{url}"
    if not re.fullmatch(r"https?://([^/@]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/.*)?", base):
        raise InputError(f'"{url}" is not an address; write it as in http://127.0.0.1:8000')
    try:
        reply = _client().request(
            method,
            base.rstrip("/") + path,
            params={name: value for name, value in query.items() if value is not None},
            headers={"Authorization": f"Bearer {token}".strip()} if token else {},
        )
        answer = reply.json()
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, OverflowError) as error:
        raise UnavailableError(
            f"no service answers at {shown(base)} ({error}); start one, or give --url or --state"
        ) from error
    except ValueError as error:
        raise UnavailableError(f"{shown(base)} does not answer as stlwatch does; check the address") from error
    if reply.is_error:
        raise InputError(f"{shown(base)}: {answer.get('detail', answer) if isinstance(answer, dict) else answer}")
    return answer, reply.headers
