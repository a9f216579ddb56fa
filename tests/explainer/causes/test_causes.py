from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stlwatch
from helpers.relu_networks import network_of, nnet_text
from helpers.support import batch_of, fleet_batch
from stlwatch.errors import ModelError, NoNetworkError
from stlwatch.explainer.anchors.explainer import Explainer
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import blank_baseline, record
from stlwatch.monitor.core.engine import Engine
from stlwatch.signals import Signal
from stlwatch.system import Model, System

COC, WL, WR, SL, SR = range(5)


def asking(system):
    return Explainer(system, None, (), SearchSettings())


def system_of(decide, width=2, depth=1, window=4, uses_previous=False):
    model = Model(lambda windows, previous: decide(windows, previous).astype(np.int64), depth, uses_previous)
    return System("toy", 1.0, window, tuple(Signal(f"x{at}") for at in range(width)), ("off", "on"), model)


def firings_of(system, *rows):
    batch = batch_of(*(("one", *row) for row in rows))
    engine = Engine(blank_baseline(system, record(system, [batch]), SearchSettings()))
    return [part.firings[at] for part in (engine.feed(batch), engine.flush()) for at in range(len(part.firings.events))]


def encounter(before, rho, theta):
    return np.array([[*before, 0], [rho, theta, *before[2:], 0]])


@pytest.mark.parametrize(
    ("samples", "decision", "threshold"),
    [
        (encounter((13188.9, 0.63778, -1.5536, 441.2, 128.3), 12760.8, 0.65018), WR, 12799),
        (encounter((10315.2, -2.08293, 1.10076, 197.4, 364.5), 10049.5, -2.10158), SR, 10228),
    ],
)
def test_an_advisory_is_traced_to_the_range_at_which_it_tips(acas_xu, samples, decision, threshold):
    explanation, _ = asking(acas_xu).explain(samples, COC, decision)
    (change,) = explanation.cause.signals
    assert (change.signal, change.before, change.now) == ("rho", *samples[:, 0])
    assert change.threshold == pytest.approx(threshold, abs=1)
    assert f"rho (range to the intruder) fell through {threshold:,}" in explanation.summary.split("\n")[0]


def test_an_event_that_does_not_say_so_is_still_found_to_be_chatter(acas_xu):
    samples = encounter((4553.3, 2.32868, -1.29544, 162.2, 278.2), 4425.3, 2.3845)
    cause = asking(acas_xu).explain(samples, COC, WL)[0].cause
    assert (cause.kind, cause.chatter, cause.signals) == ("memory", True, [])


def test_every_firing_has_the_cause_that_a_plain_loop_finds(drones):
    system, batch = drones.system, fleet_batch(drones.system, True, streams=25, lockstep=True, seed=3)
    engine, explainer = Engine(drones), asking(system)
    firings, kinds = engine.feed(batch).firings, []
    for at, event in enumerate(firings.events):
        own, step = batch.streams == batch.names.index(event.stream), int(event.time)
        samples, (two_back, previous, decision) = batch.values[own], np.append([0, 0], batch.reported[own])[step:][:3]
        explanation, _ = firings[at].explain(explainer)
        is_memory = step > 0 and system.decide(samples[None, [step - 1]], np.array([previous]))[0] == decision
        assert explanation.cause.kind == ("start" if step == 0 else "memory" if is_memory else "inputs")
        assert explanation.cause.chatter == event.chatter == (is_memory and two_back == decision)
        for flip in explanation.flips:
            altered = np.where([each.name == flip.signal for each in system.signals], flip.value, samples[step])
            assert system.decisions[system.decide(altered[None, None], np.array([previous]))[0]] == flip.decision
            assert flip.decision != event.decision
        kinds.append("chatter" if event.chatter else explanation.cause.kind)
    assert set(kinds) == {"start", "inputs", "memory", "chatter"}
    assert engine.status().chatter == kinds.count("chatter")


@given(st.floats(0.01, 0.99), st.floats(1e-3, 1e4))
def test_the_threshold_and_the_flip_lie_on_the_boundary(share, scale):
    edge, system = share * scale, system_of(lambda windows, _: windows[:, -1, 0] > share * scale)
    explanation, _ = asking(system).explain(np.array([[0.0, 5], [scale, 6]]), 0, 1)
    assert [each.threshold for each in explanation.cause.signals] == [pytest.approx(edge, abs=1e-6 * scale)]
    ((signal, value, decision),) = [(flip.signal, flip.value, flip.decision) for flip in explanation.flips]
    assert (signal, decision) == ("x0", "off")
    assert edge - 0.02 * (scale - edge) - 1e-6 <= value <= edge


def test_the_threshold_is_the_one_nearest_the_new_value():
    system = system_of(lambda windows, _: np.floor(windows[:, -1, 0]) % 2 == 1)
    explanation, _ = asking(system).explain(np.array([[0.5, 0], [5.25, 0]]), 0, 1)
    assert explanation.cause.signals[0].threshold == pytest.approx(5)
    assert [flip.value for flip in explanation.flips] == pytest.approx([5, 6], abs=0.002)


