"""Writes the exports in this folder, and PyTorch's own outputs for some windows. Needs torch and onnxscript."""

import json
from pathlib import Path

import onnx
import torch
from torch import nn

HERE = Path(__file__).parent
WINDOW, SIGNALS, DECISIONS = 4, 2, 3


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters, self.head = nn.Conv1d(SIGNALS, 32, 2), nn.Linear(32 * (WINDOW - 1), DECISIONS)

    def forward(self, windows):
        return self.head(self.filters(windows).relu().view(len(windows), -1))


class Recurrent(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.cell, self.head = nn.LSTM(SIGNALS, 4, batch_first=batch_first), nn.Linear(4, DECISIONS)

    def forward(self, windows):
        return self.head(self.cell(windows)[1][0][-1]) - self.head.bias


class TwoEnds(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(WINDOW + 1, 5), nn.Linear(5, DECISIONS)

    def forward(self, history, now):
        hidden = self.body(torch.cat([history, now], dim=1)).relu()
        return hidden, self.head(hidden)


def dense():
    return nn.Sequential(nn.Linear(SIGNALS, 6), nn.ReLU(), nn.Linear(6, DECISIONS))


torch.manual_seed(0)
windows = (4 * torch.randn(12, WINDOW, SIGNALS)).round()
# Each model, its inputs given the windows, and how many windows it is exported for.
CASES = {
    "dense": (dense(), lambda w: (w[:, -1],), 1),
    "batch_of_5": (dense(), lambda w: (w[:, -1],), 5),
    "convolution": (Convolution(), lambda w: (w.transpose(1, 2),), 1),
    "lstm": (Recurrent(batch_first=True), lambda w: (w,), 1),
    "lstm_time_first": (Recurrent(batch_first=False), lambda w: (w.transpose(0, 1),), 1),
    "two_ends": (TwoEnds().double(), lambda w: (w[:, :, 0].double(), w[:, -1, 1:].double()), 1),
}
expected = {"windows": windows.tolist()}
for name, (model, inputs, rows) in CASES.items():
    outputs = model.eval()(*inputs(windows))
    expected[name] = (outputs[-1] if name == "two_ends" else outputs).tolist()
    ends = {"input_names": ["history", "now"], "output_names": ["hidden", "scores"]} if name == "two_ends" else {}
    example = tuple(each.contiguous() for each in inputs(windows[:rows]))
    torch.onnx.export(model, example, HERE / f"{name}.script.onnx", dynamo=False, **ends)
    path = HERE / f"{name}.dynamo.onnx"
    torch.onnx.export(model, example, path, dynamo=True, external_data=name == "convolution", **ends)
    # The nodes' metadata holds stack traces, with the paths of the machine that ran this.
    exported = onnx.load(path, load_external_data=False)
    for node in exported.graph.node:
        node.ClearField("metadata_props")
    path.write_bytes(exported.SerializeToString())
(HERE / "expected.json").write_text(json.dumps(expected) + "\n")
