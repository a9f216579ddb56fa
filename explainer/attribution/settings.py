"""The options of an attribution. The command line imports this, so it imports nothing heavy."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Bins = Literal["quartile", "decile", "entropy", "none"]
NAMED_REFERENCES = ("zero", "mean", "typical")


class AttributionSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    signed: bool = False
    """Saliency keeps the gradient's sign."""
    steps: int = Field(default=50, ge=1, le=2000)
    """Of Integrated Gradients."""
    samples: int | None = Field(default=None, ge=20, le=100_000)
    """Model calls per window, for LIME and SHAP."""
    features: int = Field(default=10, ge=0)
    """How many cells LIME keeps; 0 keeps all."""
    bins: Annotated[Bins, BeforeValidator(lambda name: str(name).casefold())] = "quartile"
    around_window: bool = False
    """Without bins, LIME's draws centre on the window, not on the data's mean."""
    segment: int | None = Field(default=None, ge=1)
    """Samples of one signal that SHAP takes as one player."""
    seed: int = Field(default=0, ge=0)
