"""`stlwatch diff` of an ACAS Xu network and its copy with 8-bit weights, beside a replay; and planted boxes."""

import json
import tempfile
from pathlib import Path

import numpy as np

from common import data, header, row, stlwatch, stlwatch_cpu
from stlwatch import System, diff
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.screen import holds
from stlwatch.signals import Windows

DESCRIPTION = """period = 1
decisions = ["COC", "WL", "WR", "SL", "SR"]
signals = {{ rho = "ft", theta = "rad", psi = "rad", v_own = "ft/s", v_int = "ft/s" }}
model = {{ nnet = {}, pick = "min" }}
"""
HEADER_LINES = 7
BOXES = 40


def rounded(network):
    """The weights of each neuron become 255 even levels, as an int8 export with a scale per channel has them."""
    lines = [line for line in network.read_text().splitlines() if not line.startswith("//")]
    rows = [np.array(line.strip(", ").split(","), float) for line in lines[HEADER_LINES:]]
    levels = [np.rint(own / (step := np.abs(own).max() / 127 or 1)) * step for own in rows]
    return "\n".join([*lines[:HEADER_LINES], *(",".join(map(repr, own.tolist())) + "," for own in levels)])


def time_acas_xu(folder):
    trace, old, new, baseline = (folder / name for name in ("million.parquet", "old.toml", "new.toml", "old.stlw"))
    stlwatch("simulate", "acas-xu", "--streams", 16_667, "--out", trace)
    network = data("acasxu/ACASXU_experimental_v2a_1_1.nnet").resolve()
    (folder / "int8.nnet").write_text(rounded(network))
    old.write_text(DESCRIPTION.format(json.dumps(str(network))))
    new.write_text(DESCRIPTION.format('"int8.nnet"'))
    stlwatch("learn", old, "--from", trace, "--out", baseline)
    found = diff(old, new, trace)
    ours, _ = stlwatch_cpu("diff", old, new, trace)
    replay, _ = stlwatch_cpu("replay", old, trace, "--baseline", baseline, "--explain", "none")
    ruled = sum(change.share for change in found.changes if change.formula) / found.rate
    header("Decided differently", "Of that, under a rule", "`diff`", "`replay --explain none`", "Ratio")
    row(f"{found.rate:.1%}", f"{ruled:.1%}", f"{ours:.1f} s", f"{replay:.1f} s", f"{ours / replay:.1f}")


def plant_boxes():
    """Each is on one to three of six normal signals, and is judged on a million fresh samples."""
    rng, results = np.random.default_rng(7), []
    fresh = rng.normal(size=(1_000_000, 6))
    while len(results) < BOXES:
        columns = rng.choice(5, rng.integers(1, 4), replace=False)
        low = rng.uniform(-1.5, 1.5, len(columns))
        high = np.where(rng.random(len(columns)) < 0.5, np.inf, low + rng.uniform(0.3, 2, len(columns)))

        def box(rows, columns=columns, low=low, high=high):
            return ((rows[:, columns] > low) & (rows[:, columns] < high)).all(axis=1) & (rows[:, 5] < 1)

        if not 0.01 < (inside := box(fresh)).mean() < 0.3:
            continue
        old, new = (
            System(signals=list("abcdef"), period=1, decisions=["off", "on"], model=model)
            for model in (lambda rows: rows[:, 5] > 1, lambda rows: (rows[:, 5] > 1) | box(rows))
        )
        rule = diff(old, new, rng.normal(size=(50_000, 6))).changes[0]
        formula = parse_formula(rule.formula or "true")
        matches = holds(formula, old.signals, Windows.of(fresh[:, None]))
        is_exact = {term.signal for term in formula.terms} == {"abcdef"[at] for at in (*columns, 5)}
        results.append((is_exact, matches[inside].mean(), inside[matches].mean()))
    exact, covered, precision = np.array(results).T
    header("Planted boxes", "With just their signals", "Least covered", "Least precision")
    row(BOXES, int(exact.sum()), f"{covered.min():.1%}", f"{precision.min():.1%}")


plant_boxes()
with tempfile.TemporaryDirectory() as scratch:
    time_acas_xu(Path(scratch))
