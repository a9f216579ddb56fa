"""Captum and lime on one thread. Each line read is a request, and each line printed its answer, as JSON."""

import json
import os
import sys
import time
import warnings
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.append(str(Path(__file__).parents[2] / "examples" / "attribution"))

import numpy as np
import onnxruntime
import torch
from architectures import CONVOLUTIONAL, Forecaster, export
from captum.attr import DeepLift, IntegratedGradients, Saliency
from lime.lime_tabular import RecurrentTabularExplainer

models = {}


def milliseconds(work, seconds=0.12):
    work()
    times = []
    while sum(times) < seconds or len(times) < 3:
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return 1e3 * float(np.median(times))


def build(kind, shape, path):
    torch.manual_seed(0)
    models[path] = (Forecaster(shape[1]) if kind == "lstm" else CONVOLUTIONAL[kind](*shape, 2)).eval()
    export(models[path], torch.zeros(2, *shape), path)


def captum(path, method, windows):
    """Integrated Gradients gets the faster of whole and chunked."""
    model, inputs = models[path], torch.from_numpy(np.load(windows)).requires_grad_()
    explainer = {"saliency": Saliency, "ig": IntegratedGradients, "deeplift": DeepLift}[method](model)
    ways = [{}, {"internal_batch_size": max(5, len(inputs))}] if method == "ig" else [{}]
    return min(milliseconds(lambda way=way: explainer.attribute(inputs, target=1, **way)) for way in ways)


def lime(path, windows, features, runs):
    """Milliseconds in all and in the model, and the mean weights on the last window, by signal and then time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, data, inside = onnxruntime.InferenceSession(path, options), np.load(windows), []

    def predict(batch):
        began = time.process_time()
        probabilities = session.run(None, {"windows": batch.astype(np.float32)})[0]
        inside.append(time.process_time() - began)
        return probabilities

    explainer = RecurrentTabularExplainer(data[:-1], feature_names=["a", "b"], discretizer="decile", random_state=0)
    totals, weights = [], np.zeros(data[0].size)
    for _ in range(runs):
        began = time.process_time()
        found = explainer.explain_instance(data[-1], predict, num_features=features)
        totals.append(time.process_time() - began)
        for cell, weight in found.as_map()[1]:
            weights[cell] += weight / runs
    return 1e3 * np.median(totals), 1e3 * np.median(np.subtract(totals, inside)), weights.tolist()


torch.set_num_threads(1)
warnings.simplefilter("ignore")
for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps({"build": build, "captum": captum, "lime": lime}[name](*arguments)), flush=True)
