"""The example models in torch. Each gives scores; `export` adds the softmax where the published model has one."""

import warnings

import torch
from torch import nn


class Forecaster(nn.Module):
    """The LSTM of lime's tutorial on recurrent networks."""

    def __init__(self, signals=2, classes=2):
        super().__init__()
        self.lstm = nn.LSTM(signals, 32, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(32, classes))

    def forward(self, windows):
        return self.head(self.lstm(windows)[0][:, -1])


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.main = nn.Sequential(
            *normed(inputs, outputs, 3), nn.ReLU(), nn.Dropout(0.03), *normed(outputs, outputs, 3)
        )
        self.skip, self.relu = nn.Sequential(*normed(inputs, outputs, 1)), nn.ReLU()

    def forward(self, windows):
        return self.relu(self.main(windows) + self.skip(windows))


def normed(inputs, outputs, width):
    return nn.Conv1d(inputs, outputs, width, padding=width // 2), nn.BatchNorm1d(outputs)


def mean_then_linear(channels, classes):
    return nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(channels, classes)


def one_layer_cnn(signals, length, classes):
    layers = nn.Conv1d(signals, 16, 5, padding=2), nn.ReLU(), nn.MaxPool1d(2), nn.Dropout(0.2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16 * (length // 2), classes))


def simple_cnn(signals, length, classes):
    first, second = ((*normed(*sizes), nn.ReLU(), nn.MaxPool1d(2)) for sizes in ((signals, 64, 7), (64, 32, 5)))
    return nn.Sequential(*first, *second, *mean_then_linear(32, classes))


def resnet(signals, length, classes):
    return nn.Sequential(Block(signals, 128), Block(128, 32), *mean_then_linear(32, classes))


CONVOLUTIONAL = {"one_layer_cnn": one_layer_cnn, "simple_cnn": simple_cnn, "resnet": resnet}


def export(model, example, path, softmax=False, dynamo=False, free_batch=True):
    whole = (nn.Sequential(model, nn.Softmax(dim=1)) if softmax else model).eval()
    if dynamo:
        options = {"dynamic_shapes": ({0: torch.export.Dim("batch")},) if free_batch else None, "verbose": False}
    else:
        options = {"dynamic_axes": {"windows": {0: "batch"}} if free_batch else None}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            whole, (example,), path, input_names=["windows"], dynamo=dynamo, external_data=False, **options
        )
