"""Records Captum's attributions, as expected values, on generated windows. Needs the `train` extra and the data.

It trains the example models again, so that their files and the record agree, and exports small untrained ones that
between them use what users' models do. With a folder as its argument, it writes every export there instead.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from captum.attr import DeepLift, IntegratedGradients, Saliency
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent
sys.path.append(str(HERE.parents[2] / "examples" / "attribution"))

from architectures import Block, export, mean_then_linear  # noqa: E402
from train import save, trained  # noqa: E402


class Wired(nn.Module):
    def __init__(self, wiring, *layers):
        super().__init__()
        self.wiring, self.layers = wiring, nn.ModuleList(layers)

    def forward(self, x):
        return self.wiring(x, *self.layers)


def attend(x, embed, encoder, head):
    return head(encoder(embed(x)).mean(dim=1))


def mix(x, conv, head):
    first, second = functional.pad(conv(x), (3, 0)).chunk(2, dim=1)
    gated = torch.tanh(first) * torch.sigmoid(second)
    return head(torch.cat([gated[:, :, ::2].sum(2), gated.max(dim=2)[0], x[:, :, -1] / 2, x.std(dim=2)], dim=1))


def untrained():
    """By name: the model and a window's shape."""
    conv, relu, flat, linear = nn.Conv1d, nn.ReLU, nn.Flatten, nn.LazyLinear
    return {
        "dense": (nn.Sequential(flat(), linear(8), relu(), nn.BatchNorm1d(8), linear(6), relu(), linear(3)), (5, 2)),
        "strided": (
            nn.Sequential(
                *(nn.BatchNorm1d(2), conv(2, 6, 4, stride=3, padding=2), relu(), nn.BatchNorm1d(6)),
                *(conv(6, 4, 3, dilation=2, groups=2, padding=1), relu(), nn.AvgPool1d(3, 2, 1, ceil_mode=True)),
                *(conv(4, 4, 4, padding="same", groups=4), relu(), nn.AvgPool1d(2, 1, 1, count_include_pad=False)),
                *(conv(4, 4, 3, 2, 2, dilation=2, padding_mode="reflect"), relu(), flat(), linear(3)),
            ),
            (2, 41),
        ),
        "residual": (nn.Sequential(Block(2, 4), Block(4, 4), *mean_then_linear(4, 3)), (2, 16)),
        "pooled": (
            nn.Sequential(
                *(conv(2, 4, 3), nn.LeakyReLU(0.1), nn.MaxPool1d(3, 2, 1), conv(4, 4, 3), nn.ELU(), nn.GroupNorm(2, 4)),
                *(nn.MaxPool1d(2, ceil_mode=True), nn.ConvTranspose1d(4, 3, 3, 2, 1, 1), nn.GELU(), nn.PReLU(3)),
                *(nn.Upsample(scale_factor=2), conv(3, 5, 3), nn.SiLU(), nn.AdaptiveMaxPool1d(1), flat(), linear(3)),
            ),
            (2, 27),
        ),
        "image": (
            nn.Sequential(
                *(nn.Conv2d(1, 4, (3, 2), (2, 1), 1), nn.Hardswish(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 2, padding=1)),
                *(nn.Softplus(), nn.AvgPool2d(2), nn.ReLU6(), flat(), linear(3)),
            ),
            (1, 14, 5),
        ),
        "stacked_lstm": (
            Wired(lambda x, rnn, head: head(rnn(x)[0][:, -1]), nn.LSTM(3, 5, 2, batch_first=True), linear(3)),
            (7, 3),
        ),
        "two_way_lstm": (
            Wired(
                lambda x, rnn, head: head(torch.cat(rnn(x)[1][0][-2:].unbind(), dim=1)),
                *(nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), linear(3)),
            ),
            (6, 3),
        ),
        "conv_gru": (
            Wired(
                lambda x, conv, gru, rnn, head: head(rnn(gru(conv(x).permute(2, 0, 1))[0])[1].squeeze(0)),
                *(conv(2, 3, 3), nn.GRU(3, 4, bidirectional=True), nn.RNN(8, 4), linear(3)),
            ),
            (2, 9),
        ),
        "gated": (Wired(mix, conv(2, 6, 3), linear(3)), (2, 12)),
        "attention": (
            Wired(attend, linear(4), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), linear(3)),
            (6, 2),
        ),
    }


def captum_on(model, shape):
    rng = np.random.default_rng(0)
    windows, reference = (
        torch.tensor(rng.normal(size=(n, *shape)).cumsum(-1) / shape[-1] ** 0.5).float() for n in (3, 1)
    )
    scores = model(windows).detach()
    target = scores.argmax(dim=1)
    found = {"windows": windows, "reference": reference[0], "scores": scores}
    found["gradient"] = Saliency(model).attribute(windows.requires_grad_(), target=target, abs=False)
    for name, start in (("zero", 0 * reference), ("other", reference)):
        found[f"ig_{name}"] = IntegratedGradients(model).attribute(windows, start, target)
        found[f"change_{name}"] = (scores - model(start))[range(3), target]
        # Captum's DeepLift is sound only for ReLU networks without max-pooling.
        if isinstance(model, nn.Sequential) and not any("MaxPool" in type(each).__name__ for each in model.modules()):
            found[f"deeplift_{name}"] = DeepLift(model).attribute(windows, start, target)
    return {name: value.detach().numpy().astype(np.float32) for name, value in found.items()}


def without_notes(path):
    """The default exporter stores stack traces, with the paths of whoever ran it."""
    model = onnx.load(path)
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.save(model, path)


def main(folder):
    torch.set_num_threads(1)
    record = {}
    for stem, model, test in itertools.chain(trained("co2"), trained("ECG200")) if folder == HERE else ():
        save(stem, model, test)
        record[stem] = captum_on(model, test[0].shape[1:])
    torch.manual_seed(0)
    for at, (name, (model, shape)) in enumerate(untrained().items()):
        model(torch.randn(64, *shape) * 2 + 1)
        record[name] = captum_on(model.eval(), shape)
        for dynamo, rows in itertools.product((True, False), (None, 1, 4)):
            if folder != HERE or rows == (None, 1, 4)[(at + dynamo) % 3]:
                path = folder / f"{name}-{'default' if dynamo else 'older'}-{rows or 'free'}.onnx"
                export(model, torch.randn(rows or 2, *shape), path, at % 2 == 1, dynamo, free_batch=rows is None)
                without_notes(path)
    flat = {f"{name}.{key}": value for name, found in record.items() for key, value in found.items()}
    np.savez_compressed(folder / "captum.npz", **flat)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else HERE)
