"""What the engine's watchers keep per stream. It follows from the system alone, so any `Streams` can hold it."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.core.requirements.compiler import Requirement
from stlwatch.system import System

MAX_REQUIREMENTS = 1000
REFUSED = "refused"
"""Did the guard refuse the stream's last sample?"""
DOUBT = "doubt"
"""What else the model's previous decision may have been, or one of the next two."""
NO_DOUBT, ANY_DECISION = -1, -2


@dataclass(frozen=True, slots=True)
class Watched:
    """A requirement, and the names of its arrays."""

    name: str
    requirement: Requirement
    past: str
    run: str
    failing: str


def watched_requirements(system: System) -> list[Watched]:
    if len(system.requirements) > MAX_REQUIREMENTS:
        raise InputError(
            f"{system.source} has {len(system.requirements):,} requirements, and the limit is {MAX_REQUIREMENTS:,}"
        )
    watched = []
    for name, formula in system.requirements.items():
        try:
            requirement = Requirement.of(formula, system)
        except InputError as error:
            raise InputError(f'{system.source}: requirement "{name}": {error}') from error
        # An edited requirement gets other names, so it never resumes from what another one remembered.
        meaning = json.dumps([name, formula, requirement.inputs, system.period, system.decisions])
        key = "requirement-" + hashlib.sha256(meaning.encode()).hexdigest()[:12]
        watched.append(Watched(name, requirement, f"{key}-past", f"{key}-run", f"{key}-failing"))
    return watched


def blanks(watched: list[Watched]) -> dict[str, np.ndarray]:
    """A new stream's row of each array."""
    rows: dict[str, np.ndarray] = {REFUSED: np.zeros((), bool), DOUBT: np.array(NO_DOUBT)}
    for each in watched:
        inputs, memories = len(each.requirement.inputs), len(each.requirement.memories)
        rows[each.past] = np.zeros((inputs + 2 * memories, max(each.requirement.root.span - 1, min(1, memories))))
        rows[each.run], rows[each.failing] = np.zeros((), np.int64), np.zeros((), bool)
    return rows
