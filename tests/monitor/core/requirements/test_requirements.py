"""The meaning of requirements, and their events in the engine."""

import json
import random
from dataclasses import asdict, replace

import numpy as np
import pytest
import rtamt

from helpers.support import batch_of, fleet_batch, of_type, stored_snapshot
from stlwatch.api.check import check
from stlwatch.errors import InputError
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.core.requirements.compiler import Requirement
from stlwatch.monitor.core.settings import EngineSettings

_ = None
ENGINES = ["batched", "rtamt"]


def random_formula(rng, depth, names=("x", "y", "z"), unbounded=True):
    """Text that rtamt reads too, with how many samples it looks back and ahead."""
    if depth == 0:
        return f"({rng.choice(names)} {rng.choice(['<', '<=', '>', '>='])} {rng.choice([-1, 0, 0.5, 1, 2])})", 0, 0
    operator = rng.choice(
        [
            "not",
            "and",
            "or",
            "implies",
            "once",
            "historically",
            "since",
            "prev",
            "eventually",
            "always",
            "until",
            "next",
        ]
    )
    parts = [random_formula(rng, below, names, unbounded) for below in (depth - 1, rng.randrange(depth))]
    rng.shuffle(parts)
    binary = operator in ("and", "or", "implies", "since", "until")
    texts, backs, aheads = zip(*parts[: 1 + binary], strict=True)
    first, last, bounds = *sorted(rng.choices(range(5), k=2)), ""
    past, future = operator in ("once", "historically", "since"), operator in ("eventually", "always", "until")
    # rtamt lets an operand's warm-up into an unbounded operator, which is one of its faults.
    if past and unbounded and not max(backs) and rng.random() < 0.4:
        last = 0
    elif past or future:
        bounds = f"[{first},{last}]"
    text = f"({texts[0]} {operator}{bounds} {texts[1]})" if binary else f"({operator}{bounds} {texts[0]})"
    return text, max(backs) + last * past + (operator == "prev"), max(aheads) + last * future + (operator == "next")


def random_trace(seed, size=50):
    """Halves, so that many comparisons are ties."""
    return dict(zip("xyz", np.random.default_rng(seed).integers(-6, 7, (3, size)) / 2, strict=True))


def offline(formula, trace):
    specification = rtamt.StlDiscreteTimeOfflineSpecification()
    for name in trace:
        specification.declare_var(name, "float")
    specification.spec = formula
    specification.parse()
    columns = {name: values.tolist() for name, values in trace.items()}
    return [value for _, value in specification.evaluate({"time": list(range(len(trace["x"]))), **columns})]


@pytest.mark.parametrize("engine", ENGINES)
def test_random_requirements_agree_with_offline_rtamt(engine):
    for seed in range(200):
        (formula, back, ahead), trace = random_formula(random.Random(seed), 1 + seed % 4), random_trace(seed)
        expected = [_] * back + offline(formula, trace)[back : 50 - ahead] + [_] * ahead
        assert check(formula, trace, engine=engine)["robustness"].to_list() == expected, formula


