"""When an anchor's live precision is clearly under its certificate, for the dashboard and the terminal alike."""

import math

# From this many windows on, the rule is that of the alert StlwatchAnchorImprecise.
AMPLE_MATCHES, SHORTFALL = 1000, 0.05
LEAST_MATCHES = 30
"""Windows overlap, so fewer may all come from one odd moment."""


def is_imprecise(live: float | None, matches: int, certified: float) -> bool:
    """With fewer windows the shortfall must be larger, as chance errors are.

    >>> is_imprecise(0.11, 83, certified=0.95), is_imprecise(0.85, 83, certified=0.95)
    (True, False)
    """
    if live is None or matches < LEAST_MATCHES:
        return False
    return live < certified - SHORTFALL * math.sqrt(max(1, AMPLE_MATCHES / matches))
