"""Which topics exist, with their ids. An id tells a topic from an earlier one of the same name."""

import asyncio
import random
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

BROKER_SECONDS = 5
_Text, _Brokers = CompactString("utf-8"), CompactArray(Int32)


@dataclass(frozen=True, slots=True)
class TopicMetadata:
    cluster: str
    id: str
    """Empty from a broker older than Kafka 2.8."""
    partitions: int


async def describe_topics(admin: AIOKafkaAdminClient, names: Collection[str]) -> dict[str, TopicMetadata]:
    """Those that exist."""
    answer, found = (await _ask_any_broker(admin._client, _MetadataRequest(names))).to_object(), {}
    for topic in answer["topics"]:
        if not (code := topic["error_code"]):
            halves = topic.get("id_high", 0), topic.get("id_low", 0)
            topic_id = "".join(f"{half % (1 << 64):016x}" for half in halves) if any(halves) else ""
            found[topic["topic"]] = TopicMetadata(answer["cluster_id"], topic_id, len(topic["partitions"]))
        elif code != UnknownTopicOrPartitionError.errno:
            raise for_code(code)(topic["topic"])
    return found


async def _ask_any_broker(client: Any, request: Request) -> Response:
    *others, last = random.sample(brokers := list(client.cluster.brokers()), len(brokers))
    for broker in others:
        try:
            async with asyncio.timeout(BROKER_SECONDS):
                return await client.send(broker.nodeId, request)
        except (KafkaError, TimeoutError):
            client.force_metadata_update()
    async with asyncio.timeout(BROKER_SECONDS):
        return await client.send(last.nodeId, request)


# aiokafka stops at version 5 of this request, and ids came with version 10.
class _ResponseWithIds(Response):
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            CompactArray(("node_id", Int32), ("host", _Text), ("port", Int32), ("rack", _Text), tagged_fields=()),
        ),
        ("cluster_id", _Text),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("topic", _Text),
                ("id_high", Int64),
                ("id_low", Int64),
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        ("partition", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        ("replicas", _Brokers),
                        ("isr", _Brokers),
                        ("offline_replicas", _Brokers),
                        tagged_fields=(),
                    ),
                ),
                ("topic_authorized_operations", Int32),
                tagged_fields=(),
            ),
        ),
        ("cluster_authorized_operations", Int32),
        tagged_fields=(),
    )


class _RequestWithIds(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _ResponseWithIds
    SCHEMA = Schema(
        ("topics", CompactArray(("id_high", Int64), ("id_low", Int64), ("name", _Text), tagged_fields=())),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        tagged_fields=(),
    )


class _MetadataRequest(Request[MetadataRequest_v4 | _RequestWithIds]):
    API_KEY = 3

    def __init__(self, names: Collection[str]) -> None:
        self._names = list(names)

    def build(self, request_struct_class: type[RequestStruct]) -> RequestStruct:
        if request_struct_class is MetadataRequest_v4:
            return MetadataRequest_v4(self._names, False)
        return _RequestWithIds([(0, 0, name) for name in self._names], False, False, False)
