"""The search's inner loop: complete a conjunction by improving one literal at a time.

A literal is scored by the wanted windows that it keeps, less a price for each miss. The price rises
from sweep to sweep, and the last sweeps keep the most wanted windows that the miss rate allows.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from stlwatch.explainer.anchors.pool import EDGES, Codes
from stlwatch.jit import helper, kernel
from stlwatch.signals import Bits, Floats, Ints

WANTED, SPARE, MISS = range(3)
"""Classes of windows. A spare one has the right decision: it adds precision, but is no gain."""
EMPTY = -1
WITHIN_RATE = -1.0
"""In place of a price: maximise the wanted windows within the miss rate."""
# One histogram cell counts all three classes.
CLASS_BITS = 21
CLASS_MASK = (1 << CLASS_BITS) - 1
MANY_FEATURES = 128
"""Past this many, a glance at all of them picks the few that get a full look."""
SHORTLIST = 64
GLANCE_SHIFT = 3
"""A glance merges bins eight to one."""
GLANCE_DIVISOR = 4
"""And takes this much smaller a sample."""
ROWS_A_ROUND = 4
"""So many set bits of a word are located at once, with no branch."""
Count = TypeVar("Count", float, Floats)


class Arena(NamedTuple):
    """One search's view of a pool."""

    codes: Codes
    planes: Bits
    classes: Bits
    """Of shape (class, word), for the words from `first_word` on."""
    first_word: int
    word_order: Ints
    cut_limits: Ints
    """Per feature, the least cut for "below" and the greatest for "above" that the instance allows."""
    miss_rate: float
    caution: float
    """Standard deviations by which the misses must stay under the rate, so that a narrow rule needs fewer."""
    sample_size: int
    """Features are compared on this many misses, and half as many of the other classes."""


@helper
def _popcount(word: np.uint64) -> np.int64:
    # The compiler turns this idiom into the processor's instruction.
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56))


@helper
def _compare(arena: Arena, literal: Ints, held: Bits) -> None:
    """Writes where one literal holds, which for an empty one is everywhere."""
    feature, above, cut = literal[0], literal[1], literal[2]
    for word in range(len(held)):
        held[word] = 0
    for bit in range(0 if feature == EMPTY else arena.planes.shape[1]):
        plane = arena.planes[feature, bit][arena.first_word :]
        if (cut >> bit) & 1:
            for word in range(len(held)):
                held[word] &= plane[word]
        else:
            for word in range(len(held)):
                held[word] |= plane[word]
    if feature == EMPTY or not above:
        for word in range(len(held)):
            held[word] = ~held[word]


@helper
def _intersect(truths: Bits, left_out: int, held: Bits) -> None:
    """Writes where all rows of `truths` hold, but for the one that is left out."""
    for word in range(len(held)):
        held[word] = ~np.uint64(0)
    for slot in range(len(truths)):
        if slot != left_out:
            for word in range(len(held)):
                held[word] &= truths[slot, word]


@helper
def _truths(arena: Arena, literals: Ints) -> tuple[Bits, Bits]:
    """Where each literal holds, and where all do."""
    words = arena.classes.shape[1]
    truths, held = np.empty((len(literals), words), np.uint64), np.empty(words, np.uint64)
    for slot in range(len(literals)):
        _compare(arena, literals[slot], truths[slot])
    _intersect(truths, EMPTY, held)
    return truths, held


@kernel
def truth(arena: Arena, literals: Ints) -> Bits:
    """Where all the literals hold."""
    return _truths(arena, literals)[1]


@kernel
def tally(arena: Arena, held: Bits) -> Ints:
    """Windows of each class."""
    counts = np.empty(3, np.int64)
    for kind in range(3):
        members, count = arena.classes[kind], 0
        for word in range(len(held)):
            count += _popcount(held[word] & members[word])
        counts[kind] = count
    return counts


@helper
def excess_misses(wanted: Count, spare: Count, misses: Count, miss_rate: float, caution: float) -> Count:
    allowed = miss_rate * (wanted + spare + misses)
    return misses + caution * allowed**0.5 - allowed


