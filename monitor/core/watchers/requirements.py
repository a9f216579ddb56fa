"""A system's requirements in the engine."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np

from stlwatch.monitor.core.events import Placed, Violation
from stlwatch.monitor.core.requirements.online import VERDICTS, OnlineRequirement, compile_requirements
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.core.watchers.watcher import Watcher

SHOWN_CHARACTERS = 160


class RequirementWatcher(Watcher):
    def __init__(self, streams: Streams, evaluator: Evaluator) -> None:
        compiled = compile_requirements(streams.system)
        self._requirements = [OnlineRequirement(name, each, streams, evaluator) for name, each in compiled.items()]

    def observe(self, step: Step) -> Iterator[Placed]:
        for requirement in self._requirements:
            yield from _violations(requirement, step)


def _violations(online: OnlineRequirement, step: Step) -> Iterator[Placed]:
    """An event wherever a stream begins to fail."""
    verdicts = online.judge(step.arrivals)
    holds, fails = np.count_nonzero(verdicts.signed > 0), np.count_nonzero(verdicts.signed < 0)
    step.count(f"requirements:{online.name}", VERDICTS, np.array([holds, fails, len(verdicts.rows) - holds - fails]))
    rows, robustness, held = online.violations(step.arrivals, verdicts)
    if not len(rows):
        return
    formula = textwrap.shorten(online.requirement.formula, SHOWN_CHARACTERS, placeholder=" ...")
    delay = online.requirement.root.horizon * step.system.period
    for (row, key, stream, time), value, count in zip(
        step.samples(rows), robustness.tolist(), held.tolist(), strict=True
    ):
        failed_at = round(time - delay, 9) if delay else time
        by = f", with robustness {value:.4g}" if math.isfinite(value) else ""
        by += f", resting on {count} held sample{'s' * (count > 1)}" if count else ""
        event = Violation(
            id=f"violation:{key}:{online.name}",
            stream=stream,
            time=time,
            requirement=online.name,
            robustness=value if math.isfinite(value) else None,
            summary=f'"{online.name}" fails at {failed_at:.15g} s{by}: {formula}',
            failed_at=failed_at,
            held=count,
        )
        yield row, event
