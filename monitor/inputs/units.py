"""Units that headers state, and their conversion."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from stlwatch.errors import InputError

WITH_UNIT = re.compile(r"(.+?)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\))")
# What loggers write, in lower case, where pint would read something else or nothing.
SPELLINGS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("-", "none", "unitless"), ""),
    **dict.fromkeys(("km/h", "kmh", "kph", "kmph"), "km/h"),
    **dict.fromkeys(("rpm", "r/min", "u/min", "rev/min"), "rpm"),
    **dict.fromkeys(("c", "°c", "ºc", "degc", "deg c"), "degC"),
    **dict.fromkeys(("f", "°f", "ºf", "degf", "deg f"), "degF"),
    "mph": "mph",
    "msec": "ms",
    "fpm": "ft/min",
    "pct": "%",
    "kpa": "kPa",
}
CASED_SPELLINGS = {"Nm": "N*m", "NM": "nmi"}


@dataclass(frozen=True, slots=True)
class Conversion:
    factor: float
    divisor: float = 1.0
    """35 / 100 is 0.35, while 35 * 0.01 is not."""
    offset: float = 0.0

    def __call__(self, values: Any) -> Any:
        return values * self.factor / self.divisor + self.offset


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


def _spelled(unit: str) -> str:
    return CASED_SPELLINGS.get(unit, SPELLINGS.get(unit.casefold(), unit))


@cache
def conversion(stated: str, wanted: str) -> Conversion | None:
    """None if the numbers stay as they are."""
    stated, wanted = _spelled(stated), _spelled(wanted)
    # Only milli and mega are told apart by letter case.
    if not stated or (stated.casefold() == wanted.casefold() and (stated[0] == wanted[0] or stated[0] not in "mM")):
        return None
    source, target = _parsed(stated), _parsed(wanted)
    if target.dimensionality == {"[length]": 1, "[time]": -2} and stated in ("g", "G"):
        source = _parsed("standard_gravity")
    # To pint a radian is 1, which would make 60 / min equal 9.5 rpm, and an angle a percentage.
    if target.dimensionality == {"[time]": -1}:
        source, target = (unit if _is_angular(unit) else unit * _parsed("turn") for unit in (source, target))
    if source.dimensionality != target.dimensionality or _is_angular(source) != _is_angular(target):
        raise InputError(f"{stated} cannot be converted to {wanted}")
    zero, large = (_registry().Quantity(value, source).to(target).magnitude for value in (0.0, 1e6))
    factor = (large - zero) / 1e6
    if factor < 1 and abs(1 / factor - round(1 / factor)) * factor < 1e-12:
        return Conversion(1.0, round(1 / factor), zero)
    return Conversion(float(f"{factor:.15g}"), 1.0, zero)


def _is_angular(unit: Any) -> bool:
    return "radian" in str(_registry().get_root_units(unit)[1])


def _parsed(unit: str) -> Any:
    # pint works out powers of numbers, however large.
    if len(unit) <= 60 and not re.search(r"\d{4}|[\d)]\s*(\^|\*\*).*(\^|\*\*)", unit):
        for text in (unit, re.sub(r"(?<=[a-z])(\d)\b", r"^\1", unit.lower())):
            try:
                return _registry().parse_units(text)
            except Exception:  # Its parser raises many kinds.
                continue
    raise InputError(f'the unit "{unit}" is unknown')


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
