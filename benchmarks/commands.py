"""Each command on a small input: with none of numba's kernels compiled, and later."""

import contextlib
import os
import shlex
import shutil
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

from common import ROOT, data, default_baseline, header, row, stlwatch

COMMANDS = (
    "--help",
    "simulate transmission --streams 10 --out cars.jsonl",
    "replay transmission cars.jsonl",
    "replay acas-xu drones.jsonl --explain none",
    "replay acas-xu drones.jsonl",
    "replay vertcas planes.jsonl",
    "replay transmission cars.jsonl --report out/report.html",
    "learn transmission --out out/cars.stlw",
    "query run --type decision",
    "status run",
    "accept --state run --out out/accepted.stlw",
    "explain --case passing",
    "check 'rpm > 4000 -> eventually[0,5](rpm < 4000)' cars.jsonl",
    "rules auto93.csv",
    "verify vertcas --previous COC",
    "attribute ecg200_resnet.onnx windows.npy --method ig --out out/weights.npy",
    "attribute ecg200_resnet.onnx windows.npy --method shap --out out/weights.npy",
    "rank ecg200_resnet.onnx windows.npy",
)


def seconds_of(command):
    Path("out").mkdir()
    seconds, _ = stlwatch(*shlex.split(command))
    shutil.rmtree("out")
    return seconds


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    for system, trace in (("transmission", "cars"), ("acas-xu", "drones"), ("vertcas", "planes")):
        default_baseline(system)
        stlwatch("simulate", system, "--streams", 10, "--out", f"{trace}.jsonl")
    stlwatch("replay", "transmission", "cars.jsonl", "--state", "run")
    shutil.copy(data("tables/auto93.csv"), ".")
    shutil.copy(ROOT / "examples" / "attribution" / "models" / "ecg200_resnet.onnx", ".")
    np.save("windows.npy", np.random.default_rng(0).normal(size=(4, 1, 96)).astype(np.float32))
    header("Command", "First use", "Later")
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
            first, *later = (seconds_of(command) for _ in range(4))
        row(f"`{command}`", f"{first:.1f} s", f"{median(later):.2f} s")
