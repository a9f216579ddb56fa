import pytest

from helpers.toml_systems import loaded
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import learn_baseline, record_simulation
from stlwatch.monitor.storage.baseline_files import default_baseline_path, load_baseline, save_baseline
from stlwatch.simulators.fleet import FleetPlan

BODY = '[model]\npython = "model:f"\n[simulator]\npython = "model:step"\n'
CODE = """f = lambda x: x[:, 0] * x[:, 1] > 1
def step(state, decisions, rng):
    return {{"pressure": {}, "flow": rng.normal(size=len(decisions))}}"""
NORMAL = "rng.normal(size=len(decisions))"


def test_a_default_baseline_is_kept_only_while_the_simulator_gives_the_same_fleet(tmp_path):
    def path(folder, pressure):
        return default_baseline_path(loaded(tmp_path / folder, BODY, code=CODE.format(pressure)))

    # The last changes about one sample in 30,000.
    assert path("a", NORMAL) == path("b", NORMAL) != path("c", f"{NORMAL}.clip(max=4)")
    with pytest.raises(InputError, match="same seed"):
        path("d", "np.random.normal(size=len(decisions))")


def test_a_baseline_is_refused_once_a_derived_signal_has_another_meaning(tmp_path):
    def system(derived):
        return loaded(tmp_path, f"{BODY}[derived]\n{derived}", code=CODE.format(NORMAL))

    first = system('power = "1e-12 * pressure * flow"')
    recording = record_simulation(first, FleetPlan(streams=600, steps=12))
    save_baseline(learn_baseline(first, recording, SearchSettings(budget=1), library_size=2), tmp_path / "b")
    assert load_baseline(system('more = "flow + 1"\npower = "flow * pressure / 1e12"'), tmp_path / "b").anchors
    for changed in ('power = "2e-12 * pressure * flow"', 'power = "1e-12 * min(pressure * flow, 5)"', 'x = "flow"'):
        with pytest.raises(InputError, match='another derived signal "power"'):
            load_baseline(system(changed), tmp_path / "b")


@pytest.mark.parametrize("pressure", ["0", "3e38", f"1e-200 * {NORMAL}", f"2.9e38 * np.sign({NORMAL})"])
def test_a_baseline_of_extreme_values_is_not_taken_for_damaged(tmp_path, pressure):
    system = loaded(tmp_path, BODY, code=CODE.format(pressure))
    recording = record_simulation(system, FleetPlan(streams=60, steps=24))
    save_baseline(learn_baseline(system, recording, SearchSettings(budget=1), library_size=1), tmp_path / "b")
    assert len(load_baseline(system, tmp_path / "b").traffic) == 60 * 24