@pytest.mark.parametrize(("width", "needed"), [(3, 2), (40, 7)])
def test_signals_that_tip_it_only_together_are_all_named(width, needed):
    system = system_of(lambda windows, _: (windows[:, -1, :needed] > 0.5).all(axis=1), width)
    cause = asking(system).explain(np.array([np.zeros(width), np.ones(width)]), 0, 1)[0].cause
    assert [each.signal for each in cause.signals] == [f"x{at}" for at in range(needed)]


def test_a_signal_that_is_enough_but_not_needed_has_no_threshold():
    system = system_of(lambda windows, _: (windows[:, -1] > 0.5).any(axis=1))
    (change,) = asking(system).explain(np.array([[0.0, 0], [1, 1]]), 0, 1)[0].cause.signals
    assert change.threshold is None


@pytest.mark.parametrize("resumes", [4, 50], ids=["bridged", "long"])
def test_a_firing_after_a_gap_has_no_sample_to_compare_with(resumes):
    system = system_of(lambda windows, _: windows[:, -1, 0] > 0)
    firings = firings_of(system, (0, 1, 0), (1, -1, 0), (2, -1, 0), (resumes, 1, 0), (resumes + 1, 1, 0))
    assert [firings[at].explain(asking(system))[0].cause.kind for at in range(3)] == ["start", "inputs", "start"]


@pytest.mark.parametrize("window", [1, 3])
def test_a_model_that_reads_its_whole_window_has_a_cause(window):
    system = system_of(lambda windows, _: windows[:, :, 0].min(axis=1) > 0, depth=window, window=window)
    firings = firings_of(system, *((time, time - 3.5, time) for time in range(9)))
    cause = firings[0].explain(asking(system))[0].cause
    assert (cause.kind, [each.signal for each in cause.signals]) == ("inputs", ["x0"])


def test_a_model_that_refuses_odd_inputs_keeps_its_cause():
    def decide(windows, _):
        if (windows < 0).any():
            raise ModelError("negative")
        return windows[:, -1, 0] > 0.5

    explanation, _ = asking(system_of(decide)).explain(np.array([[0.0, 0], [1, 0]]), 0, 1)
    assert explanation.cause.signals[0].threshold == pytest.approx(0.5)


def test_a_proved_box_holds_one_decision_and_twice_its_size_another(drones):
    system, rng = drones.system, np.random.default_rng(0)
    explainer, tight = drones.explainer(SearchSettings(budget=1)), []
    firings = Engine(drones).feed(fleet_batch(system, streams=4, seed=3)).firings
    for at, event in enumerate(firings.events[:10]):
        explanation, sample = firings[at].explain(explainer, prove=True)[0], firings[at].window[-1]
        assert list(explanation.proved) == ["rho", "theta", "psi", "v_own", "v_int"]
        box = np.array([*explanation.proved.values(), (0, 0)]).T
        assert (box[0] <= sample).all() and (sample <= box[1]).all()
        offsets = np.vstack([rng.uniform(*box, (2000, 6)), np.where(rng.random((500, 6)) < 0.5, *box)]) - sample
        previous = np.full(len(offsets), system.decisions.index(event.previous))
        inside, doubled = (system.decide((sample + scale * offsets)[:, None], previous) for scale in (1, 2))
        assert (inside == system.decisions.index(event.decision)).all()
        tight.append((doubled != inside).any())
    assert np.mean(tight) > 0.5


def test_a_proof_is_refused_for_a_model_that_is_no_network(transmission):
    with pytest.raises(NoNetworkError, match="no ReLU network"):
        asking(transmission).explain(np.ones((2, 3)), 0, 1, prove=True)


def test_with_no_model_chatter_is_not_claimed_either_way(transmission):
    system, batch = replace(transmission, model=None), fleet_batch(transmission, True, streams=2)
    firings = Engine(blank_baseline(system, record(system, [batch]), SearchSettings())).feed(batch).firings
    assert {event.chatter for event in firings.events} == {None}


def test_a_network_that_reads_several_samples_gets_a_range_for_each(tmp_path):
    # It says "rising" where the newest sample is above the one before.
    (tmp_path / "net.nnet").write_text(nnet_text(network_of([[[1, -1], [-1, 1]], np.eye(2)], [[0, 0], [0, 0]], 100)))
    model = {"nnet": str(tmp_path / "net.nnet"), "input": "time,signal", "samples": 2}
    system = stlwatch.System(signals=["x"], period=1, decisions=["falling", "rising"], model=model)
    proved = asking(system).explain(np.array([[5.0], [5.1]]), 0, 1, prove=True)[0].proved
    assert list(proved) == ["x[-1]", "x"]
    assert 5 < proved["x[-1]"][1] < proved["x"][0] < 5.1
