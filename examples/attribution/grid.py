"""Ranks every method on every model of a data set, and draws their curves and heat maps.

python examples/attribution/grid.py FOLDER [ECG200 | BasicMotions | FordA]
"""

import sys
from pathlib import Path

from series import MODELS, ucr

import stlwatch
from stlwatch.cli.attribution_text import ranking_lines
from stlwatch.explainer.attribution.pictures import draw_curves, draw_heat_grid

SIGNALS = {"BasicMotions": ["acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"], "ECG200": ["ecg"]}


def main(folder, name="ECG200"):
    (training, _), (test, _) = ucr(name)
    paths = sorted(MODELS.glob(f"{name.lower()}_*.onnx"))
    if not paths:
        raise SystemExit(f"there are no models for {name}; run train.py {name}")
    rankings = {}
    for path in paths:
        model = path.stem.partition("_")[2]
        rankings[model] = stlwatch.rank(path, test, data=training, signals=SIGNALS.get(name), layout="signal,time")
        print(model, *ranking_lines(rankings[model], "zero"), "", sep="\n", flush=True)
    Path(folder).mkdir(parents=True, exist_ok=True)
    draw_curves(rankings, Path(folder, f"{name}_curves.png"))
    draw_heat_grid(rankings, Path(folder, f"{name}_heat.png"))


if __name__ == "__main__":
    main(*sys.argv[1:] or ["."])
