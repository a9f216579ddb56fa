"""A poll's records to batches, on a thread of their own, so that the engine can work on the poll before."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from stlwatch.errors import UnavailableError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.formats.json_columns import Messages
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.kafka.poll import Poll, Record
from stlwatch.monitor.kafka.schema_registry import SchemaRegistry
from stlwatch.signals import Ints

RETRY_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Decoded:
    poll: Poll
    batch: Batch
    partitions: Ints
    """Of each of the batch's streams."""
    undecodable: list[tuple[Record, str]]
    """Each record that has a problem, with the first of them."""


class PollDecoder:
    def __init__(self, decoder: RecordDecoder, registry: SchemaRegistry | None, report: Callable[[str], None]) -> None:
        """`report` is told why decoding has paused."""
        self._decoder, self._registry, self._report = decoder, registry, report
        self._thread = ThreadPoolExecutor(1, "decoder")
        self.problem: str | None = None

    async def decode(self, poll: Poll) -> Decoded:
        """While the registry is away it waits, so nothing is lost."""
        values = poll.records.values() if self._registry else []
        try:
            while self._registry:
                try:
                    await self._registry.fetch_schemas(values)
                    break
                except UnavailableError as error:
                    self.problem = f"{error}; reading has paused"
                    self._report(self.problem)
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            self.problem = None
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._decode, poll, values)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _decode(self, poll: Poll, values: list[bytes | None]) -> Decoded:
        # Most values name their stream and time, so keys and timestamps are listed only when one is asked for.
        records = poll.records
        keys, timestamps = cache(records.keys), cache(records.timestamps.tolist)
        key, milliseconds = (lambda at: keys()[at]), (lambda at: timestamps()[at])
        if self._registry:
            converted, refused = self._registry.as_json(values)
            messages = Messages.of(converted, key, milliseconds, refused)
        else:
            messages = Messages(records.lines(), len(records), key, milliseconds)
        batch, undecodable = self._decoder.messages(messages, poll.where), dict[str, tuple[Record, str]]()
        for row, reason in sorted(batch.problems.items()):
            record = poll.record_of(batch, row)
            undecodable.setdefault(record.place, (record, reason))
        return Decoded(poll, batch, poll.partitions_of(batch), list(undecodable.values()))