def test_no_verdict_on_a_trace_with_holes_differs_from_the_whole_traces():
    known = 0
    for seed in range(200):
        rng = random.Random(seed)
        formula, trace = random_formula(rng, 1 + seed % 3)[0], random_trace(seed)
        formula = rng.choice(["once {}", "historically {}", "(x > -2) since {}", "{}"]).format(formula)
        whole = check(formula, trace)["holds"]
        for values in trace.values():
            values[np.random.default_rng(seed).integers(1, 50, 3)] = np.inf
        holed = check(formula, trace)["holds"]
        assert (holed == whole).all(), formula
        known += holed.count()
    assert known > 3300


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        # What rtamt gets wrong or refuses.
        ("(once[1,2](x > 1) and x < 9) or (once[1,2](x > 1) and x < 8)", [3, 0, 0, 0], [_, _, 2, -1]),
        ("once[0,2](x > 1) and once[0,2](x > 1.0)", [0, 0, 2, 0, 0, 0], [_, _, 1, 1, 1, -1]),
        ("historically[2,3](x > 3000)", [10] * 4, [_, _, _, -2990]),
        ("historically[0,1](x > 0)", [1, 2, np.inf, 3, 4, np.inf], [_, 1, _, _, 3, _]),
        # A missing value is held. It fills windows, has no verdict of its own, and is no step.
        ("historically[0,1](x > 0)", [1, 2, np.nan, 3, 4], [_, 1, _, 2, 3]),
        ("eventually[0,1](x > 0)", [1, 2, np.nan, 3, 4], [2, 2, _, 4, _]),
        ("abs(x - prev(x)) < 1.5", [0, 1, np.nan, 3, 4], [_, 0.5, _, _, 0.5]),
        ("next(x) > x", [0, 1, np.nan, 3, 4], [1, _, _, 1, _]),
        ("prev(x > 2) or x > 3", [1, np.nan, 2, np.nan, 5], [_, _, _, _, 2]),
        ("eventually[0,1](x > 3) and always[0,2](x > 0)", [1, 5, 2, 4, 9], [1, 2, 1, _, _]),
        ("x / 2 * 2 - 1 > -x", [4], [7]),
        ("x > \u22121 && x != 5 AND true", [0], [1]),
        ("x > 0.1", np.float32([0.1]), [float(np.float32(0.1)) - 0.1]),
        # The rest of the language.
        ("abs(x - prev(x)) < 2", [0, 1, 5], [_, 1, -2]),
        ("prev(x) < x", [0, 1, 5], [_, 1, 4]),
        ("next x >= x + 1", [0, 1, 5], [0, 3, _]),
        ("1 < x <= 4", [0, 2, 6], [-1, 1, -2]),
        ("max(x, 2, -x) * min(x, 1) == sqrt(16)", [4, -3], [0, -13]),
        ("not x > 1 or x > 2 and x > 9 -> x > 7 -> false", [0, 8], [7, 1]),
        ("x", [0, 2], [0, 2]),
        ("Time >= 1 -> x > time", [0, 0, 9], [1, 0, 7]),
        ("1 / x > 0", [2, 0], [0.5, _]),
        ("x > 0 implies 1 / x < 1", [2, 0], [0.5, 0]),
        ("historically(x > prev x)", [0, 2, 3, 1, 9], [_, 2, 1, -2, -2]),
        ("once(x > 1)", [0, np.inf, 0, 3, np.inf, 0], [-1, _, _, 2, _, 2]),
        ("historically(x > 0)", [1, np.inf, 2, -3, 4], [1, _, _, -3, -3]),
        ("(x > 0) since (x > 5)", [7, 1, np.inf, 1, -1, 7], [2, 1, _, _, -1, 2]),
    ],
)
def test_a_formula_gives_the_robustness_worked_out_by_hand(formula, x, expected, engine):
    assert check(formula, {"x": x}, engine=engine)["robustness"].to_list() == expected


@pytest.mark.parametrize(
    ("formula", "holds"),
    [("x > 1", False), ("x >= 1", True), ("not x < 1", True), ("x == 1", True), ("x <= 1 and x != 1", False)],
)
def test_a_tie_has_no_robustness_but_a_verdict(formula, holds):
    assert check(formula, {"x": [1]}).select("robustness", "holds").row(0) == (0, holds)


def test_bounds_in_time_take_the_samples_within_them():
    trace = random_trace(0)
    for bounds, samples in {"[0,300ms]": "[0,3]", "[0.15s:0.75 s]": "[2,7]", "[0.7s,0.02min]": "[7,12]"}.items():
        assert check(f"always{bounds} x > -2", trace, 0.1).equals(check(f"always{samples} x > -2", trace, 0.1))


@pytest.mark.parametrize("name", ["s", "G", "import", "always", "nextval", "a.b [m/s]", "3rd", 'a "b"', "Größe", "v0"])
def test_any_signal_name_works(name):
    quoted = '"' + name.replace('"', '\\"') + '"'
    for text in {quoted, json.dumps(name), name if name.isidentifier() and name != "always" else quoted}:
        assert check(f"once[0,1] {text} > 1", {name: [3, 0]}, engine="rtamt")["robustness"].to_list() == [_, 2]


def test_a_requirement_can_read_the_decision():
    trace = {"x": [1, 9, 2, 2], "decision": ["run", "trip", "trip", "2"]}
    assert check('decision == "trip" -> x > 5', trace)["robustness"].to_list() == [np.inf, 4, -3, np.inf]
    assert check("decision != prev decision and not 2 == decision", trace)["holds"].to_list() == [_, True, False, False]


