"""The runtime check: was the advisory that was issued safeable, and if not, was another?"""

import numpy as np
from pydantic import ValidationError

from stlwatch.errors import InputError, first_problem
from stlwatch.signals import Bits, Floats, Ints
from stlwatch.simulators.vertcas import flight
from stlwatch.simulators.vertcas.advisories import ADVISORIES, Timing
from stlwatch.system import Guard


class SafeableCheck(Timing):
    moving_intruder: bool = False
    """Extends the method to an intruder that keeps its rate. Otherwise only a level one is judged."""

    @classmethod
    def parse(cls, options: str) -> "SafeableCheck":
        """From text such as "pilot-delay=1,interval=2,moving-intruder=yes"."""
        settings = [option.partition("=") for option in options.split(",") if option.strip()]
        values = {name.strip().lower().replace("-", "_"): value.strip() for name, _, value in settings}
        try:
            if len(values) < len(settings):
                raise InputError(f'"vertcas:{options}" sets an option twice')
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(
                f'"vertcas:{options}": {first_problem(error).replace("_", "-")}; '
                "write options as in vertcas:pilot-delay=1,interval=2,moving-intruder=yes"
            ) from error

    @property
    def options(self) -> str:
        """What `parse` reads back; empty for the defaults."""
        changed = self.model_dump(exclude_defaults=True)
        return ",".join(f"{name.replace('_', '-')}={value}".lower() for name, value in changed.items())

    def judge(self, states: Floats, previous: Ints, issued: Ints) -> tuple[Ints, Bits]:
        """Each state's index into `flight.OUTCOMES`, and a bit for each allowed advisory that is safeable."""
        states = np.require(states, np.float64, ["C", "W"])
        previous, issued = np.require(previous, np.int64, ["C", "W"]), np.require(issued, np.int64, ["C", "W"])
        if states.shape[1:] != (4,) or not previous.shape == issued.shape == (len(states),):
            raise InputError("give rows of h, v_own, v_int and tau, with a previous and an issued advisory for each")
        if len(states) and not all(0 <= each.min() <= each.max() < len(ADVISORIES) for each in (previous, issued)):
            raise InputError(f"an advisory is a number from 0 to {len(ADVISORIES) - 1}")
        outcomes, safeable = np.empty(len(states), np.int64), np.empty(len(states), np.uint64)
        paths = np.empty((2, flight.STRETCHES, 4))
        flight.judge(
            states, previous, issued, self.pilot_delay, self.interval, self.moving_intruder, paths, outcomes, safeable
        )
        return outcomes, safeable

    def guard(self) -> Guard:
        return Guard("safeable", flight.OUTCOMES, self.judge)
