"""What a user may ask of the service."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, FilePath, SecretStr, model_validator

from stlwatch.errors import InputError
from stlwatch.monitor.kafka.settings import KafkaSettings, Lower, Pairs, TopicName, secret
from stlwatch.monitor.storage.event_store import Retention


class ServiceSettings(KafkaSettings, Retention):
    """None leaves a setting to the engine, the baseline or a rule stated in the manual."""

    group: str | None = Field(default=None, min_length=1, max_length=255)
    events_topic: TopicName | None = None
    dead_letter_topic: TopicName | None = None
    shared_topic: TopicName | None = None
    checkpoint_topic: TopicName | None = None
    session_seconds: float = Field(default=10, ge=1, le=1800)

    baseline: Path | None = None
    state: Path | None = None
    idle_seconds: float | None = Field(default=None, ge=1)
    column: Annotated[list[str], Pairs] = Field(default_factory=list)
    time_format: str | None = None
    schema_registry: str | None = Field(default=None, repr=False)
    engine: Annotated[Literal["batched", "rtamt"], Lower] = "batched"
    false_alarm_every: float | None = None

    explain: Annotated[Literal["all", "none"], Lower] = "all"
    workers: int = Field(default=1, ge=1, le=64)
    precision: float | None = None
    risk: float | None = None
    margin: float | None = None
    terms: int | None = None
    budget: int | None = None
    seed: int | None = None

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    token: SecretStr | None = None
    token_file: FilePath | None = None
    read_token: SecretStr | None = None
    read_token_file: FilePath | None = None
    anyone_can_read: bool = False
    log_format: Annotated[Literal["json", "text"], Lower] | None = None

    @model_validator(mode="after")
    def _has_distinct_topics(self) -> "ServiceSettings":
        if len({self.topic, *self.own_topics().values()}) < 5:
            raise ValueError("samples, events, dead letters, shared anchors and checkpoints each need a topic")
        return self

    def tokens(self) -> tuple[str | None, str | None]:
        """The one for everything, and the one for reading."""
        token, read_token = secret(self.token, self.token_file), secret(self.read_token, self.read_token_file)
        if read_token and read_token == token:
            raise InputError("the reading token must differ from STLWATCH_TOKEN, which can also accept a baseline")
        if read_token and self.anyone_can_read:
            raise InputError("--anyone-can-read would leave the reading token unused; give one or the other")
        return token, read_token

    def own_topics(self) -> dict[str, str]:
        """Those that the service writes."""
        given = {
            "events": self.events_topic,
            "dead-letters": self.dead_letter_topic,
            "shared": self.shared_topic,
            "checkpoints": self.checkpoint_topic,
        }
        return {role: name or f"{self.topic.removesuffix('.samples')[:230]}.{role}" for role, name in given.items()}
