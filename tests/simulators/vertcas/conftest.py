import pytest

from stlwatch.networks.nnet import read_nnet
from stlwatch.simulators.catalog import load_system


@pytest.fixture(scope="session")
def vertcas_files(data):
    return [data(f"vertcas/VertCAS_pra0{number}_v4_45HU_200.nnet") for number in range(1, 10)]


@pytest.fixture(scope="session")
def papers_networks(vertcas_files):
    networks = [read_nnet(path) for path in vertcas_files]
    for network in networks:
        network.input_low[3] = 6.0
    return networks


@pytest.fixture(scope="session")
def vertcas(vertcas_files):
    return load_system("vertcas")
