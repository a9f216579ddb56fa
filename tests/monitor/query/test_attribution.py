import numpy as np
import pytest

from stlwatch.errors import InputError
from stlwatch.monitor.core.events import Decision
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.query.attribution import attribute_firing, methods_for
from stlwatch.simulators.acas_xu import Networks


def firing_of(baseline, nth=0):
    system, traffic = baseline.system, baseline.traffic
    end = np.flatnonzero(traffic.is_full(system.window) & (traffic.decisions != traffic.previous))[nth]
    decision, previous = (system.decisions[column[end]] for column in (traffic.decisions, traffic.previous))
    event = Decision(id="decision-1", stream="a", time=9.0, decision=decision, previous=previous, anchor=None)
    return Firing(event, traffic.values[end + 1 - system.window : end + 1, : len(system.signals)].copy())


@pytest.mark.parametrize("method", ["shap", "lime"])
def test_a_shift_is_put_down_to_the_newest_speed_and_throttle(cars, method):
    found = attribute_firing(cars, firing_of(cars), method)
    values = np.array(found.values)
    assert found.signals == ["rpm", "speed", "throttle"]
    assert values.shape == np.shape(found.reference) == (4, 3)
    assert not values[:3].any()
    assert abs(values[3, 0]) < 0.1 * np.abs(values[3]).max()
    assert found == attribute_firing(cars, firing_of(cars), method)


def test_the_reference_is_a_recorded_window_that_decides_otherwise(baseline):
    system = baseline.system
    for nth in range(0, 50, 10):
        firing = firing_of(baseline, nth)
        found = attribute_firing(baseline, firing)
        reference = np.array(found.reference)
        assert (baseline.traffic.values[:, : len(system.signals)] == reference[-1]).all(axis=1).any()
        decided = system.decide(reference[None], np.array([system.decisions.index(firing.event.previous)]))[0]
        assert system.decisions[decided] != firing.event.decision
        assert np.sum(found.values) > 0


def test_what_cannot_be_attributed_says_why(cars):
    firing = firing_of(cars)
    assert methods_for(cars.system) == ["shap", "lime"]
    with pytest.raises(InputError, match="no full window"):
        attribute_firing(cars, Firing(firing.event, firing.window * np.nan))
    with pytest.raises(InputError, match="no gradients; use shap or lime"):
        attribute_firing(cars, firing, "ig")
    with pytest.raises(InputError, match='no method "magic"'):
        attribute_firing(cars, firing, "magic")


def test_the_gradient_methods_explain_the_lead_that_the_advisorys_own_network_gives(drones):
    firing, names = firing_of(drones, 3), drones.system.decisions
    lifted, integrated = (attribute_firing(drones, firing, method) for method in ("deeplift", "ig"))
    previous, decision = names.index(firing.event.previous), names.index(firing.event.decision)
    costs = Networks().session(previous, 0)(np.array([firing.window[-1, :5], lifted.reference[-1][:5]]))
    lead = costs[:, previous] - costs[:, decision]
    assert "ig" in methods_for(drones.system)
    assert np.sum(lifted.values) == pytest.approx(lead[0] - lead[1], rel=1e-2)
    assert np.shape(integrated.values) == (4, 6) and np.any(integrated.values)
