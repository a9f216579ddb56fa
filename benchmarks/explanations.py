"""Explanations of firings: beside alibi on the paper's ACAS Xu population, and on the varied fleets."""

from collections import defaultdict

import numpy as np

import stlwatch
from common import SYSTEMS, default_baseline, fresh_fleet, header, headline, row, run_peer, timed
from stlwatch.explainer.anchors.parse import parse_formula
from stlwatch.explainer.anchors.screen import holds
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.networks.nnet import read_nnet
from stlwatch.networks.nnet_to_onnx import to_onnx
from stlwatch.networks.weights import acas_xu_files
from stlwatch.signals import Windows
from stlwatch.simulators.cases import load_case
from stlwatch.simulators.catalog import load_system

PEER_FIRINGS, FLEET_FIRINGS = 40, 400
LEAST_MATCHES = 20


def beside_alibi():
    """Returns alibi's median seconds at its quicker setting."""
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
            seconds, explanation = timed(lambda instance=instance: explainer.explain(instance))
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
    return np.median(peer[0.95][:, 0])


def live_precisions(system, anchors):
    """On 300,000 new streams, since a local anchor covers about one window in a million."""
    library = Library(system, anchors)
    for seed in range(100, 112):
        fleet = fresh_fleet(system, 25_000, seed)
        library.count(library.screen(fleet.windows, fleet.previous), fleet.decisions)
    misses, hits = library.tallies[:, : len(library)]
    return np.where(hits + misses >= LEAST_MATCHES, hits / np.maximum(1, hits + misses), np.nan)


def on_fleets(alibi_seconds):
    header(
        "System",
        "Anchor",
        "Share of firings",
        "Mean time",
        "Claims that hold on traffic",
        "Precision just after a change",
    )
    notes = []
    for name in SYSTEMS:
        baseline = default_baseline(name)
        system, fleet = baseline.system, fresh_fleet(baseline.system, 2000, seed=7)
        firings = np.random.default_rng(0).choice(
            np.flatnonzero(fleet.decisions != fleet.previous), FLEET_FIRINGS, replace=False
        )
        explainer, windows = (
            baseline.explainer(SearchSettings()),
            fleet.windows[firings].stacked()[:, :, : len(system.signals)],
        )
        asked = list(zip(windows, fleet.previous[firings].tolist(), fleet.decisions[firings].tolist(), strict=True))
        for warm_up in asked[:40]:
            explainer.explain(*warm_up)
        runs = [timed(lambda each=each, explain=explainer.explain: explain(*each)[0]) for each in asked]
        anchors = list({e.anchor: anchor for _, e in runs if (anchor := e.as_anchor())}.values())
        live = dict(zip((anchor.id for anchor in anchors), live_precisions(system, anchors), strict=True))
        groups = defaultdict(list)
        for seconds, each in runs:
            groups[f"{each.source}, {each.kind}" if each.source else each.status].append((seconds, each))
        for label, group in sorted(groups.items()):
            measured = [live[e.anchor] for _, e in group if e.anchor and not np.isnan(live[e.anchor])]
            on_change = [e.precision_on_change for _, e in group if e.precision_on_change is not None]
            row(
                *(name, label, f"{len(group) / len(runs):.1%}", f"{1000 * np.mean([s for s, _ in group]):.1f} ms"),
                f"{sum(each >= 0.95 for each in measured)} of {len(measured)}",
                f"{np.mean(on_change):.2f}" if on_change else "",
            )
        searches = np.mean([seconds for seconds, each in runs if each.source != "known"])
        moves = [each for _, each in runs if each.decision != system.decisions[0]]
        fleet_wide = sum(each.source in ("known", "fleet") for each in moves)
        notes.append(
            f"{name}: the mean search takes {1000 * searches:.0f} ms, {searches / alibi_seconds:.2f} of alibi's "
            f"median. Of {len(moves)} firings other than {system.decisions[0]}, {fleet_wide} got a fleet-wide anchor."
        )
    print("", *notes, sep="\n")


if __name__ == "__main__":
    on_fleets(beside_alibi())
