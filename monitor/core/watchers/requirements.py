"""A system's requirements in the engine."""

import math
import textwrap

import numpy as np

from stlwatch.monitor.core.events import Placed, Violation
from stlwatch.monitor.core.requirements.online import OnlineRequirement
from stlwatch.monitor.core.step import Step
from stlwatch.signals import Ints

SHOWN_CHARACTERS = 160


def observe(watch: OnlineRequirement, step: Step) -> tuple[Ints, list[Placed]]:
    """How many samples got each of VERDICTS, and an event wherever a stream begins to fail."""
    verdicts = watch.judge(step.batch, step.arrivals)
    holds, fails = np.count_nonzero(verdicts.signed > 0), np.count_nonzero(verdicts.signed < 0)
    counts = np.array([holds, fails, len(step.arrivals.rows) - holds - fails])
    places, robustness = watch.violations(step.arrivals, verdicts)
    if not len(places):
        return counts, []
    formula = textwrap.shorten(watch.requirement.formula, SHOWN_CHARACTERS, placeholder=" ...")
    delay = watch.requirement.root.horizon * step.system.period
    events: list[Placed] = []
    for (row, key, stream, time), value in zip(step.samples(step.row_of[places]), robustness.tolist(), strict=True):
        failed_at = round(time - delay, 9) if delay else time
        by = f", with robustness {value:.4g}" if math.isfinite(value) else ""
        event = Violation(
            id=f"violation:{key}:{watch.name}",
            stream=stream,
            time=time,
            requirement=watch.name,
            robustness=value if math.isfinite(value) else None,
            summary=f'"{watch.name}" fails at {failed_at:.15g} s{by}: {formula}',
            failed_at=failed_at,
        )
        events.append((row, event))
    return counts, events
