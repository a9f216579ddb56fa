"""Writes pump.onnx, a small network that imitates pump_model.py. Needs scikit-learn and skl2onnx."""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stlwatch.simulators.catalog import load_system

here = Path(__file__).parent
pump = load_system(here / "simulated.toml")
values, decisions = pump.simulator(np.random.default_rng(0), 20_000, 20, {}, 0)
rows = values[:, -3:].reshape(len(values), -1).astype(np.float32)
network = make_pipeline(StandardScaler(), MLPClassifier((12,), learning_rate_init=0.01, random_state=0))
network.fit(rows, np.array(pump.decisions)[decisions[:, -1]])
graph = to_onnx(network, rows[:1], name="pump", target_opset={"": 17, "ai.onnx.ml": 3})
(here / "pump.onnx").write_bytes(graph.SerializeToString())
