import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.relu_networks import network_of, nnet_text
from helpers.support import holds
from stlwatch.explainer.anchors.population import Population
from stlwatch.explainer.formulas.formula import Formula, Lookback, Term
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.proofs import Prover
from stlwatch.signals import Windows
from stlwatch.simulators.catalog import load_system

# The second score is the higher where the first input exceeds the second, both clipped to 10 either side of 0.
GREATER = network_of([[[1, -1], [-1, 1]], [[0, 1], [1, 0]]], [[0, 0], [0, 0]], clamp=10.0)
SYSTEM = """
period = 1
window = 3
decisions = ["low", "high"]
signals = {x = "m", y = "m"}
derived = {gap = "x - y"}
[model]
nnet = "net.nnet"
"""


def system_of(folder, network=GREATER, keys=""):
    (folder / "net.nnet").write_text(nnet_text(network))
    (folder / "own.toml").write_text(SYSTEM + keys)
    return load_system(folder / "own.toml")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return system_of(tmp_path_factory.mktemp("own"))


def prove(system, rule, decision, **options):
    prover = Prover(system, system.branches(), system.window, **options)
    return prover.prove(parse_formula(rule), system.decisions.index(decision))


def assert_real(example, formula, decision, system):
    window = np.array([[[sample[signal.name] for signal in system.signals] for sample in example.window]])
    previous = np.array([system.decisions.index(example.previous) if example.previous else 0])
    assert holds(str(formula), system.all_signals, system.with_derived(window))[0]
    assert system.decisions[system.decide(window, previous)[0]] == example.decision != decision


@pytest.mark.parametrize(
    ("rule", "status", "ignored"),
    [
        ("x > 2 and y < 1.9", "proved", []),
        ("historically[0,2](x > 2) and y < 1 and once[0,2](y > 5)", "proved", ["once[0,2](y > 5)"]),
        ("x > 2 and y < 1 and gap < 4", "proved", ["once[0,0](gap < 4)"]),
        ("x > 2 and y < 2.001", "refuted", []),
        ("once[0,1](x > 2) and y < 1", "refuted", []),
        ("historically[1,2](x > 2) and y < 1", "refuted", []),
        ("once[1,2](x > 2) and once[1,2](x < -2) and gap < -3", "refuted", []),
        # Past the clamp, the two inputs tie.
        ("x > 20 and y < 15", "refuted", []),
        # True, but only by its derived term: no counter-example from the box may count.
        ("gap > 1 and x < 9 and y > -9", "unknown", []),
        ("x > 2 and x < 1", "not-applicable", []),
    ],
)
def test_a_rule_is_proved_only_by_what_bounds_the_samples_that_decide(own, rule, status, ignored):
    proof = prove(own, rule, "high")
    assert (proof.status, proof.ignored) == (status, ignored)
    if status == "refuted":
        assert_real(proof.counter_example, parse_formula(rule), "high", own)


lookbacks = st.sampled_from([Lookback(0, 0)] * 4 + [Lookback(0, 2), Lookback(1, 1), Lookback(1, 2)])
terms = st.builds(
    Term, st.sampled_from(["x", "x", "y", "y", "gap"]), st.booleans(), lookbacks, st.booleans(), st.integers(-4, 4)
)


@pytest.fixture(scope="module")
def tangled(tmp_path_factory):
    rng = np.random.default_rng(3)
    network = network_of([rng.normal(size=(8, 4)), rng.normal(size=(2, 8))], [rng.normal(size=8), [0, 0]], clamp=3.0)
    keys = 'input = "signal,time"\nsamples = 2\nsignals = ["y", "x"]\nmean = [1, -1]\nscale = [0.5, -2]\npick = "min"'
    system = system_of(tmp_path_factory.mktemp("tangled"), replace(network, input_mean=np.full(4, 0.3)), keys)
    windows = system.with_derived(rng.uniform(-8, 8, (20_000, 3, 2)))
    return system, Prover(system, system.branches(), 3), windows, system.decide(windows, np.zeros(20_000, int))


@given(st.lists(terms, min_size=1, max_size=6), st.integers(0, 1))
def test_no_sampled_window_contradicts_a_proof_and_every_counter_example_is_real(tangled, chosen, decision):
    (system, prover, windows, decisions), formula = tangled, Formula.of(chosen)
    proof, met = prover.prove(formula, decision), holds(str(formula), system.all_signals, windows)
    if proof.status == "refuted":
        assert_real(proof.counter_example, formula, system.decisions[decision], system)
    elif proof.status == "unknown":
        assert any(term.signal == "gap" or (term.once and term.lookback.oldest) for term in formula.terms)
    else:
        assert (decisions[met] == decision).all() and (proof.status == "proved" or not met.any())


def test_recorded_traffic_is_preferred_but_only_if_the_model_still_disagrees(own):
    windows = own.with_derived(np.array([[[3.0, 1]] * 3, [[3.0, 4]] * 3]))
    traffic = Population(Windows.of(windows), np.array([0, 0]), np.array([0, 0]), np.array([0, 1]))
    example = prove(own, "x > 2", "high", traffic=[traffic]).counter_example
    assert (example.source, example.window) == ("traffic", [{"x": 3, "y": 4, "gap": -1}])


def verified(cli, system, rule, decision, *options):
    return json.loads(cli("verify", system, "--rule", rule, "--decision", decision, *options, "--json"))[0]


def test_reluplexs_ninth_property_is_proved_of_its_own_network_alone(acas_xu, cli):
    """Katz et al. (2017) prove it of network 3,3: after WR, at a tau of 5 s."""
    box = {
        "rho": (2000, 7000),
        "theta": (-0.4, -0.14),
        "psi": (-3.141592, -3.131592),
        "v_own": (100, 150),
        "v_int": (0, 150),
    }
    rule = " and ".join(f"{name} > {low} and {name} < {high}" for name, (low, high) in box.items())
    ninth = ("--previous", "WR", "--within", "tau > 3 and tau < 7.5")
    assert verified(cli, "acas-xu", rule, "SL", *ninth)["status"] == "proved"
    assert verified(cli, "acas-xu", rule, "SL", *ninth, "--budget", 50)["status"] == "unknown"
    example = verified(cli, "acas-xu", rule, "SL", "--previous", "WR")["counter_example"]
    assert example["previous"] == "WR" and not 3 < example["window"][0]["tau"] < 7.5


def test_vertcas_is_proved_clear_of_a_distant_intruder_but_not_of_a_nearer_one(data, cli):
    data("vertcas/VertCAS_pra01_v4_45HU_200.nnet")
    level = ("--previous", "COC", "--within", "v_int > -1 and v_int < 1 and v_own > -30 and v_own < 10")
    assert verified(cli, "vertcas", "h > 1000", "coc", *level)["status"] == "proved"
    assert "the model gives" in cli("verify", "vertcas", "--rule", "h > 500", "--decision", "COC", *level)


def test_a_model_that_is_no_network_says_so(cli):
    proof = verified(cli, "transmission", "speed > 100", "4")
    assert proof["status"] == "not-applicable" and "no ReLU network" in proof["reason"]
