"""What aiokafka does that a service cannot live with, and has no option for. Importing this changes it."""

import asyncio
import logging
import time
from collections import deque
from functools import partial
from typing import Any

import aiokafka.admin.client
import aiokafka.client
from aiokafka.conn import OAuthAuthenticator
from aiokafka.errors import AuthenticationFailedError
from aiokafka.protocol.metadata import MetadataRequest

METADATA_BURST, METADATA_BURST_SECONDS = 5, 0.5
REPEAT_SECONDS = 60.0
RECENT_SECONDS = 5.0
MOST_MESSAGES_REMEMBERED = 100

log = logging.getLogger(__name__)


class LibraryLog(logging.Handler):
    """aiokafka retries most failures for ever, and only its log says why. Each line is passed on once a minute."""

    def __init__(self) -> None:
        super().__init__()
        self.refusal = ""
        """Why the last attempt to reach a bootstrap server failed."""
        self._last, self._last_at = "", 0.0
        self._passed_on: dict[str, float] = {}

    def recent(self) -> str:
        return self._last if time.monotonic() < self._last_at + RECENT_SECONDS else ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.funcName == "bootstrap" and isinstance(record.args, tuple):
            self.refusal = str(record.args[-1]) or type(record.args[-1]).__name__
            return
        # It prints some errors as classes.
        text = record.getMessage().replace("<class 'aiokafka.errors.", "").replace("'>", "")[:500]
        self._last, self._last_at = text, (now := time.monotonic())
        self._passed_on = {each: at for each, at in self._passed_on.items() if now < at + REPEAT_SECONDS}
        if text not in self._passed_on and len(self._passed_on) < MOST_MESSAGES_REMEMBERED:
            self._passed_on[text] = now
            log.warning("Kafka client: %s", text)


async def _spaced_metadata_update(client: Any, *arguments: Any) -> bool:
    """With no broker or no leader, aiokafka asks again at once, and so takes a whole core."""
    asked_at = client.__dict__.setdefault("metadata_asked_at", deque([0.0], METADATA_BURST))
    await asyncio.sleep(asked_at[0] + METADATA_BURST_SECONDS - time.monotonic())
    asked_at.append(time.monotonic())
    return await _metadata_update(client, *arguments)


async def _checked_oauth_step(authenticator: Any, answer: bytes | None) -> Any:
    """A broker answers a good token with nothing (RFC 7628). aiokafka takes any answer for success."""
    if answer:
        raise AuthenticationFailedError(f"the broker refuses the OAuth token: {answer[:200].decode(errors='replace')}")
    return await _oauth_step(authenticator, answer)


_oauth_step, OAuthAuthenticator.step = OAuthAuthenticator.step, _checked_oauth_step
_metadata_update = aiokafka.client.AIOKafkaClient._metadata_update
aiokafka.client.AIOKafkaClient._metadata_update = _spaced_metadata_update

# By default, merely asking about a topic that was deleted or misspelt creates it, with one partition.
for _module in (aiokafka.client, aiokafka.admin.client):
    _module.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)

library_log, _logger = LibraryLog(), logging.getLogger("aiokafka")
_logger.addHandler(library_log)
_logger.setLevel(logging.WARNING)
_logger.propagate = False
