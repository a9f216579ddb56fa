"""An episode in one plain sentence."""

import numpy as np

from stlwatch.monitor.core.drift.events import Diagnosis
from stlwatch.monitor.core.drift.units import mix_up
from stlwatch.signals import Signal
from stlwatch.times import time_text

PHRASES = {
    # By measure, for a rise and then for a fall.
    "frozen": ("{} keeps one value for longer than it did in the baseline",) * 2,
    "level": ("{} is higher than in the baseline", "{} is lower than in the baseline"),
    "offset": ("{} reads higher than the other signals suggest", "{} reads lower than the other signals suggest"),
    "slope": ("{} rises faster than the other signals suggest", "{} falls faster than the other signals suggest"),
    "jump": ("{} changes in ways that it did not in the baseline", "{} is steadier than in the baseline"),
    "spike": ("{} jumps more often than in the baseline", "{} jumps less often than in the baseline"),
    "zigzag": ("{} jitters more than in the baseline", "{} jitters less than in the baseline"),
    "lag": ("{} follows the other signals later than it did", "{} follows the other signals sooner than it did"),
    "still": ("{} repeats its value more often than in the baseline", "{} repeats its value less often than it did"),
    "repair": ("{} no longer agrees with the other signals",) * 2,
    "misfit": ("the signals are unlike the baseline's, {} most of all", "the signals vary less than they did"),
    "distance": ("the signals are unlike the baseline's, {} most of all", "the signals vary less than they did"),
    "uncovered": (
        "more windows than usual are outside every anchor",
        "fewer windows than usual are outside every anchor",
    ),
    "contradicted": ("decisions contradict the anchors more often", "decisions contradict the anchors less often"),
}
RATE_PHRASES = {
    "mismatch": "{} of the reported decisions are not the model's, against {} in the baseline",
    "provisional": "an anchor that was learned in this run is wrong in {} of cases, against at most {} when it was",
    "deadline": "response rules miss their deadline in {} of cases, against {} in the baseline",
}


def plain_number(value: float, digits: int = 3) -> str:
    """
    >>> plain_number(0.0000461234), plain_number(12345.6)
    ('0.0000461', '12300')
    """
    return np.format_float_positional(value + 0.0, digits, unique=False, fractional=False, trim="-")


def diagnosis_words(diagnosis: Diagnosis, signal: Signal) -> str:
    name, value = diagnosis.signal, diagnosis.value
    if value is None or isinstance(value, str):
        return f"{name} and {value} read as if they were swapped" if value else f"{name} is frozen"
    size, exact = (f"{text} {signal.unit}".rstrip() for text in (plain_number(abs(value)), plain_number(value, 4)))
    if diagnosis.kind == "gain" and value == -1:
        return f"{name} reads as if its sign were flipped"
    if diagnosis.kind == "gain":
        units = f", as {words} would be" if (words := mix_up(signal, value)) else ""
        return f"{name} reads as if multiplied by {plain_number(value)}{units}"
    return {
        "offset": f"{name} reads as if it were {size} too {'high' if value > 0 else 'low'}",
        "frozen": f"{name} is frozen at {exact}",
        "noise": f"{name} reads as if noise of about {size} were added",
        "dropouts": f"{name} keeps dropping out to {exact}",
    }[diagnosis.kind]


def rate_words(kind: str, usual: float, now: float) -> str:
    return RATE_PHRASES[kind].format(*(f"{plain_number(100 * share, 2)} %" for share in (now, usual)))


def sentence(finding: str, streams: list[str], count: int, total: int, since: float | None) -> str:
    """
    >>> sentence("rpm is frozen", ["car-7"], 37, 60, 108.0)
    'rpm is frozen, in 37 of 60 streams, since 108 s'
    """
    where = f"in stream {streams[0]}" if count == 1 and streams else f"in {count:,} of {max(count, total):,} streams"
    when = [] if since is None else [f"since {time_text(round(since, 3))}"]
    return ", ".join([finding, *[where] * bool(count), *when])
