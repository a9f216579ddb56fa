"""The sampler's inner loops. docs/timing.md gives their rules.

A reading goes through three steps: `ordering` puts it in order, `rounds` joins readings of single signals into whole
rows, and `ticks` picks a row for each tick.
"""
