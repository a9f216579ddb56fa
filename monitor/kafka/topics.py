"""Creating topics, and learning what they allow."""

import asyncio
import logging
from collections.abc import Collection, Mapping

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidRequestError,
    KafkaError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from stlwatch.monitor.kafka.topic_metadata import describe_topics

ADMIN_SECONDS = 20
USUAL_BATCH_BYTES = 1_000_000
"""A little under Kafka's default `max.message.bytes`."""
LARGEST_RECORD = 64 << 20
BATCH_HEADER_BYTES = 200
REFUSED_CONFIG = (InvalidConfigurationError, InvalidRequestError, PolicyViolationError)
Configs = tuple[Mapping[str, object], ...]
"""A topic's settings, with more modest ones for a managed cluster that refuses them."""

log = logging.getLogger(__name__)


class TopicTrouble(KafkaError):
    """Its text is for the user."""

    def __str__(self) -> str:
        return self.args[0]


async def create_topic(admin: AIOKafkaAdminClient, name: str, partitions: int, *configs: Mapping[str, object]) -> None:
    """Unless it exists. It gets the first of `configs` that the cluster allows, and the default number of replicas."""
    async with asyncio.timeout(ADMIN_SECONDS):
        if await describe_topics(admin, [name]):
            return
        for config in configs or [{}]:
            texts = {key: str(value) for key, value in config.items()}
            answer = await admin.create_topics([NewTopic(name, partitions, -1, {}, texts)], timeout_ms=10_000)
            _, code, *reason = answer.topic_errors[0]
            error, reason = for_code(code), "".join(filter(None, reason)).rstrip(".") or for_code(code).__name__
            if error not in REFUSED_CONFIG:
                break
            log.info("the cluster refuses a topic's settings", extra={"topic": name, "reason": reason})
        if code and error is not TopicAlreadyExistsError:
            advice = "grant Create on it, or create" if error is TopicAuthorizationFailedError else "create"
            raise TopicTrouble(f"cannot create the topic {name}: {reason}; {advice} it beforehand")
        while not await describe_topics(admin, [name]):
            await asyncio.sleep(0.05)


async def topic_configs(admin: AIOKafkaAdminClient, names: Collection[str]) -> dict[str, dict[str, str]]:
    """A topic's is empty if the cluster will not tell, as when DescribeConfigs is not granted."""
    configs: dict[str, dict[str, str]] = {name: {} for name in names}
    async with asyncio.timeout(ADMIN_SECONDS):
        answers = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
    for answer in answers:
        for _, _, _, name, entries in answer.resources:
            configs[name] = {key: value for key, value, *_ in entries if value is not None}
    return configs


def room_in(config: Mapping[str, str], otherwise: int = USUAL_BATCH_BYTES) -> int:
    """The bytes of records that surely fit in one batch. Compression can make a batch a little larger."""
    limit = min(
        (int(config[key]) for key in ("max.message.bytes", "segment.bytes") if key in config), default=otherwise
    )
    return max(1, min(limit, LARGEST_RECORD) * 19 // 20 - BATCH_HEADER_BYTES)
