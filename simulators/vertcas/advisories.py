"""The advisories, and how a pilot is taken to fly them. Lengths are in feet and times in seconds."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from stlwatch.errors import InputError

H, V_OWN, V_INT, TAU = range(4)
ADVISORIES = ("COC", "DNC", "DND", "DES1500", "CL1500", "SDES1500", "SCL1500", "SDES2500", "SCL2500")
ADVISORY_DESCRIPTIONS = (
    "clear of conflict",
    "do not climb",
    "do not descend",
    "descend at 1,500 ft/min",
    "climb at 1,500 ft/min",
    "strengthen descent to 1,500 ft/min",
    "strengthen climb to 1,500 ft/min",
    "strengthen descent to 2,500 ft/min",
    "strengthen climb to 2,500 ft/min",
)
GRAVITY = 32.2
STRONGEST_RATE = 2500 / 60
SENSES = np.array([0.0, -1, 1, -1, 1, -1, 1, -1, 1])
TARGET_RATES = SENSES * np.array([0, 0, 0, 25, 25, 25, 25, STRONGEST_RATE, STRONGEST_RATE])
LEAST_ACCELERATIONS = GRAVITY / np.array([np.inf, 4, 4, 4, 4, 3, 3, 3, 3])
GREATEST_ACCELERATION = GRAVITY / 2
ALLOWED_COUNTS = np.array([5, 5, 5, 7, 7, 9, 9, 9, 9])
"""After each advisory, this many of the first are allowed. The last two are the strongest descent and climb."""
COLLISION_HEIGHT = 100.0
LEAST_TAU = 6.0
"""The networks see no smaller tau."""
GREATEST_TAU = 40.0
GREATEST_RATE = 100.0


class Timing(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    pilot_delay: float = Field(default=0.0, ge=0, le=10)
    """Seconds before the pilot reacts."""
    interval: float = Field(default=1.0, gt=0, le=10)
    """Seconds for which an advisory is flown before the next."""

    def __str__(self) -> str:
        return f"pilot delay {self.pilot_delay:g} s, interval {self.interval:g} s"


def advisory_index(name: str) -> int:
    if name.strip().upper() not in ADVISORIES:
        raise InputError(f'no advisory is named "{name}"; choose from {", ".join(ADVISORIES)}')
    return ADVISORIES.index(name.strip().upper())
