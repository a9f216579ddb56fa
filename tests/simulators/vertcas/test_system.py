import functools
import http.server
import json
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.support import golden
from stlwatch.errors import InputError, UnavailableError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import learn_baseline, record_simulation
from stlwatch.monitor.storage.baseline_files import save_baseline
from stlwatch.networks import weights
from stlwatch.simulators.catalog import load_system
from stlwatch.simulators.fleet import FleetPlan
from stlwatch.simulators.vertcas.airspace import fly
from stlwatch.simulators.vertcas.check import SafeableCheck

GOLDEN = golden("safeable_queries")
INPUTS = ("h", "v_own", "v_int", "tau")


def sample_of(point):
    return np.array([[point[name] for name in INPUTS]])


@pytest.mark.parametrize("point", GOLDEN["monitor_points"])
def test_each_golden_state_gets_its_advisory_and_verdict(vertcas, point):
    previous = np.array([vertcas.decisions.index(point["previous_advisory"])])
    issued = vertcas.decide(sample_of(point)[:, None], previous)
    (outcome,), (bits,) = vertcas.guard.judge(sample_of(point), previous, issued)
    assert vertcas.decisions[issued[0]] == point["network_advisory"]
    assert vertcas.guard.outcomes[outcome] == point["status"].replace("_", "-")
    assert [name for at, name in enumerate(vertcas.decisions) if int(bits) >> at & 1] == point["safeable_advisories"]


def test_the_scores_match_the_golden_witnesses(vertcas):
    queries = [query for query in GOLDEN["queries"] if query["witness"]]
    previous = np.array([vertcas.decisions.index(query["previous_advisory"]) for query in queries])
    scores = vertcas.model.scores(np.array([sample_of(query["witness"]) for query in queries]), previous)
    np.testing.assert_allclose(scores, [query["witness"]["scores"] for query in queries], atol=1e-4)


def test_a_pilot_stops_at_the_target_rate_and_keeps_one_that_complies():
    states = np.array([[0.0, 0, 0, 9], [0, 21, 0, 9], [0, 40, 0, 9], [0, 10, 5, 9]])
    moved = fly(states, np.array([4, 4, 4, 0]), np.full(4, 8.0))
    np.testing.assert_allclose(moved, [[-4, 8, 0, 8], [-24, 25, 0, 8], [-40, 40, 0, 8], [-5, 10, 5, 8]])


def test_a_fleet_flies_the_models_own_decisions_and_a_fault_waits_for_its_onset(vertcas):
    healthy, _ = vertcas.simulator(np.random.default_rng(1), 20, 150, {}, 0)
    for fault in vertcas.faults.values():
        values, decisions = vertcas.simulator(np.random.default_rng(1), 20, 150, fault.world, 70)
        previous = np.column_stack([np.zeros(20, int), decisions[:, :-1]])
        np.testing.assert_array_equal(vertcas.decide(values.reshape(-1, 1, 4), previous.ravel()), decisions.ravel())
        np.testing.assert_array_equal(values[:, :70], healthy[:, :70])
        assert fault.sensors or not np.array_equal(values, healthy)
        assert values[..., 3].min() > 0 and values[..., 3].max() <= 40
    for count, steps in ((0, 60), (3, 1), (3, 12)):
        assert vertcas.simulator(np.random.default_rng(0), count, steps, {}, 0)[0].shape == (count, steps, 4)


def test_a_fault_that_no_encounter_would_have_is_refused(vertcas):
    with pytest.raises(InputError, match="new encounter"):
        vertcas.simulator(np.random.default_rng(0), 3, 10, vertcas.faults["pop-ups"].world, 5)


def test_every_tau_is_as_likely_at_any_age_after_the_first_encounter(vertcas):
    """Otherwise a long healthy run drifts from a baseline of short ones."""
    values, _ = vertcas.simulator(np.random.default_rng(2), 600, 75, {}, 0)
    np.testing.assert_allclose(values[:, 40:, 3].mean(axis=0), 15, atol=1.5)


