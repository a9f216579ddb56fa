"""Trains the example models into models/. Needs the `train` extra.

python examples/attribution/train.py            # CO2, ECG200 and BasicMotions
python examples/attribution/train.py FordA      # any other set in $STLWATCH_DATA/ucr
"""

import sys

import torch
from architectures import CONVOLUTIONAL, Forecaster, export
from series import MODELS, co2, ucr


def fit(model, training, epochs, batch):
    windows, labels = map(torch.from_numpy, training)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in range(epochs):
        for rows in torch.randperm(len(windows)).split(batch):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(windows[rows]), labels[rows]).backward()
            optimiser.step()
        schedule.step()
    return model.eval()


def trained(name):
    """Yields each model of a data set, with its file's stem and the test pair."""
    if name == "co2":
        training, test = co2()
        torch.manual_seed(0)
        yield "co2_lstm", fit(Forecaster(), training, 40, 100), test
        return
    training, test = ucr(name)
    for kind in ["simple_cnn"] if name == "BasicMotions" else CONVOLUTIONAL:
        torch.manual_seed(0)
        model = CONVOLUTIONAL[kind](*training[0].shape[1:], int(training[1].max()) + 1)
        epochs = 15 if len(training[0]) > 1000 else 40 if kind == "resnet" else 60
        yield f"{name.lower()}_{kind}", fit(model, training, epochs, 25), test


def save(stem, model, test):
    windows, labels = map(torch.from_numpy, test)
    export(model, windows[:2], MODELS / f"{stem}.onnx", softmax=stem.endswith(("lstm", "one_layer_cnn")))
    print(f"{stem}: test accuracy {(model(windows).argmax(dim=1) == labels).float().mean():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or ["co2", "ECG200", "BasicMotions"]:
        for result in trained(name):
            save(*result)
