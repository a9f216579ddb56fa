"""What a user may ask of a search."""

from pydantic import BaseModel, ConfigDict, Field

# No confidence bound reaches 1.
PRECISION_CERTIFIED_FOR_EXACT = 0.995

LIBRARY_SIZE = 56
MAX_ANCHORS = 512


class SearchSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    precision: float = Field(default=0.95, ge=0.5, le=1)
    """The target. At 1, the search allows no miss."""
    risk: float = Field(default=0.05, gt=0, lt=0.5)
    """The chance that a certified bound is above the truth."""
    margin: float = Field(default=0.0, ge=0, lt=1)
    """The least robustness of each term on the explained window, as a share of its signal's range."""
    terms: int = Field(default=4, ge=1, le=12)
    budget: int = Field(default=24, ge=1, le=10_000)
    """Roll-outs in a search."""
    seed: int = Field(default=0, ge=0)

    @property
    def certified_precision(self) -> float:
        return PRECISION_CERTIFIED_FOR_EXACT if self.precision == 1 else self.precision
