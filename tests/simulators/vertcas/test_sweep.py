import json

import numpy as np
import pytest

from helpers.relu_networks import scores_of
from helpers.support import golden
from stlwatch.networks.verifier import Polytopes, Verdict, Verifier
from stlwatch.simulators.vertcas.advisories import ADVISORIES, Timing
from stlwatch.simulators.vertcas.regions import checked_region
from stlwatch.simulators.vertcas.sweep import rate_cells, sweep

GOLDEN = golden("safeable_queries")
INPUTS = ("h", "v_own", "v_int", "tau")


@pytest.fixture(scope="module")
def whole(vertcas_files):
    return sweep()


@pytest.mark.parametrize("query", GOLDEN["queries"], ids=lambda query: query["id"])
def test_each_golden_query_gets_marabous_verdict(papers_networks, query):
    network = papers_networks[ADVISORIES.index(query["previous_advisory"])]
    normals = [[face["h"], 0, 0, face["tau"]] for face in query["constraints"]]
    low, high = np.array([query["box"][name] for name in INPUTS]).T
    polytope = Polytopes.of(low, high, normals, [face["le"] for face in query["constraints"]])
    answers = Verifier(network).search(polytope, query["advisory_index"], "wins")
    assert answers.verdicts[0] == {"SAT": Verdict.WITNESS, "UNSAT": Verdict.PROVED}[query["verdict"]]
    if query["witness"]:
        assert scores_of(network, answers.witnesses).argmax() == query["advisory_index"]


def test_the_sweep_matches_every_golden_cell_and_leaves_none_unknown(whole):
    for previous, row in GOLDEN["cells"].items():
        assert list(whole.cells[previous]) == list(row)
        for advisory, expected in row.items():
            found = whole.cells[previous][advisory]
            assert "".join("?" if want == "?" else got for want, got in zip(expected, found, strict=True)) == expected
    # Of all nine networks' cells, the reference's slices decide all but 23.
    assert whole.count("S") >= 1125 and whole.count("U") >= 5352 and whole.count("S") + whole.count("U") == 6500


def assert_sound(result, networks, rng, cells_sampled):
    for each in result.witnesses:
        (low, high), network = result.rates[each.cell], networks[ADVISORIES.index(each.previous)]
        scores = scores_of(network, [each.h, each.v_own, 0, each.tau])
        assert scores[ADVISORIES.index(each.advisory)] > scores.max() - 1e-6 and low <= each.v_own <= high
        assert checked_region(each.previous, each.advisory, (low, high), result.timing).contains(each.tau, each.h)
        if each.violation_at_own_rate:
            exact = checked_region(each.previous, each.advisory, (each.v_own, each.v_own), result.timing)
            assert exact.contains(each.tau, each.h)
    assert len(result.witnesses) == result.count("S") > 0
    # Proved cells beside unsafe ones come closest to being wrong.
    proved = [
        (previous, advisory, cell)
        for previous, row in result.cells.items()
        for advisory, letters in row.items()
        for cell, letter in enumerate(letters)
        if letter == "U" and "S" in letters[max(0, cell - 1) : cell + 2]
    ]
    assert proved
    for previous, advisory, cell in proved[:cells_sampled]:
        region = checked_region(previous, advisory, result.rates[cell], result.timing)
        tau = rng.uniform(0, region.own.end, 500)
        bands = region.bands(tau)
        h = bands[..., 0] + rng.uniform(-0.2, 1.2, (500, 2)).clip(0, 1) * (bands[..., 1] - bands[..., 0])
        states = np.column_stack([h.ravel(), rng.choice(result.rates[cell], 1000), np.zeros(1000), tau.repeat(2)])
        issued = scores_of(networks[ADVISORIES.index(previous)], states[~np.isnan(h.ravel())]).argmax(axis=1)
        assert ADVISORIES.index(advisory) not in issued


def test_no_sampled_point_contradicts_a_proved_cell_and_every_witness_is_real(whole, papers_networks):
    rng = np.random.default_rng(0)
    assert_sound(whole, papers_networks, rng, 200)
    delayed = sweep(["DND"], rates=(-60, 60), cell_width=5, timing=Timing(pilot_delay=3, interval=2))
    assert_sound(delayed, papers_networks, rng, 20)


def test_too_small_a_budget_gives_unknown_and_never_a_wrong_letter(whole):
    starved = sweep(["COC"], ["DES1500"], rates=(-32, -22), budget=1).cells["COC"]["DES1500"]
    assert "?" in starved
    assert all(got in ("?", want) for got, want in zip(starved, whole.cells["COC"]["DES1500"][34:39], strict=True))


def test_cells_cover_the_rates_exactly():
    assert rate_cells((0, 5)) == [(0, 2), (2, 4), (4, 5)]
    assert rate_cells((3, 3)) == [(3, 3)]
    assert rate_cells((0, 0.9), 0.3) == [(0, 0.3), (0.3, 0.6), (0.6, 0.9)]


def test_the_command_gives_the_published_answers_and_draws_them(vertcas_files, cli, tmp_path):
    chosen = (
        "verify",
        "vertcas",
        "--previous",
        "coc",
        "--advisory",
        "DES1500",
        "--advisory",
        "CL1500",
        "--rates",
        0,
        2,
    )
    result = json.loads(cli(*chosen, "--json", "--map", tmp_path / "map.svg", "--plot", tmp_path / "plot.svg"))
    assert result["cells"] == {"COC": {"DES1500": "S", "CL1500": "U"}} and result["rates"] == [[0, 2]]
    assert "counter-example: 1" in (tmp_path / "map.svg").read_text()
    assert "DES1500 after COC" in (tmp_path / "plot.svg").read_text()
    assert "DES1500  counter-examples at v_own 0 to 2 ft/s" in cli(*chosen)
    assert "pilot delay 3 s, interval 2 s" in cli("verify", "vertcas:pilot-delay=3", *chosen[2:], "--interval", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("transmission", "only vertcas has safeable regions"),
        ("vertcas --previous UP", 'no advisory is named "UP"'),
        ("vertcas --previous COC --advisory SCL2500", "not allowed after COC"),
        ("vertcas --rates 5 1", "lower rate first"),
        ("vertcas --rates nan 1", "lower rate first"),
        ("vertcas --cell-width 0.001", "at most 2,000 cells"),
        ("vertcas --pilot-delay -1", "--pilot-delay"),
        ("vertcas --map map.txt", "must end in"),
        ("vertcas:moving-intruder=yes", "level intruder"),
        ("vertcas --decision COC", "needs --anchors or --rule"),
        ("vertcas --anchors --interval 2", "cannot go with"),
        ("vertcas --rule h>1", "with its --decision"),
    ],
)
def test_bad_options_get_one_line(vertcas_files, cli, arguments, message):
    printed = cli("verify", *arguments.split(), fails=True)
    assert message in printed and printed.count("\n") == 1
