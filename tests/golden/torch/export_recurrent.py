"""Writes the recurrent exports in this folder, and what PyTorch gives in a plain loop over each stream."""

import json
from pathlib import Path

import onnx
import torch
from torch import nn

HERE = Path(__file__).parent
STREAMS, STEPS, SIGNALS, HIDDEN, DECISIONS = 3, 20, 2, 3, 3


class Lstm(nn.Module):
    """Two layers, with the batch first."""

    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTM(SIGNALS, HIDDEN, 2, batch_first=True), nn.Linear(HIDDEN, DECISIONS, bias=False)

    def forward(self, x, h, c):
        y, (h, c) = self.cell(x, (h, c))
        return self.head(y[:, -1]), h, c


class Gru(nn.Module):
    """With time first, as is PyTorch's default."""

    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRU(SIGNALS, HIDDEN), nn.Linear(HIDDEN, DECISIONS, bias=False)

    def forward(self, x, h):
        y, h = self.cell(x, h)
        return self.head(y), h


class LstmCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTMCell(SIGNALS, HIDDEN), nn.Linear(HIDDEN, DECISIONS, bias=False)

    def forward(self, x, h, c):
        h, c = self.cell(x, (h, c))
        return self.head(h), h, c


torch.manual_seed(0)
samples = (2 * torch.randn(STREAMS, STEPS, SIGNALS)).round()
# Each model, the shape of one sample, and the shapes of its states.
CASES = {
    "lstm_state": (Lstm(), (1, 1, SIGNALS), {"h": (2, 1, HIDDEN), "c": (2, 1, HIDDEN)}),
    "gru_state": (Gru(), (1, 1, SIGNALS), {"h": (1, 1, HIDDEN)}),
    "cell_state": (LstmCell(), (1, SIGNALS), {"h": (1, HIDDEN), "c": (1, HIDDEN)}),
}
expected = {"samples": samples.int().tolist()}
for name, (model, shape, states) in CASES.items():
    # Larger weights, so that the state changes many decisions.
    for weights in model.eval().parameters():
        weights.data *= 3
    expected[name] = []
    for stream in samples:
        state = [torch.zeros(each) for each in states.values()]
        for sample in stream:
            scores, *state = model(sample.reshape(shape), *state)
            expected[name].append([round(score, 5) for score in scores.ravel().tolist()])
    example = (torch.zeros(shape), *(torch.zeros(each) for each in states.values()))
    ends = {
        "input_names": ["x", *(f"{key}_in" for key in states)],
        "output_names": ["scores", *(f"{key}_out" for key in states)],
    }
    torch.onnx.export(model, example, HERE / f"{name}.script.onnx", dynamo=False, **ends)
    path = HERE / f"{name}.dynamo.onnx"
    torch.onnx.export(model, example, path, dynamo=True, external_data=False, **ends)
    # The nodes' metadata holds stack traces, with the paths of the machine that ran this.
    exported = onnx.load(path)
    for node in exported.graph.node:
        node.ClearField("metadata_props")
    path.write_bytes(exported.SerializeToString())
(HERE / "expected_recurrent.json").write_text(json.dumps(expected) + "\n")
