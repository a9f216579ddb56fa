"""Every use of a part of aiokafka that is not public, for what it has no option for. Importing this changes it."""

import asyncio
import logging
import struct
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import aiokafka.admin.client
import aiokafka.client
import google_crc32c
from aiokafka import codec
from aiokafka.conn import OAuthAuthenticator
from aiokafka.consumer import fetcher
from aiokafka.errors import AuthenticationFailedError, CorruptRecordException, UnsupportedCodecError
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.memory_records import MemoryRecords

from stlwatch.monitor.kafka.records import Header, Records

METADATA_BURST, METADATA_BURST_SECONDS = 5, 0.5
REPEAT_SECONDS = 60.0
RECENT_SECONDS = 5.0
MOST_MESSAGES_REMEMBERED = 100
IN_COLUMNS = object()
"""As a consumer's value_deserializer, it makes `getmany` give each partition's records as a list of `Records`."""
CHUNK_BYTES = 1 << 20
"""One of those ends with the batch that takes it past this size, so that compression cannot inflate a poll."""
BATCH_HEADER = struct.Struct(">qi4xb4xh4xqq14xi")
"""First offset, length, format, attributes, first and last timestamp, and count."""
LENGTH_END, FORMAT_AT, CHECKSUM_END = 12, 16, 21
CODEC_BITS, BROKERS_TIME_BIT = 7, 8
DECOMPRESSORS: dict[int, Any] = dict(
    enumerate([memoryview, codec.gzip_decode, codec.snappy_decode, codec.lz4_decode, codec.zstd_decode])
)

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


class _Fetched:
    """aiokafka's view of a fetch, which also keeps its bytes at hand."""

    def __init__(self, data: bytes) -> None:
        self.data, batches = data, MemoryRecords(data)
        self.has_next, self.next_batch, self.size_in_bytes = batches.has_next, batches.next_batch, batches.size_in_bytes


class _PartitionRecords(fetcher.PartitionRecords):
    next_fetch_offset: int
    _value_deserializer: object

    def _unpack_records(self) -> Iterator[Any]:
        is_wanted = self._value_deserializer is IN_COLUMNS
        self._value_deserializer = None if is_wanted else self._value_deserializer
        if not is_wanted:
            yield from super()._unpack_records()
        elif self._records.data[FORMAT_AT] >= 2:
            yield from self._in_columns()
        # A log may still hold batches from before Kafka 0.11. They are rare, so aiokafka reads them.
        elif old := Records.of(super()._unpack_records()):
            yield old

    def _in_columns(self) -> Iterator[Records]:
        """It skips what aiokafka skips, and moves the position as that does."""
        fetched, at = self._records, 0
        data, headers, bodies, size = memoryview(fetched.data), list[Header](), list[Any](), 0
        while fetched.has_next():
            batch, start = fetched.next_batch(), at
            at += LENGTH_END + int.from_bytes(data[at + 8 : at + LENGTH_END])
            # aiokafka's own checksum takes longer than all the rest of this.
            if google_crc32c.value(fetched.data[start + CHECKSUM_END : at]) != batch.crc:
                raise CorruptRecordException(f"a batch of {self._tp} has a wrong checksum")
            if not self._is_skipped(batch):
                offset, _, _, attributes, first, last, count = BATCH_HEADER.unpack_from(data, start)
                if not (decompress := DECOMPRESSORS.get(attributes & CODEC_BITS)):
                    raise UnsupportedCodecError(f"a batch of {self._tp} has an unknown compression")
                bodies.append(body := decompress(data[start + BATCH_HEADER.size : at]))
                is_brokers_time = bool(attributes & BROKERS_TIME_BIT)
                headers.append((len(body), count, offset, last if is_brokers_time else first, is_brokers_time))
                size += len(body)
            if size >= CHUNK_BYTES or not fetched.has_next():
                yield from self._given(Records.unpacked(headers, bodies), batch.next_offset)
                headers, bodies, size = [], [], 0

    def _is_skipped(self, batch: Any) -> bool:
        """Transactions' markers, and the records of those that were aborted."""
        if self._isolation_level == fetcher.READ_COMMITTED and batch.is_transactional:
            self._consume_aborted_up_to(batch.base_offset)
            if batch.is_control_batch and self._contains_abort_marker(batch):
                self._aborted_producers.discard(batch.producer_id)
            if batch.producer_id in self._aborted_producers:
                return True
        return batch.is_control_batch

    def _given(self, records: Records, next_offset: int) -> Iterator[Records]:
        """A fetch starts with a whole batch, which may begin before the offset that was asked for."""
        records, self.next_fetch_offset = records.split(self.next_fetch_offset)[1], next_offset
        if records:
            yield records


fetcher.MemoryRecords, fetcher.PartitionRecords = _Fetched, _PartitionRecords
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
