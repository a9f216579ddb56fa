"""Lower confidence bounds on precision. The windows must be fresh: those that chose a rule flatter it."""

import numpy as np
from scipy.special import betaincinv

from stlwatch.explainer.anchors.anchor import Measured
from stlwatch.explainer.formulas.verdicts import count
from stlwatch.signals import Bools, Ints


def precision_floor(hits: float, matches: float, risk: float) -> float:
    """For independent draws (Clopper and Pearson, 1934).

    >>> round(precision_floor(59, 59, risk=0.05), 4)
    0.9505
    """
    return float(betaincinv(hits, matches - hits + 1, risk)) if hits > 0 else 0.0


def clustered_floor(hits: Ints, matches: Ints, risk: float) -> float:
    """For counts per stream, whose windows overlap. Approximate: it shrinks the sample to its effective size.

    An imaginary stream that only misses guards against a spread that the sample happens to lack.
    """
    seen = matches > 0
    if not seen.any():
        return 0.0
    sizes = np.append(matches[seen], (matches**2).sum() / (2 * matches.sum()))
    right = np.append(hits[seen], 0)
    share = right.sum() / sizes.sum()
    variance = len(sizes) / (len(sizes) - 1) * ((right - share * sizes) ** 2).sum() / sizes.sum() ** 2
    effective = min(sizes.sum(), share * (1 - share) / variance) if variance > 0 else sizes.sum()
    return precision_floor(float(share * effective), float(effective), risk)


def measure(
    matched: Bools, agrees: Bools, total: float, risk: float, clusters: Ints | None = None, judged: Bools | None = None
) -> Measured:
    """The flags describe the windows in scope, out of `total`. No clusters means independence.

    Windows that are not `judged` have no outcome, and count only as coverage.
    """
    rows = np.flatnonzero(matched if judged is None else matched & judged)
    right = agrees[rows]
    hits, matches = count(right), len(rows)
    if clusters is None:
        floor = precision_floor(hits, matches, risk)
    else:
        by_cluster = np.bincount(own := clusters[rows])
        floor = clustered_floor(np.bincount(own[right], minlength=len(by_cluster)), by_cluster, risk)
    return Measured(
        precision=hits / max(1, matches),
        precision_lower=floor,
        coverage=count(matched) / max(1, total),
        base_rate=count(agrees) / max(1, len(agrees) if judged is None else count(judged)),
    )
