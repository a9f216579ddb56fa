"""Tokens for SASL OAUTHBEARER."""

import asyncio
import time
from collections.abc import Callable
from urllib.parse import quote_plus

import httpx
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import AuthenticationFailedError

TIMEOUT_SECONDS = 8.0
SHARE_OF_LIFETIME = 0.5
"""A broker may close a connection when its token expires, so no new one gets a token that is about to."""


class OAuthTokens(AbstractTokenProvider):
    """By the client credentials grant (RFC 6749, 4.4). With no `url`, the secret is itself the token."""

    def __init__(
        self, url: str | None, client: str, secret: Callable[[], str], scope: str | None, extensions: dict[str, str]
    ) -> None:
        self._url, self._client, self._secret, self._scope, self._extensions = url, client, secret, scope, extensions
        self._token, self._renew_at, self._renewing = "", 0.0, asyncio.Lock()

    async def token(self) -> str:
        if not self._url:
            return self._secret()
        async with self._renewing:
            if time.monotonic() >= self._renew_at:
                self._token, lifetime = await self._fetch(self._url)
                self._renew_at = time.monotonic() + SHARE_OF_LIFETIME * lifetime
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def _fetch(self, url: str) -> tuple[str, float]:
        form = {"grant_type": "client_credentials"} | ({"scope": self._scope} if self._scope else {})
        try:
            async with httpx.AsyncClient(timeout=TIMEOUT_SECONDS) as client:
                reply = await client.post(url, data=form, auth=(quote_plus(self._client), quote_plus(self._secret())))
        except httpx.HTTPError as error:
            raise AuthenticationFailedError(f"cannot reach {url}: {str(error) or type(error).__name__}") from None
        try:
            body = reply.json()
            return str(body["access_token"]), float(body.get("expires_in", 0))
        except (ValueError, KeyError, TypeError):
            raise AuthenticationFailedError(
                f"{url} answers {reply.status_code} with no token; check the client's id, secret and scope"
            ) from None
