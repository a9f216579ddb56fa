"""The networks behind a system's decisions, for those systems whose networks can be read."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from stlwatch.errors import InputError
from stlwatch.networks.nnet import Network, read_nnet
from stlwatch.networks.policy import Branch
from stlwatch.networks.weights import acas_xu_files
from stlwatch.simulators import acas_xu
from stlwatch.simulators.custom.files import find_file, read_description
from stlwatch.simulators.custom.spec import position_of
from stlwatch.simulators.vertcas.networks import Networks
from stlwatch.system import System

TRIAL_WINDOWS = 500
LEAST_AGREEMENT = 0.99
"""float32 may break a near tie the other way."""


class NoNetworkError(InputError):
    """A system's model is not in a form that can be verified."""


def branches_of(system: System) -> list[Branch]:
    if system.file is not None:
        return [_own_network(system, system.file)]
    if system.name == "vertcas":
        networks, newest = Networks(), tuple((0, column) for column in range(len(system.signals)))
        return [Branch(partial(networks.network, before), newest, before) for before in range(len(system.decisions))]
    if system.name == "acas-xu":
        return _acas_xu()
    raise NoNetworkError(f"the model of {system.name} is no ReLU network")


def _acas_xu() -> list[Branch]:
    files, newest = acas_xu_files(), tuple((0, column) for column in range(acas_xu.TAU))
    taus = list(pairwise([-math.inf, *acas_xu.TAU_MIDPOINTS.tolist(), math.inf]))
    return [
        Branch(
            partial(_read_lowest_wins, files[f"{before + 1}_{at + 1}"]),
            newest,
            before,
            {acas_xu.TAU: (math.nextafter(low, math.inf) if at else low, high)},
        )
        for at, (low, high) in enumerate(taus)
        for before in range(len(acas_xu.ADVISORIES))
    ]


def _read_lowest_wins(path: Path) -> Network:
    network = read_nnet(path)
    return replace(network, output_range=-network.output_range)


def _own_network(system: System, file: Path) -> Branch:
    described = read_description(file)
    entry = described.model
    if entry is None or entry.nnet is None:
        raise NoNetworkError(f"proofs need a .nnet model, and {file.name} names none")
    if entry.pick not in (None, "max", "min") or entry.inputs or entry.labels or entry.clip:
        raise NoNetworkError(f'proofs need pick = "max" or "min", and no inputs, labels or clip, in {file.name}')
    network = (_read_lowest_wins if entry.pick == "min" else read_nnet)(find_file(file.parent, entry.nnet))
    columns = [position_of(name, described.names) for name in entry.signals or described.signals]
    places = [(lag, column) for lag in reversed(range(system.depth)) for column in columns]
    if entry.input == "signal,time":
        places = [(lag, column) for column in columns for lag in reversed(range(system.depth))]

    # The file's own scaling comes before the network's, so the two merge.
    read = list(dict.fromkeys(columns))
    mean, scale = (
        np.broadcast_to(np.array(numbers, float), len(read))[[read.index(column) for _, column in places]]
        for numbers in (entry.mean or [0], entry.scale or [1])
    )
    low, high = np.sort([network.input_low * scale + mean, network.input_high * scale + mean], axis=0)
    scaled = replace(
        network,
        input_low=low,
        input_high=high,
        input_mean=network.input_mean * scale + mean,
        input_range=network.input_range * scale,
    )
    branch = Branch(lambda: scaled, tuple(places))
    _check_agreement(system, branch)
    return branch


def _check_agreement(system: System, branch: Branch) -> None:
    """A proof about some other function than the one that decides would be worse than none."""
    from stlwatch.networks.nnet_to_onnx import to_onnx
    from stlwatch.networks.runtime import Session

    network, (lags, columns) = branch.network(), np.array(branch.inputs).T
    draws = np.random.default_rng(0).uniform(-0.5, 0.5, (TRIAL_WINDOWS, len(lags)))
    windows = np.ones((TRIAL_WINDOWS, system.depth, len(system.all_signals)))
    windows[:, -1 - lags, columns] = network.input_mean + draws * network.input_range
    windows = system.with_derived(windows[:, :, : len(system.signals)])
    ours = Session(to_onnx(network))(windows[:, -1 - lags, columns]).argmax(axis=1)
    if (ours == system.decide(windows, np.zeros(TRIAL_WINDOWS, np.int64))).mean() < LEAST_AGREEMENT:
        raise NoNetworkError(f"{system.name} does not decide by its network's highest or lowest score alone")
