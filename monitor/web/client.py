"""Asking a running service."""

import re
from typing import Any

import httpx

from stlwatch.errors import InputError, UnavailableError

TIMEOUT = httpx.Timeout(600, connect=5)


def fetch(url: str, path: str, **query: str | int | None) -> Any:
    return _call("GET", url, path, {}, query)


def post(url: str, path: str, token: str, **query: str | int | None) -> Any:
    if not (token.isascii() and token.isprintable()):
        raise InputError("the token must be one line of printable ASCII")
    return _call("POST", url, path, {"Authorization": f"Bearer {token}".strip()}, query)


def _call(method: str, url: str, path: str, headers: dict[str, str], query: dict[str, str | int | None]) -> Any:
    base = url if "://" in url else f"http://{url}"
    if not re.fullmatch(r"https?://([^/@]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/.*)?", base):
        raise InputError(f'"{url}" is not an address; write it as in http://127.0.0.1:8000')
    try:
        reply = httpx.request(
            method,
            base.rstrip("/") + path,
            params={name: value for name, value in query.items() if value is not None},
            headers=headers,
            timeout=TIMEOUT,
        )
        answer = reply.json()
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, OverflowError) as error:
        raise UnavailableError(
            f"no service answers at {base} ({error}); start one, or give --url or --state"
        ) from error
    except ValueError as error:
        raise UnavailableError(f"{base} does not answer as stlwatch does; check the address") from error
    if reply.is_error:
        raise InputError(f"{base}: {answer.get('detail', answer) if isinstance(answer, dict) else answer}")
    return answer
