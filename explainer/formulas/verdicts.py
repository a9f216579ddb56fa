"""Which rules hold on which windows: bits of shape (window, word), where rule i is bit i % 64 of word i // 64."""

import numpy as np

from stlwatch.jit import helper, kernel
from stlwatch.signals import Bits, Bools, Ints

WORD = 64


def words_for(rules: int) -> int:
    return max(1, -(-rules // WORD))


def count(flags: Bools) -> int:
    return int(np.count_nonzero(flags))


def pack(flags: Bools) -> Bits:
    """Along the last axis, 64 to a word."""
    padded = np.zeros((*flags.shape[:-1], words_for(flags.shape[-1]) * 8), np.uint8)
    padded[..., : -(-flags.shape[-1] // 8)] = np.packbits(flags, axis=-1, bitorder="little")
    return padded.view(np.uint64)


def unpack(bits: Bits) -> Bools:
    return np.unpackbits(bits.view(np.uint8), axis=-1, bitorder="little").view(bool)


@kernel
def any_rule(verdicts: Bits) -> Bools:
    """NumPy's own is slow along so short an axis."""
    found = np.zeros(len(verdicts), np.bool_)
    for word in range(verdicts.shape[1]):
        for window in range(len(verdicts)):
            found[window] |= verdicts[window, word] != 0
    return found


@helper
def _lowest_bit(word: np.uint64) -> np.int64:
    """A power of two is exact as a float, whose exponent then gives its place."""
    return (np.float64(word & (~word + np.uint64(1))).view(np.int64) >> 52) - 1023


@kernel
def first_rule(verdicts: Bits) -> Ints:
    """The first rule that holds on each window, or -1."""
    first = np.full(len(verdicts), -1)
    for word in range(verdicts.shape[1] - 1, -1, -1):
        for window in range(len(verdicts)):
            if verdicts[window, word]:
                first[window] = WORD * word + _lowest_bit(verdicts[window, word])
    return first


@kernel
def count_rules(verdicts: Bits, groups: Ints, group_count: int) -> Ints:
    """How often each rule holds in each group of windows, of shape (group, bit)."""
    counts = np.zeros((group_count, WORD * verdicts.shape[1]), np.int64)
    for window in range(len(verdicts)):
        for word in range(verdicts.shape[1]):
            held = verdicts[window, word]
            while held:
                counts[groups[window], WORD * word + _lowest_bit(held)] += 1
                held &= held - np.uint64(1)
    return counts


@kernel
def tally_rules(verdicts: Bits, groups: Ints, of_group: Bits, tallies: Ints) -> None:
    """Adds each rule that holds to row 1 of `tallies` if it is among those of its window's group, and else to row 0."""
    for window in range(len(verdicts)):
        for word in range(verdicts.shape[1]):
            held, own = verdicts[window, word], of_group[groups[window], word]
            while held:
                bit = _lowest_bit(held)
                tallies[np.int64(own >> np.uint64(bit) & np.uint64(1)), WORD * word + bit] += 1
                held &= held - np.uint64(1)
