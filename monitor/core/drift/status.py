"""Whether the fleet has drifted, or whether that cannot be told."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from stlwatch.monitor.core.drift.calibration import STREAMS_FOR_A_TRAIT, Calibration
from stlwatch.monitor.core.drift.scores import LEVEL, MEASURES

LOOSE_SHARE_TOLERATED = 0.05


@dataclass(frozen=True, slots=True)
class Episode:
    id: str
    summary: str
    began_at_record: int


class DriftStatus(BaseModel):
    state: Literal["drift", "uncalibrated", "no-drift"]
    """Uncalibrated is no all-clear: gross drift can still raise an event, but silence proves little."""
    episodes: list[Episode]
    lacking: list[str]
    """What more it would take to judge this traffic in full."""
    windows: int
    loosely_judged: int

    def against_itself(self) -> "DriftStatus":
        """A trace always resembles itself, so that is no all-clear."""
        lacking = [*self.lacking, "the baseline is this trace's own; drift needs one from another run"]
        return self.model_copy(update={"state": "drift" if self.episodes else "uncalibrated", "lacking": lacking})


def own_shortfalls(calibration: Calibration) -> list[str]:
    """What the baseline lacks to judge traffic like its own."""
    cohorts = calibration.cohorts
    return drift_status(calibration, [], *cohorts.count_loose(cohorts.ages).tolist()).lacking


def drift_status(calibration: Calibration, episodes: list[Episode], tiles: int, young: int, old: int) -> DriftStatus:
    """`young` counts the tiles that thin cohorts judged, and `old` those of an age that the baseline lacks."""
    system, lacking = calibration.system, []
    if not tiles:
        lacking.append(f"no stream has had {system.window} samples in a row yet")
    elif young + old > LOOSE_SHARE_TOLERATED * tiles:
        counts = ((True, young), (False, old))
        needs = [
            calibration.cohorts.shortfall(is_young, system.window)
            for is_young, count in counts
            if 20 * count > young + old
        ]
        lacking += dict.fromkeys(needs)
    unjudged = [
        signal.name
        for column, signal in enumerate(system.signals)
        if not calibration.odds[column * len(MEASURES) + LEVEL].spacings.any()
    ]
    if unjudged:
        lacking.append(
            f"the level of {', '.join(unjudged)} changes too slowly to be judged from so little; the baseline has "
            f"{calibration.traffic.stream_count():,} of the {STREAMS_FOR_A_TRAIT} streams that would do"
        )
    state: Literal["drift", "uncalibrated", "no-drift"] = "uncalibrated" if lacking else "no-drift"
    return DriftStatus(
        state="drift" if episodes else state,
        episodes=episodes,
        lacking=lacking,
        windows=tiles,
        loosely_judged=young + old,
    )
