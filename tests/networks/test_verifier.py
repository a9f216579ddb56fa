from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.relu_networks import network_of, scores_of
from stlwatch.errors import InputError, ModelError
from stlwatch.networks.verifier import Polytopes, Verdict, Verifier

# Output 1 is a spike at x = 0.3, which passes output 0 only within 5e-7 of it.
NEEDLE = network_of(
    [[[1.0], [1.0], [1.0]], [[0, 0, 0], [1e3, -2e3, 1e3]]], [[-0.299, -0.3, -0.301], [0.9995, 0.0]], clamp=1.0
)


def random_network(rng):
    sizes = [rng.integers(1, 5), *rng.integers(1, 13, rng.integers(0, 4)), rng.integers(2, 6)]
    network = network_of(
        [rng.normal(size=(after, before)) for before, after in pairwise(sizes)],
        [rng.normal(size=size) * 0.5 for size in sizes[1:]],
        clamp=2.0,
    )
    scaling = {"input_mean": rng.normal(size=sizes[0]), "input_range": rng.uniform(0.5, 2, sizes[0])}
    return replace(network, **scaling, output_mean=3.0, output_range=rng.choice([-2.0, 5.0]))


def leads(network, points, output, goal):
    scores = scores_of(network, points)
    lead = scores[:, output] - np.delete(scores, output, axis=1).max(axis=1)
    return lead if goal == "wins" else -lead


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.sampled_from(["wins", "loses"]), st.integers(0, 3))
def test_no_sampled_point_contradicts_a_proof_and_every_witness_is_real(seed, goal, faces):
    rng = np.random.default_rng(seed)
    network, count = random_network(rng), 12
    inputs, outputs = len(network.input_low), rng.integers(len(network.biases[-1]), size=count)
    # Some boxes are flat, and many reach past a clamp.
    low = rng.uniform(-3, 2, (count, inputs))
    high = low + rng.uniform(0, 3, low.shape) * (rng.random(low.shape) > 0.15)
    normals = rng.normal(size=(count, faces, inputs))
    limits = np.einsum("qfi,qi->qf", normals, rng.uniform(low, high)) + rng.normal(0.2, 0.3, (count, faces))
    answers = Verifier(network).search(Polytopes.of(low, high, normals, limits), outputs, goal)
    assert Verdict.UNKNOWN not in answers.verdicts
    for query, (verdict, witness) in enumerate(zip(answers.verdicts, answers.witnesses, strict=True)):
        if verdict == Verdict.PROVED:
            points = low[query] + rng.uniform(-0.1, 1.1, (1000, inputs)).clip(0, 1) * (high - low)[query]
            inside = points[(points @ normals[query].T <= limits[query]).all(axis=1)]
            assert (leads(network, inside, outputs[query], goal) < 0).all()
        else:
            assert (low[query] <= witness).all() and (witness <= high[query]).all()
            assert (normals[query] @ witness <= limits[query] + 1e-10).all()
            assert leads(network, witness[None], outputs[query], goal)[0] >= 0


def test_a_witness_that_sampling_would_miss_is_found_and_a_face_can_shut_it_out():
    verifier = Verifier(NEEDLE)
    assert verifier.search(Polytopes.of([-np.inf], [np.inf]), 0, "loses").witnesses[0] == pytest.approx(0.3, abs=5e-7)
    for scale in (1e-12, 1.0, 1e12):
        halves = Polytopes.of([[-1], [-1]], [1], [[scale]], [[0.299999 * scale], [0.300001 * scale]])
        assert verifier.search(halves, 1, "wins").verdicts.tolist() == [Verdict.PROVED, Verdict.WITNESS]


def test_a_search_that_runs_out_of_boxes_proves_nothing():
    rng, stopped = np.random.default_rng(0), 0
    for _ in range(40):
        network = random_network(rng)
        whole, verifier = Polytopes.of(network.input_low, network.input_high), Verifier(network)
        full = verifier.search(whole, 0, "wins")
        if full.verdicts[0] == Verdict.PROVED and full.boxes[0] > 1:
            assert verifier.search(whole, 0, "wins", budget=int(full.boxes[0]) - 1).verdicts[0] == Verdict.UNKNOWN
            stopped += 1
    assert stopped >= 3


def test_a_tie_meets_either_goal():
    twins = Verifier(network_of([[[1.0], [1.0]]], [[0.0, 0.0]], clamp=1.0))
    for goal in ("wins", "loses"):
        assert twins.search(Polytopes.of([0], [1]), 0, goal).verdicts[0] == Verdict.WITNESS


def test_a_witness_that_float32_loses_is_unknown():
    # Output 1 leads by 5e-10, but float32 rounds output 0 up and output 1 down.
    rounded_away = network_of([[[0.0]], [[0.0], [1e-9]]], [[1.0], [1 + 6.0e-8, 1 + 5.95e-8]], clamp=1.0)
    answers = Verifier(rounded_away).search(Polytopes.of([0], [1]), 1, "wins")
    assert answers.verdicts[0] == Verdict.UNKNOWN and np.isnan(answers.witnesses).all()


@pytest.mark.parametrize(
    ("polytope", "output", "message"),
    [
        (([0, 0], [1, 1]), 0, "has 1 inputs"),
        (([1], [0]), 0, "at most its high end"),
        (([np.nan], [0]), 0, "must be a number"),
        (([0], [np.inf], [[1]], [1]), 0, "finite"),
        (([0], [1], [[1]], [np.nan]), 0, "finite"),
        (([0], [1], [[1]]), 0, "do not describe"),
        (([0], [1]), 2, "from 0 to 1"),
        (([0], [1]), [0, 1], "one for each"),
    ],
)
def test_a_bad_query_is_refused(polytope, output, message):
    with pytest.raises(InputError, match=message):
        Verifier(NEEDLE).search(Polytopes.of(*polytope), output, "wins")


def test_a_network_with_a_weight_that_is_no_number_is_refused():
    with pytest.raises(ModelError, match="not finite"):
        Verifier(network_of([[[np.nan], [1.0]]], [[0.0, 0.0]], clamp=1.0))


@pytest.mark.parametrize("reach", [1e12, 1e20, 1e30])
def test_rounding_in_a_vast_box_does_not_hide_a_witness(reach):
    """Output 0 is x and output 1 a constant just over the box's low end, with clamps too wide to help."""
    rng = np.random.default_rng(0)
    for slope, edge in rng.uniform(0.1, 3, (20, 2)):
        network = network_of([[[slope], [0.0]]], [[0.0, slope * edge + 1e-4]], clamp=reach)
        assert Verifier(network).search(Polytopes.of([edge], [reach]), 0, "loses").verdicts[0] == Verdict.WITNESS
        by_face = Polytopes.of([0], [reach], [[-1]], [-edge])
        assert Verifier(network).search(by_face, 1, "wins").verdicts[0] == Verdict.WITNESS
