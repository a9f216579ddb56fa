"""Anchors beside alibi's, on the paper's ACAS Xu population."""

import time

import numpy as np

import stlwatch
from common import header, headline, row, run_peer
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.screen import holds
from stlwatch.networks.nnet import read_nnet
from stlwatch.networks.nnet_to_onnx import to_onnx
from stlwatch.networks.weights import acas_xu_files
from stlwatch.signals import Windows
from stlwatch.simulators.cases import load_case
from stlwatch.simulators.catalog import load_system

PEER_FIRINGS = 40


def beside_alibi():
    case, system, rng = load_case("acas_xu"), load_system("acas-xu"), np.random.default_rng(5)
    (train, _), (fresh, labels), (others, fired) = (case.draw(rng, count) for count in (100_000, 300_000, 1000))
    instances = others[fired][:PEER_FIRINGS]
    flat = {
        name: each.reshape(len(each), -1)
        for name, each in {"train": train, "fresh": fresh, "instances": instances}.items()
    }
    graph = np.frombuffer(to_onnx(read_nnet(acas_xu_files()["5_1"])), np.uint8)
    peer = {
        float(target): np.array(runs)
        for target, runs in run_peer("alibi", graph=graph, fresh_labels=labels, **flat).items()
    }

    def leaves_strong_right(windows):
        speeds = np.broadcast_to([300.0, 100.0, 0.0], (len(windows), 1, 3))
        return system.model.decide(np.concatenate([windows[:, -1:], speeds], axis=2), np.full(len(windows), 4)) != 4

    def ours(target):
        explainer = stlwatch.Explainer(
            leaves_strong_right, train, [signal.name for signal in case.signals], precision=target
        )
        explainer.explain(instances[0])
        for instance in instances:
            began = time.process_time()
            explanation, seconds = explainer.explain(instance), time.process_time() - began
            if explanation.source != "fleet":
                yield seconds, 0, 0, 0
            else:
                matched = holds(parse_formula(explanation.formula), case.signals, Windows.of(fresh))
                yield seconds, explanation.precision_lower, labels[matched].mean(), matched.mean()

    header(
        "Target",
        "Tool",
        "Mean, median time",
        "Claims",
        "Missed",
        "Median precision",
        "Median coverage",
        "Where both keep their claim",
    )
    for target, theirs in peer.items():
        runs = {"stlwatch": np.array(list(ours(target))), "alibi": theirs}
        mean, peers_mean = (1000 * each[:, 0].mean() for each in runs.values())
        headline(f"An anchor of precision {target}", mean, "alibi", peers_mean, "ms")
        kept = np.all([(each[:, 1] >= target) & (each[:, 2] >= target) for each in runs.values()], axis=0)
        for tool, each in runs.items():
            claims = each[each[:, 1] >= target]
            row(
                *(
                    target,
                    tool,
                    f"{1000 * each[:, 0].mean():.0f}, {1000 * np.median(each[:, 0]):.0f} ms",
                    f"{len(claims)} of {len(each)}",
                    (claims[:, 2] < target).sum(),
                ),
                *(f"{np.median(claims[:, column]):.3f}" for column in (2, 3)),
                f"{np.median(each[kept, 3]):.3f} at {np.median(each[kept, 2]):.3f} ({kept.sum()})",
            )


if __name__ == "__main__":
    beside_alibi()
