"""Units that headers state, and their conversion."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice, product
from typing import Any

import numpy as np

from stlwatch.errors import InputError

WITH_UNIT = re.compile(r"(.+?)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\))")
# What engineers mean by a word, in any letter case, where pint would read something else or nothing. Of several
# meanings, the one that is spelled as the word holds, or else the only one that measures the right thing.
MEANINGS = {
    word.casefold(): meanings.split("|")
    for entry in """
        Hz kHz MHz|mHz W kW MW|mW Wh kWh MWh|mWh J kJ MJ|mJ V kV mV A mA Ah mAh N Pa hPa kPa MPa|mPa mbar K km mm ms
        ml h s nm=nautical_mile|nanometer|(N*m) m g=gram|standard_gravity
        kn=knot|kN knm=(kN*m) lb=pound|lbf lbs=pound|lbf ton=short_ton|tonne mil=thou|mm grad=degree|gradian
        ps=metric_horsepower|picosecond c=degC f=degF kmh=(km/h) kmph=(km/h) kts=knot fpm=(ft/min) r=turn u=turn
        rev=turn dps=(deg/s) gpm=(gal/min) gph=(gal/h) lpm=(l/min) cfm=(ft^3/min) pct=percent
        mg=milligram|millistandard_gravity
    """.split()  # noqa: SIM905
    for word, meanings in [(re.split("[=|]", entry)[0], entry.split("=")[-1])]
}
CASED_MEANINGS = {"Nm": ["(N*m)"], "NM": ["nautical_mile", "(N*m)"], "MV": ["mV", "megavolt"], "ML": ["ml", "Ml"]}
LARGEST_FACTOR = 1e10
DAYS_AT_1970 = (25_569, 719_529, 2_440_587.5)
"""As a spreadsheet, MATLAB and astronomers count days."""


@dataclass(frozen=True, slots=True)
class Conversion:
    factor: float
    divisor: float = 1.0
    """35 / 100 is 0.35, while 35 * 0.01 is not."""
    offset: float = 0.0

    def __call__(self, values: Any) -> Any:
        return values * self.factor / self.divisor + self.offset


class Days(Conversion):
    """Times in days. Those that count from a calendar's start become dates, to the millisecond."""

    def __call__(self, values: Any) -> Any:
        start = sum(first * ((values > first + 4000) & (values < first + 45_000)) for first in DAYS_AT_1970)
        return np.round((values - start) * self.factor, 3)


def split_unit(label: str) -> tuple[str, str]:
    """
    >>> split_unit("Speed [km/h]"), split_unit("acc[0]")
    (('Speed', 'km/h'), ('acc[0]', ''))
    """
    label = label.strip()
    parts = WITH_UNIT.fullmatch(label) if len(label) < 500 else None
    if parts is None or re.search(r"\S[\[(]\d+[\])]$", label):
        return label, ""
    # A degree sign is often encoded twice, or in another code page.
    return parts[1], re.sub("^(?:Â°|\ufffd)(?=[CF]?$)", "°", (parts[2] or parts[3] or "").strip())


@lru_cache(maxsize=4096)
def conversion(stated: str, wanted: str) -> Conversion | None:
    """None if the numbers stay as they are."""
    # Only milli and mega are told apart by letter case.
    alike = stated.casefold() == wanted.casefold() and (stated[:1] == wanted[:1] or stated[0] not in "mM")
    if alike or stated.casefold() in ("", "-", "none", "unitless"):
        return None
    for sources, targets in product(readings(stated), readings(wanted)):
        found = {each: pair for pair in product(sources, targets) if (each := _between(*pair))}
        if len(found) > 1:
            choices = ", or ".join(f"{source} to {target}" for source, target in found.values())
            raise InputError(f"{stated} to {wanted} is ambiguous: it could be {choices}")
        for each in found:
            if not 1 / LARGEST_FACTOR < each.factor / each.divisor < LARGEST_FACTOR:
                raise InputError(f"{stated} would be {each.factor / each.divisor:.3g} {wanted}, which cannot be meant")
            return None if each == Conversion(1.0) else each
    unknown = [f'the unit "{unit}" is unknown' for unit in (stated, wanted) if not any(readings(unit))]
    raise InputError(unknown[0] if unknown else f"{stated} cannot be converted to {wanted}")


def _between(source: Any, target: Any) -> Conversion | None:
    # To pint a radian is 1, which would make 60 / min equal 9.5 rpm, and an angle a percentage.
    if source.dimensionality == target.dimensionality == {"[time]": -1}:
        source, target = (unit if _is_angular(unit) else unit * _registry().turn for unit in (source, target))
    if source.dimensionality != target.dimensionality or _is_angular(source) != _is_angular(target):
        return None
    if source != target and re.search("decibel|neper|octave|decade", f"{source} {target}"):
        raise InputError(f"{source} to {target} is not a linear conversion")
    zero, large = (_registry().Quantity(value, source).to(target).magnitude for value in (0.0, 1e6))
    factor = (large - zero) / 1e6
    if 0 < factor < 1 and abs(1 / factor - round(1 / factor)) * factor < 1e-12:
        return Conversion(1.0, round(1 / factor), zero)
    return Conversion(float(f"{factor:.15g}"), 1.0, zero)


def _is_angular(unit: Any) -> bool:
    return "radian" in str(_registry().get_root_units(unit)[1])


@lru_cache(maxsize=4096)
def readings(unit: str) -> list[list[Any]]:
    """What it could mean: to an engineer; failing that, to pint as it is written; and failing that, in lower case."""
    text = unicodedata.normalize("NFKC", unit.replace("º", "°")).replace("\u2212", "-")
    text = re.sub(r"(?i)(?:°|\bdeg(?:rees?)?)[ _]?([CF])\b", lambda degrees: "deg" + degrees[1].upper(), text)
    text = re.sub(r"(?i)(?<=[a-z])[-.·⋅](?=[a-z])", "*", re.sub(r"(?i)(?<=[a-z])(-?\d)\b", r"^\1", text))
    tiers: list[list[Any]] = [[], [], []]
    # pint works out powers of numbers, however large.
    if len(unit) <= 60 and not re.search(r"\d{4}|[\d)]\s*(\^|\*\*).*(\^|\*\*)", text):
        for tier, texts in zip(tiers, (_spellings(text), [text], _spellings(text.lower())), strict=True):
            for each in texts:
                with suppress(Exception):  # Its parser raises many kinds.
                    tier.append(_registry().parse_units(each))
    return tiers


def _spellings(text: str) -> list[str]:
    words = re.split(r"([^\W\d]+)", text)
    known = [CASED_MEANINGS.get(word) or MEANINGS.get(word.casefold(), [word]) for word in words]
    choices = [[word] if word in meanings else meanings for word, meanings in zip(words, known, strict=True)]
    return ["".join(choice) for choice in islice(product(*choices), 64)]


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
