"""The examples' data, from the folder that STLWATCH_DATA names. docs/attribution.md says where to get them."""

import os
from pathlib import Path

import numpy as np

MODELS = Path(__file__).parent / "models"
WEEKS, TRAINING_WINDOWS = 12, 2000


def data_file(name):
    path = Path(os.environ.get("STLWATCH_DATA", "."), name)
    if not path.is_file():
        raise SystemExit(f"{path} is missing; docs/attribution.md says where to get it")
    return path


def co2_weeks():
    """Both signals scaled to -1..1, of shape (week, signal), and whether each week is rising."""
    table = np.loadtxt(data_file("co2/co2_data.csv"), str, delimiter=",", skiprows=1)
    values = table[:, 1:3].astype(float)
    return 2 * (values - values.min(axis=0)) / np.ptp(values, axis=0) - 1, table[:, 3] == "True"


def co2():
    """Training and test pairs of windows (window, time, signal) and labels. A label is the next week's."""
    values, rising = co2_weeks()
    starts = np.arange(len(values) - WEEKS - 1)
    windows = values[starts[:, None] + np.arange(WEEKS)].astype(np.float32)
    labels = rising[starts + WEEKS].astype(np.int64)
    return [(windows[part], labels[part]) for part in (slice(TRAINING_WINDOWS), slice(TRAINING_WINDOWS, None))]


def ucr(name):
    """Training and test pairs of windows (window, signal, time) and labels, numbered in sorted order."""
    parts = [_archive_file(f"ucr/{name}_{part}") for part in ("TRAIN", "TEST")]
    classes = np.unique(parts[0][1])
    return [(windows.astype(np.float32), classes.searchsorted(labels)) for windows, labels in parts]


def _archive_file(stem):
    if Path(os.environ.get("STLWATCH_DATA", "."), f"{stem}.ts").is_file():
        lines = data_file(f"{stem}.ts").read_text(encoding="utf-8-sig").splitlines()
        rows = [line.strip().split(":") for line in lines if line.strip() and line[0] not in "#@"]
        windows = np.array([[signal.split(",") for signal in row[:-1]] for row in rows], float)
        return windows, np.array([row[-1] for row in rows])
    table = np.loadtxt(data_file(f"{stem}.tsv"), encoding="utf-8-sig")
    return table[:, None, 1:], table[:, 0]
