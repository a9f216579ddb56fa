"""The networks behind a system's decisions, for those systems whose networks can be read."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from stlwatch.errors import InputError
from stlwatch.networks.nnet import Network, read_nnet
from stlwatch.networks.policy import Branch
from stlwatch.networks.weights import acas_xu_files
from stlwatch.simulators import acas_xu
from stlwatch.simulators.system import System
from stlwatch.simulators.vertcas.networks import Networks


class NoNetworkError(InputError):
    """A system's model is not in a form that can be verified."""


def branches_of(system: System) -> list[Branch]:
    if system.file is not None:
        raise NoNetworkError(f"the model of {system.name} cannot be read as a ReLU network")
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
