import functools
import http.server
import threading

import numpy as np
import pytest

from helpers.support import golden
from stlwatch.errors import InputError, ModelError, UnavailableError
from stlwatch.networks.nnet import read_nnet
from stlwatch.networks.weights import acas_xu_files
from stlwatch.simulators.acas_xu import TAUS, Networks, Sky, World
from stlwatch.simulators.cases import CASES, load_case
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet
from stlwatch.simulators.transmission import drive


@pytest.mark.parametrize("run", golden("transmission_runs")["runs"])
def test_the_transmission_matches_the_papers_simulator(run):
    steps = len(run["throttle"])
    samples, gears = drive(np.array([run["throttle"]]), run["dt"], np.full(steps, 1600.0), np.full(steps, run["slope"]))
    np.testing.assert_allclose(samples[0, :, 0], run["rpm"], atol=1e-6)
    np.testing.assert_allclose(samples[0, :-1, 1], run["speed"][1:], atol=1e-6)
    assert (gears[0, :-1] + 1).tolist() == run["gear"][1:]


@pytest.fixture(scope="module")
def networks(acas_xu):
    return Networks()


def test_all_45_networks_match_the_papers_scores(networks, acas_xu):
    points = golden("acas_xu_runs")["points"]
    assert len({point["network"] for point in points}) == 45
    for point in points:
        previous, tau = (int(part) - 1 for part in point["network"].split("_"))
        scores = networks.session(previous, tau)(np.array([point["input"]]))[0]
        np.testing.assert_allclose(scores, point["output"], rtol=1e-4, atol=2e-3)
        sample = np.array([[[*point["input"], TAUS[tau] + 0.4]]])
        assert networks.advise(sample, np.array([previous]))[0] == scores.argmin()
        favour = acas_xu.model.scores(sample, np.array([previous]))[0]
        np.testing.assert_allclose(-favour, point["output"], rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("run", golden("acas_xu_runs")["encounters"])
def test_encounters_match_the_papers_simulator(networks, run):
    start = np.array([[*run["states"][0], 0.0]])
    states, advisories = Sky(networks).encounter(
        start, np.array([run["previous_advisory"]]), len(run["states"]), World()
    )
    assert advisories[0].tolist() == run["advisories"]
    np.testing.assert_allclose(states[0, :, :5], run["states"], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_each_case_has_the_papers_instance(name, request):
    if name == "acas_xu":
        request.getfixturevalue("acas_xu")
    case, published = load_case(name), golden("paper_instances")["instances"][name]
    assert [signal.name for signal in case.signals] == list(published)
    np.testing.assert_allclose(case.instance.T, list(published.values()), atol=1e-6)


@pytest.mark.parametrize("name", ["transmission", "acas_xu"])
def test_a_fault_changes_only_its_own_streams_and_steps(name, request):
    system = request.getfixturevalue(name)
    for fault in system.faults.values():
        runs = [system.simulator(np.random.default_rng(1), 1, 180, world, 120)[0] for world in ({}, fault.world)]
        np.testing.assert_array_equal(runs[0][:, :120], runs[1][:, :120])
        assert fault.sensors or not np.array_equal(*runs)


def test_a_fault_that_no_encounter_would_have_is_refused(acas_xu):
    with pytest.raises(InputError, match="new encounter"):
        simulate_fleet(acas_xu, FleetPlan(streams=2, steps=60, fault="turning-intruders", fault_from_step=10))


def test_a_share_of_faulty_streams_is_exact(transmission):
    plan = FleetPlan(streams=200, steps=5, fault="throttle-percent", fault_share=0.1, fault_from_stream=100)
    fleet = simulate_fleet(transmission, plan)
    faulty = np.unique(fleet.streams[fleet.values[:, 2] > 1])
    assert set(faulty) <= set(range(100, 200, 10)) and len(faulty) >= 9
    assert fleet.first_fault_time == 100


def test_different_runs_do_not_share_stream_names(transmission):
    plans = [FleetPlan(), FleetPlan(seed=1), FleetPlan(fault="trailer")]
    assert len({simulate_fleet(transmission, plan).names[0] for plan in plans}) == 3


def test_an_oversized_fleet_is_refused(transmission):
    with pytest.raises(InputError, match="at most"):
        simulate_fleet(transmission, FleetPlan(streams=10**6, steps=10**6))


def test_a_cut_off_network_file_is_refused(acas_xu, tmp_path):
    (tmp_path / "cut.nnet").write_text(acas_xu_files()["1_1"].read_text()[:20_000])
    with pytest.raises(ModelError, match="not a complete"):
        read_nnet(tmp_path / "cut.nnet")


def test_downloads_are_checked_and_cached(acas_xu, tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    originals = acas_xu_files()
    for path in originals.values():
        (served / path.name).write_bytes(path.read_bytes())
    monkeypatch.delenv("STLWATCH_DATA", raising=False)
    monkeypatch.setenv("STLWATCH_CACHE", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = f"http://127.0.0.1:{server.server_port}/"
        (served / originals["5_9"].name).write_text("tampered")
        with pytest.raises(UnavailableError, match=r"45 files from http.*1_1.nnet to .*5_9.nnet.*STLWATCH_DATA"):
            acas_xu_files(source)
        (served / originals["5_9"].name).write_bytes(originals["5_9"].read_bytes())
        acas_xu_files(source)
        server.shutdown()
    assert acas_xu_files(source)["5_9"].read_bytes() == originals["5_9"].read_bytes()
