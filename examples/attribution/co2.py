"""Explains an LSTM that forecasts whether CO2 at Mauna Loa is rising: with LIME, then as a monitored system.

python examples/attribution/co2.py FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from series import MODELS, TRAINING_WINDOWS, co2, co2_weeks

import stlwatch
from stlwatch.explainer.attribution.pictures import draw_attribution

SIGNALS, SYSTEM, EXPLAINED = ["co2", "co2_detrended"], Path(__file__).with_name("co2.toml"), 50


def draw_forecast(weeks, rising, chances, path):
    figure = Figure(figsize=(10, 7), layout="constrained")
    *series, forecast = figure.subplots(3)
    for panel, values, name in zip(series, weeks.T, SIGNALS, strict=True):
        panel.plot(values, linewidth=0.8)
        panel.axvspan(TRAINING_WINDOWS, len(values), color="0.9")
        panel.set(ylabel=f"{name}, scaled", xlabel="week; the test weeks are shaded")
    forecast.fill_between(range(len(rising)), rising, step="mid", color="0.85", label="rising")
    forecast.plot(chances, label="P(rising)")
    forecast.axvline(EXPLAINED, color="#D55E00", label="explained")
    forecast.set_xlabel("test window")
    forecast.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def run(*arguments):
    command = [sys.executable, "-m", "stlwatch", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def monitor(weeks, folder, scratch):
    """Learns on the training weeks, replays the rest, and explains a turn to rising."""
    table = np.column_stack([604800 * np.arange(len(weeks)), weeks])
    for name, rows in (("training", table[:TRAINING_WINDOWS]), ("test", table[TRAINING_WINDOWS:])):
        np.savetxt(scratch / f"{name}.csv", rows, "%.10g", ",", header=",".join(["time", *SIGNALS]), comments="")
    baseline, state, events = (scratch / name for name in ("co2.baseline", "state", "events.jsonl"))
    run("learn", SYSTEM, "--from", scratch / "training.csv", "--out", baseline)
    run("replay", SYSTEM, scratch / "test.csv", "--baseline", baseline, "--state", state, "--events", events)
    found = map(json.loads, events.read_text().splitlines())
    turn = [event for event in found if event["type"] == "decision" and event["decision"] == "rising"][1]
    run("explain", turn["id"], "--state", state, "--plot", folder / "co2_anchor.png")
    picture = folder / "co2_decision.png"
    print(run("attribute", "--state", state, "--decision", turn["id"], "--method", "lime", "--plot", picture))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (training, _), (test, rising) = co2()
    attributor = stlwatch.Attributor(MODELS / "co2_lstm.onnx", training, signals=SIGNALS)
    chances = attributor.attribute(test, "saliency").probabilities[:, 1]
    draw_forecast(co2_weeks()[0], rising, chances, folder / "co2_forecast.png")
    print(f"Accuracy {np.mean((chances > 0.5) == rising):.3f}. LIME on test window {EXPLAINED}:")

    found = attributor.attribute(test[EXPLAINED], "lime", target=1, bins="decile")
    draw_attribution(found, folder / "co2_lime.png", classes=["falling", "rising"])
    for condition in found.conditions():
        print(f"  {condition.text:45} {condition.weight:+.3f} ± {condition.error:.3f}")

    print("\nAs a monitored system, on a turn to rising:")
    with tempfile.TemporaryDirectory() as scratch:
        monitor(co2_weeks()[0], folder, Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "."))