def test_options_reach_the_check_and_a_worker_but_not_the_name(vertcas):
    delayed = load_system("VertCAS: Pilot_Delay = 2.5, moving-intruder=yes")
    again, state, first = load_system(delayed.source), np.array([[0.0, 0, 0, 6]]), np.array([0])
    assert (vertcas.source, delayed.name) == ("vertcas", "vertcas")
    assert again.check == delayed.check == SafeableCheck(pilot_delay=2.5, moving_intruder=True)
    verdicts = [each.guard.outcomes[each.guard.judge(state, first, first)[0][0]] for each in (vertcas, again)]
    assert verdicts == ["safeable", "no-safeable-advisory"]
    for name in ("vertcas:delay=1", "vertcas:interval=0", "vertcas:interval=1,interval=2", "transmission:interval=1"):
        with pytest.raises(InputError, match="option"):
            load_system(name)


@given(st.lists(st.sampled_from(["interval", "pilot-delay", "moving_intruder", *"==,,1.-e ", "nan", "yes", "é"])))
def test_any_option_text_is_read_back_or_refused(parts):
    try:
        check = SafeableCheck.parse("".join(parts))
    except InputError:
        return
    assert SafeableCheck.parse(check.options) == check


def test_a_replay_raises_and_explains_a_violation_and_its_anchors_can_be_verified(vertcas, cli, tmp_path):
    recording = record_simulation(vertcas, FleetPlan(streams=600, steps=30))
    baseline, trace, events = tmp_path / "small.stlw", tmp_path / "trace.jsonl", tmp_path / "events.jsonl"
    save_baseline(learn_baseline(vertcas, recording, SearchSettings(budget=2), library_size=2), baseline)
    point = GOLDEN["monitor_points"][0]
    calm = [{"h": 2000, "v_own": 0, "v_int": 0, "tau": 20 - time} for time in range(4)]
    samples = [*calm, {name: point[name] for name in INPUTS}]
    trace.write_text("\n".join(json.dumps({"time": time, **sample}) for time, sample in enumerate(samples)))
    cli("replay", "vertcas", trace, "--baseline", baseline, "--events", events, "--workers", 1)
    by_type = {event["type"]: event for event in map(json.loads, events.read_text().splitlines())}
    violation = by_type["violation"]
    assert (violation["requirement"], violation["time"], violation["decision"]) == ("safeable", 4, "CL1500")
    assert violation["alternatives"] == point["safeable_advisories"]
    assert by_type["decision"]["verdict"] == "violation" and by_type["explanation"]["time"] == 4

    listed = json.loads(cli("anchors", baseline, "--json"))
    proofs = json.loads(cli("verify", "vertcas", "--anchors", "--baseline", baseline, "--json"))
    assert [proof["id"] for proof in proofs] == [anchor["id"] for anchor in listed] != []
    assert {proof["status"] for proof in proofs} == {"refuted"}


def test_the_licensed_files_are_downloaded_checked_and_clamped(vertcas, vertcas_files, tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    for path in vertcas_files:
        (served / path.name).write_bytes(path.read_bytes().replace(b"-100.0,6.0", b"-100.0,0.0", 1))
    monkeypatch.delenv("STLWATCH_DATA")
    monkeypatch.setenv("STLWATCH_CACHE", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        source = f"http://127.0.0.1:{server.server_port}/"
        weights.vertcas_files(source)
        (tmp_path / "cache" / "vertcas" / vertcas_files[8].name).rename(tmp_path / "kept")
        (served / vertcas_files[8].name).write_text("cut off")
        with pytest.raises(UnavailableError, match="folder named vertcas"):
            weights.vertcas_files(source)
        server.shutdown()
    (tmp_path / "kept").rename(tmp_path / "cache" / "vertcas" / vertcas_files[8].name)
    monkeypatch.setenv("STLWATCH_DATA", str(tmp_path / "cache"))
    early, previous = np.array([[[50.0, 0, 0, 1]]] * 9), np.arange(9)
    np.testing.assert_array_equal(
        load_system("vertcas").model.scores(early, previous), vertcas.model.scores(early, previous)
    )
