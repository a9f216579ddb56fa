"""What a user may ask of the engine."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Evaluator = Literal["batched", "rtamt"]


class EngineSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    engine: Evaluator = "batched"
    false_alarm_every: float = Field(default=20_000_000, ge=1000, le=1e18)
    """Healthy traffic raises at most about one drift event in this many samples."""
    baseline_is_own: bool = False
    """The baseline was learned from the very traffic that it is to judge."""
