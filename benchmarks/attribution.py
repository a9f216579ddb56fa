"""Attribution against Captum and lime, by CPU time, and the findings on CO2 and ECG200.

python benchmarks/attribution.py [speed] [lime] [findings] [--peer-python PYTHON]

Without --peer-python, the peers are installed in an environment of their own, which can take 5 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import stlwatch
from common import ROOT, UV, cache_folder, header, headline, np, row

sys.path.append(str(ROOT / "examples" / "attribution"))

from series import MODELS, co2, ucr

PEERS = ["captum==0.9.0", "lime==0.2.0.1", "onnx", "onnxruntime==1.32.0", "torch"]
TABLE = [(kind, (1, length), 1) for kind in ("one_layer_cnn", "simple_cnn", "resnet") for length in (96, 500)]
TABLE.append(("lstm", (12, 2), 1))
OTHERS = [
    ("simple_cnn", (6, 100), 32),
    ("resnet", (3, 2000), 1),
    ("lstm", (100, 6), 1),
    ("lstm", (500, 1), 1),
    ("lstm", (48, 4), 32),
]
GRADIENT_METHODS = ("saliency", "ig", "deeplift")
ROUNDS = 2


class Peer:
    """Stays alive, so that the two sides take turns and share the machine's moods."""

    def __init__(self, python):
        if python is None:
            environment = cache_folder() / "peers" / "captum"
            subprocess.run([*UV, "venv", "--allow-existing", "--python", sys.executable, environment], check=True)
            subprocess.run([*UV, "pip", "install", "--python", environment, *PEERS], check=True)
            python = environment / "bin" / "python"
        script = ROOT / "benchmarks" / "peers" / "captum_peer.py"
        self.process = subprocess.Popen([python, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(self, *request):
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def cpu_ms(work, *arguments, **options):
    began = time.process_time()
    work(*arguments, **options)
    return 1e3 * (time.process_time() - began)


def median_ms(work, *arguments):
    times = []
    while sum(times) < 120 or len(times) < 3:
        times.append(cpu_ms(work, *arguments))
    return np.median(times)


def speed(peer, folder):
    for cases in (TABLE, OTHERS):
        header("Model", "Windows", *(f"{m}: Captum / ours, ms" for m in GRADIENT_METHODS), "Our first call, ms")
        times = []
        for kind, shape, count in cases:
            path, windows = folder / f"{kind}{shape}.onnx", np.random.default_rng(0).normal(size=(count, *shape))
            peer("build", kind, shape, path)
            np.save(folder / "windows.npy", windows := windows.astype(np.float32))
            first, attributor, cells = cpu_ms(stlwatch.attribute, path, windows), stlwatch.Attributor(path), []
            for method in GRADIENT_METHODS:
                attributor.attribute(windows, method, 1)
                turns = [
                    (
                        peer("captum", path, method, folder / "windows.npy"),
                        median_ms(attributor.attribute, windows, method, 1),
                    )
                    for _ in range(ROUNDS)
                ]
                theirs, ours = np.min(turns, axis=0)
                times.append((ours, theirs))
                cells.append(f"{theirs:.3g} / {ours:.3g} = {theirs / ours:.1f}x")
            row(kind, f"{count} of {shape[0]} x {shape[1]}", *cells, f"{first:.0f}")
        ours, theirs = np.exp(np.log(times).mean(axis=0))
        headline(f"Gradients, {'one short window' if cases is TABLE else 'long or many'}", ours, "Captum", theirs, "ms")
        print(f"\nGeometric mean {theirs / ours:.1f}x; least {min(peers / own for own, peers in times):.2f}x")


def lime(peer, folder):
    from stlwatch.networks.backward.scorer import Scorer

    (training, _), (test, _) = co2()
    path, inside = MODELS / "co2_lstm.onnx", []
    np.save(folder / "co2.npy", np.concatenate([training, test[50:51]]))
    # Times the model from within the very call that users make.
    call = Scorer.__call__

    def timed_call(scorer, windows):
        began = time.process_time()
        scores = call(scorer, windows)
        inside[-1] += 1e3 * (time.process_time() - began)
        return scores

    Scorer.__call__ = timed_call
    attributor = stlwatch.Attributor(path, training)
    header("Features", "In all: lime / ours, ms", "Own overhead: lime / ours, ms", "Correlation of mean weights")
    for features, runs in ((10, 40), (5, 15)):
        total, overhead, weights = peer("lime", path, folder / "co2.npy", features, runs)
        totals, found = [], []
        for seed in range(runs):
            inside.append(0)
            options = {"target": 1, "bins": "decile", "features": features, "seed": seed}
            began = time.process_time()
            result = attributor.attribute(test[50], "lime", **options)
            result.conditions()
            totals.append(1e3 * (time.process_time() - began))
            found.append(result.values.T.ravel())
        ours, own = np.median(totals), np.median(np.subtract(totals, inside[-runs:]))
        cells = [f"{a:.3g} / {b:.3g} = {a / b:.1f}x" for a, b in ((total, ours), (overhead, own))]
        headline(f"LIME with {features} features", ours, "lime", total, "ms")
        row(features, *cells, f"{np.corrcoef(weights, np.mean(found, axis=0))[0, 1]:.3f}")
    Scorer.__call__ = call


def agreement():
    """With the outputs of Captum that the tests keep, at a zero and a random reference."""
    record = np.load(ROOT / "tests" / "golden" / "attribution" / "captum.npz")
    header("Model", "Saliency", "IG", "DeepLift", "DeepLift's gap")
    for name in ("co2_lstm", "ecg200_one_layer_cnn", "ecg200_simple_cnn", "ecg200_resnet"):
        errors = {"gradient": [], "ig": [], "deeplift": [], "gap": []}
        for start, reference in (("zero", "zero"), ("other", record[f"{name}.reference"])):
            attributor = stlwatch.Attributor(MODELS / f"{name}.onnx", reference=reference)
            for method, key in (("saliency", "gradient"), ("ig", f"ig_{start}"), ("deeplift", f"deeplift_{start}")):
                values = attributor.attribute(record[f"{name}.windows"], method, signed=True).values
                if (expected := record.get(f"{name}.{key}")) is not None:
                    errors[key.split("_")[0]].append(np.abs(values - expected).max() / np.abs(expected).max())
            errors["gap"].append(np.abs(values.sum(axis=(1, 2)) - record[f"{name}.change_{start}"]).max())
        row(name, *(f"{max(each):.0e}" if each else "-" for each in errors.values()))


def findings():
    agreement()
    (training, _), (test, rising) = co2()
    attributor = stlwatch.Attributor(MODELS / "co2_lstm.onnx", training)
    accuracy = (attributor.attribute(test, "saliency").targets == rising).mean()
    fits = [attributor.attribute(test[50], "lime", 1, bins="decile", seed=seed).fits[0] for seed in range(24)]
    # Flat cells 1, 3, 5 and 7 are the detrended signal 11 to 8 weeks back.
    held = sum(bool((np.isin(fit.cells[:3], [1, 3, 5, 7]) & (fit.weights[:3] > 0)).any()) for fit in fits)
    print(f"\nCO2: accuracy {accuracy:.3f}; the finding holds in {held} of 24 runs", end="; ")
    print(f"R squared {np.mean([fit.r_squared for fit in fits]):.3f}, standard error {fits[0].errors.mean():.3f}")

    _, (test, labels) = ucr("ECG200")
    header("Model", "Accuracy", "Method", "Deletion", "Insertion", "Difference", "Lead over random")
    for kind in ("one_layer_cnn", "simple_cnn", "resnet"):
        ranking = stlwatch.rank(MODELS / f"ecg200_{kind}.onnx", test, methods=GRADIENT_METHODS, most=100)
        accuracy = (ranking.attributions["ig"].targets == labels[ranking.positions]).mean()
        for each in ranking.rows():
            areas = (f"{each[name]:.2f}" for name in ("deletion", "insertion", "difference"))
            row(kind, f"{accuracy:.2f}", each["method"], *areas, f"{each['lead']:.2f} ± {each['lead_error']:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["speed", "lime", "findings"])
    parser.add_argument(
        "--peer-python",
        default=os.environ.get("PEER_PYTHON"),
        help="A Python that has captum, lime, onnx and onnxruntime.",
    )
    given = parser.parse_args()
    peer = Peer(given.peer_python) if {"speed", "lime"} & set(given.parts) else None
    with tempfile.TemporaryDirectory() as scratch:
        for part in given.parts:
            findings() if part == "findings" else {"speed": speed, "lime": lime}[part](peer, Path(scratch))