@pytest.mark.parametrize(
    ("formula", "mark", "advice"),
    [
        ("rpm > 1 speed < 2", ">>> speed < 2", 'such as "and"'),
        ("(rpm > 1", "1 >>> `", "closing bracket"),
        ("rpm > ", "> >>> `", "the formula ends"),
        ("", ">>> `", "a condition must come"),
        ("rpm > 1;", ">>> ;", "no meaning"),
        ('"rpm > 1', '>>> "rpm', "close the quote"),
        ("from os import x", ">>> os", "operator"),
        ("rmp > 1", ">>> rmp", "the signals are rpm, speed"),
        ("decision == 7", ">>> 7", "the decisions are 1, 2"),
        ("decision > 1", ">>> > 1", "no order"),
        ("once[3,1] rpm > 1", ">>> [3,1]", "smaller bound first"),
        ("once[-1,1] rpm > 1", ">>> -1", "never negative"),
        ("once[0,1.5] rpm > 1", ">>> 1.5", "write 1.5s"),
        ("once[1,2s] rpm > 1", ">>> [1,2s]", "both bounds"),
        ("once[0,2m] rpm > 1", ">>> m]", "units of time"),
        ("once[1.2s,1.4s] rpm > 1", ">>> [1.2s", "no sample"),
        ("always(rpm > 1)", ">>> always", "needs no always"),
        ("rpm > 1 until speed > 2", ">>> until", "give it bounds"),
        ("rpm + 1", ">>> rpm + 1", "compare it"),
        ("(rpm > 1) + 1 > 0", ">>> rpm > 1", "a number must"),
        ("rpm > 1e999", ">>> 1e999", "too large"),
        ("exp(rpm) > 1", ">>> exp", "the functions are"),
        pytest.param("rpm > 1 and " * 10**6, "", "limit is 10,000", id="long"),
        pytest.param("not " * 2000 + "rpm > 1", ">>> not", "more than 64 deep", id="deep"),
        pytest.param("-" * 9000 + "rpm > 1", ">>> -", "more than 64 deep", id="signs"),
        ("once[0,1e300h] rpm > 1", ">>> 1e300", "limit is 100,000"),
        ("once[0,60000] always[0,60000] rpm > 1", ">>> once", "add up to 120,000"),
    ],
)
def test_a_bad_formula_is_refused_at_its_place(transmission, formula, mark, advice):
    with pytest.raises(InputError) as refusal:
        Requirement.of(formula, transmission)
    assert mark in str(refusal.value) and advice in str(refusal.value) and len(str(refusal.value)) < 300


def test_garbled_formulas_give_a_verdict_or_one_clear_error():
    pieces = [*"()[],:<>=!-+*/\"'\\ 0.9e\0", "decision", "prev ", " since ", "1e999", "min(", "s", "true", "\u0663"]
    trace, read = random_trace(0, 12) | {"decision": ["a", "b"] * 6}, 0
    for seed in range(1500):
        rng = random.Random(seed)
        text = list(random_formula(rng, seed % 3)[0])
        for _ in range(rng.randint(1, 2)):
            text[rng.randrange(len(text))] = rng.choice(pieces)
        try:
            read += len(check("".join(text), trace)) == 12
        except InputError as error:
            assert "\n" not in str(error)
    assert 30 < read < 1000


def test_formulas_at_the_limits_work():
    x = np.arange(100_003.0)
    assert check("x > 0 and " * 999 + "x > 1", {"x": [3]}, engine="rtamt")["robustness"].to_list() == [2]
    assert check("(" * 4000 + "not " * 62 + "x > 1" + ")" * 4000, {"x": [3]})["robustness"].to_list() == [2]
    assert check("(x >= 0) until[0,100000] (x > 100001)", {"x": x})["holds"][:4].to_list() == [False, False, True, _]


def requiring(cars, engine="batched", **requirements):
    baseline = replace(cars, system=replace(cars.system, requirements=requirements))
    return Engine(baseline, EngineSettings(engine=engine))


def revs(*rpms, start=0):
    return batch_of(*(("a", time, rpm, 1, 0.5) for time, rpm in enumerate(rpms, start)))


def violations(engine, *batches):
    return [event for batch in batches for event in of_type(engine.feed(batch).events, "violation")]


def test_a_violation_comes_once_an_episode_as_soon_as_it_is_certain(cars):
    engine = requiring(cars, calms="rpm > 4000 and decision == 1 -> eventually[0,2s] rpm < 3000")
    found = violations(engine, revs(900, 4500, 4600, 4700, 4800, 900, 4100, 3500, 3200))
    assert [(e.requirement, e.time, e.failed_at, e.robustness) for e in found] == [
        ("calms", 3, 1, -500),
        ("calms", 8, 6, -100),
    ]
    assert engine.status().requirements == {"calms": {"holds": 4, "fails": 3, "unknown": 2}}