@helper
def merit(wanted: float, spare: float, misses: float, miss_rate: float, caution: float, price: float) -> float:
    """Under WITHIN_RATE it is positive just for rules within the rate, and else minus their excess."""
    if price != WITHIN_RATE:
        return wanted - price * misses
    excess = excess_misses(wanted, spare, misses, miss_rate, caution)
    return wanted if excess <= 0 else -excess


@helper
def _histograms(arena: Arena, held: Bits, counts: Ints, features: Ints, size: int, shift: int) -> tuple[Ints, Ints]:
    """Bin counts of some features over a sample of each class, and the samples' sizes."""
    cells = np.zeros((len(features), (EDGES >> shift) + 1), np.int64)
    taken, rows = np.empty(3, np.int64), np.empty(size + 64 + ROWS_A_ROUND, np.int64)
    firsts, occupied = np.empty(size + 1, np.int64), np.empty(size + 1, np.uint64)
    for kind in range(3):
        room = min(counts[kind], size if kind == MISS else size // 2)
        # Three loops with few branches each are far quicker than one that nests them.
        words = found = 0
        for word in arena.word_order:
            if found >= room:
                break
            members = held[np.uint64(word)] & arena.classes[kind, np.uint64(word)]
            firsts[words], occupied[words] = (arena.first_word + word) * 64, members
            words += members != 0
            found += _popcount(members)
        end = 0
        for index in range(words):
            members = occupied[index]
            start, end = end, end + _popcount(members)
            # Rows past a word's last are overwritten by the next word's.
            while start < end:
                for place in range(ROWS_A_ROUND):
                    rest = members & (members - np.uint64(1))
                    rows[np.uint64(start + place)] = firsts[index] + _popcount((members ^ rest) - np.uint64(1))
                    members = rest
                start += ROWS_A_ROUND
        unit, taken[kind] = 1 << (CLASS_BITS * kind), found
        for row in rows[:found]:
            for index in range(len(features)):
                cells[index, arena.codes[np.uint64(row), np.uint64(features[index])] >> np.uint64(shift)] += unit
    return cells, taken


@helper
def _rate_literals(
    arena: Arena, held: Bits, counts: Ints, features: Ints, price: float, size: int, shift: int
) -> tuple[Floats, Ints]:
    """For some features, below and above: the best merit of adding one to `held`, whose tally is `counts`, and its cut.

    The merit is minus infinity where no cut improves on adding nothing. Cuts are tried every 2**shift bins.
    """
    cells, taken = _histograms(arena, held, counts, features, size, shift)
    per_wanted = counts[WANTED] / max(1, taken[WANTED])
    per_spare = counts[SPARE] / max(1, taken[SPARE])
    per_miss = counts[MISS] / max(1, taken[MISS])
    everything = taken[WANTED] + (taken[SPARE] << CLASS_BITS) + (taken[MISS] << 2 * CLASS_BITS)
    rate, caution = arena.miss_rate, arena.caution
    unchanged = merit(float(counts[WANTED]), float(counts[SPARE]), float(counts[MISS]), rate, caution, price)
    merits, cuts = np.empty((len(features), 2)), np.empty((len(features), 2), np.int64)
    for feature in range(len(features)):
        for above in range(2):
            merits[feature, above], cuts[feature, above] = -np.inf, 0
            limit = arena.cut_limits[features[feature], above]
            best, kept = unchanged + 1e-9 * abs(unchanged), everything
            for step in range((limit + 1 if above else EDGES - limit) >> shift):
                dropped = cells[feature, step if above else (EDGES >> shift) - step]
                kept -= dropped
                # A tighter cut can only be better if it sheds a miss.
                if dropped >> 2 * CLASS_BITS:
                    wanted = (kept & CLASS_MASK) * per_wanted
                    spare = (kept >> CLASS_BITS & CLASS_MASK) * per_spare
                    value = merit(wanted, spare, (kept >> 2 * CLASS_BITS) * per_miss, rate, caution, price)
                    if value > best and wanted > 0:
                        best = merits[feature, above] = value
                        shed = (step + 1) << shift
                        cuts[feature, above] = shed - 1 if above else EDGES - shed
    return merits, cuts


@helper
def _candidates(arena: Arena, held: Bits, counts: Ints, price: float, incumbent: int) -> Ints:
    """The features worth rating in full. A rule that may not miss at all can hang on any of them."""
    features = np.empty(arena.codes.shape[1], np.int64)
    for feature in range(len(features)):
        features[feature] = feature
    if len(features) <= MANY_FEATURES or not arena.miss_rate:
        return features
    merits, _ = _rate_literals(arena, held, counts, features, price, arena.sample_size // GLANCE_DIVISOR, GLANCE_SHIFT)
    if incumbent != EMPTY:
        merits[incumbent, 0] = np.inf
    # Not a sort, which takes numba seconds to compile.
    for place in range(SHORTLIST):
        features[place] = feature = _best(merits)[0]
        merits[feature, 0] = merits[feature, 1] = -np.inf
    return features[:SHORTLIST]


@kernel
def rate_candidates(arena: Arena, held: Bits, counts: Ints, price: float, incumbent: int) -> tuple[Ints, Floats, Ints]:
    """The features worth rating in full, with their merits and cuts."""
    features = _candidates(arena, held, counts, price, incumbent)
    merits, cuts = _rate_literals(arena, held, counts, features, price, arena.sample_size, 0)
    return features, merits, cuts


@helper
def _best(merits: Floats) -> tuple[int, int]:
    """The row and the side of the first of the greatest."""
    best, place = -np.inf, 0
    for at in range(merits.size):
        if merits.flat[at] > best:
            best, place = merits.flat[at], at
    return place // 2, place % 2


@helper
def _improve(
    arena: Arena, others: Bits, literal: Ints, feature: int, above: int, price: float, boldness: float
) -> bool:
    """Replaces `literal`, given where the others hold: on the feature and side given or, for EMPTY, on the best.

    Returns whether it has changed.
    """
    incumbent, counts = literal[0], tally(arena, others)
    if boldness:
        price = min(price, boldness * max(1, counts[WANTED]) / max(1, counts[MISS]))
    if feature == EMPTY:
        features, merits, _ = rate_candidates(arena, others, counts, price, incumbent)
        best, above = _best(merits)
        feature = features[best]
    # One feature is cheap, so its cut is set on a larger sample.
    chosen = np.empty(1, np.int64)
    chosen[0] = feature
    merits, cuts = _rate_literals(arena, others, counts, chosen, price, 4 * arena.sample_size, 0)
    if merits[0, above] == -np.inf:
        literal[0] = EMPTY
        return incumbent != EMPTY
    has_changed = feature != incumbent or above != literal[1] or cuts[0, above] != literal[2]
    literal[0], literal[1], literal[2] = feature, above, cuts[0, above]
    return has_changed


@kernel(nogil=True)
def roll_out(arena: Arena, start: Ints, fixed: int, prices: Floats, boldness: float) -> tuple[Ints, float]:
    """One sweep over the slots per price; the first `fixed` slots only move their cuts.

    While terms are still lacking, a high price picks a sliver that happens to have no miss. So unless `boldness`
    is 0, the first sweep's price is at most that many times the one at which the rule so far breaks even.

    Returns the best conjunction met on the way, with its merit within the miss rate.
    """
    literals, best, best_merit = start.copy(), start.copy(), -np.inf
    # Where each literal holds is kept, since a step changes at most one.
    truths, held = _truths(arena, literals)
    for step in range(-1, len(prices) * len(literals)):
        if step >= 0:
            sweep, slot = step // len(literals), (step + fixed) % len(literals)
            literal, feature = literals[slot], start[slot, 0] if slot < fixed else EMPTY
            _intersect(truths, slot, held)
            if not _improve(arena, held, literal, feature, start[slot, 1], prices[sweep], 0.0 if sweep else boldness):
                continue
            _compare(arena, literal, truths[slot])
            _intersect(truths, EMPTY, held)
        counts = tally(arena, held)
        wanted, spare, misses = float(counts[WANTED]), float(counts[SPARE]), float(counts[MISS])
        value = merit(wanted, spare, misses, arena.miss_rate, arena.caution, WITHIN_RATE)
        if value > best_merit:
            best, best_merit = literals.copy(), value
    return best, best_merit