def test_a_violation_is_raised_at_a_real_sample_and_says_what_is_held(cars):
    engine = requiring(cars, slow="once[0,2] rpm < 3000")
    batch = batch_of(*(("a", time, 4000 if time else 900, 1, 0.5) for time in (0, 1, 4, 5, 6, 7)))
    (event,) = violations(engine, batch)
    assert (event.time, event.held) == (4, 2)
    assert "resting on 2 held samples" in event.summary


@pytest.mark.parametrize("evaluator", ENGINES)
def test_a_spike_between_ticks_fails_a_requirement_with_no_temporal_operator(cars, evaluator):
    engine = requiring(cars, evaluator, limit="rpm < 6000", lasting="once[0,1] rpm < 6000")
    batch = batch_of(*(("a", at / 10, 7000 if at in (13, 14, 27) else 900, 1, 0.5) for at in range(50)))
    found = [(event.requirement, event.time, event.robustness) for event in violations(engine, *batch.parts(7))]
    assert found == [("limit", 1.3, -1000), ("limit", 2.7, -1000)]


def test_a_violation_by_decisions_alone_has_no_robustness(cars):
    (event,) = violations(requiring(cars, moving="decision != 1"), revs(900, 900))
    assert (event.robustness, event.summary) == (None, '"moving" fails at 0 s: decision != 1')
    with pytest.raises(InputError, match="has no explanation"):
        Firing.of(asdict(event), np.zeros((4, 3)))


def test_any_batching_any_restart_and_either_engine_give_the_same_violations(drones):
    rng, names = random.Random(0), ["theta", "psi", "(miss / 2000 - 1)"]
    requirements = {f"r{at}": random_formula(rng, 1 + at % 3, names)[0] for at in range(16)}
    requirements |= {
        "wide": "once[3,70] psi > 0 -> (theta > -3) since[2,20] (theta > 1)",
        "nested": "(once(psi > 1) -> next theta > -2) since (prev decision != COC)",
    }
    whole = fleet_batch(drones.system, streams=4, steps=200, lockstep=True)
    whole.values[np.random.default_rng(0).integers(0, 800, 8), 0] = np.nan
    reference = requiring(drones, **requirements)
    expected = violations(reference, whole)
    assert {"wide", "nested"} < {event.requirement for event in expected} and len(expected) > 100
    assert len({event.id for event in expected}) == len(expected) and all((e.robustness or 0) <= 0 for e in expected)
    online = requiring(drones, "rtamt", **requirements)
    assert violations(online, *whole.parts(300)) == expected

    engine, found, start = requiring(drones, **requirements), [], 0
    while start < len(whole):
        found += violations(engine, whole.part(start, start := start + rng.choice([0, 1, 2, 3, 17, 60])))
        if rng.random() < 0.1:
            snapshot, engine = (
                stored_snapshot(engine),
                requiring(drones, **requirements),
            )
            engine.restore(snapshot)
    assert found == expected
    assert engine.status().requirements == reference.status().requirements == online.status().requirements


def test_after_an_edit_only_the_edited_requirement_warms_up_again(cars):
    before = requiring(cars, kept="once[0,2] rpm > 1000", edited="once[0,5] rpm > 1000", dropped="once rpm > 0")
    before.feed(revs(2000, 900))
    after = requiring(cars, kept="once[0,2] rpm > 1000", edited="once[0,3] rpm > 1000", added="once rpm > 1000")
    after.restore(before.snapshot())
    found = violations(after, revs(*[900] * 6, start=2))
    assert [(event.requirement, event.time) for event in found] == [("kept", 3), ("edited", 5)]


def test_a_stream_that_starts_afresh_forgets_its_past(cars):
    engine = requiring(cars, low="historically rpm < 1000")
    assert len(violations(engine, revs(2000, 900))) == 1
    for rpm, expected in ((3000, [-2000]), (900, [])):
        engine.streams.forget({"a"})
        assert [event.robustness for event in violations(engine, revs(rpm))] == expected


def test_a_bad_or_greedy_requirement_is_named_before_memory_runs_out(cars):
    with pytest.raises(InputError, match='requirement "typo": at character 1 '):
        requiring(cars, typo="rmp > 1")
    with pytest.raises(InputError, match="3,000 streams pass the limit of 2 GB"):
        requiring(cars, long="once[0,100000] rpm > 1").feed(fleet_batch(cars.system, streams=3000, steps=1))
