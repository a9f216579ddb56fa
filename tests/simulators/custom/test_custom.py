"""A system's TOML file, with Python functions as its model and simulator."""

import contextlib
import random
import sys

import numpy as np
import pytest

from helpers.toml_systems import PUMP, decided, described, loaded, scored
from stlwatch.errors import InputError, ModelError, StlwatchError
from stlwatch.simulators.catalog import load_system
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

MODEL = '[model]\npython = "model:f"\n'
WINDOWS = [[[9, 0], [0, 0], [1, 2]], [[0, 0], [0, 0], [5, 1]]]
RUN_TRIP, TRIP_RUN = ["run", "trip"], ["trip", "run"]


@pytest.mark.parametrize(
    ("keys", "function", "expected"),
    [
        ("", "x: x", TRIP_RUN),
        ('pick = "min"', "x: x", RUN_TRIP),
        ("labels = [1, 0]", "x: x", RUN_TRIP),
        ("", "x: x[:, 0] > 3", RUN_TRIP),
        ('pick = "label"', "x: (x[:, 0] > 3) * 1.0", RUN_TRIP),
        ('pick = "label"\nlabels = [5, 1]', "x: x[:, 0]", TRIP_RUN),
        ('input = "time,signal"', "x: np.where(x[:, 0, 0] > 3, 'TRIP', 'run')", TRIP_RUN),
        ('pick = "label"\ninput = "signal,time"', "x: (x[:, 0].max(axis=1) > 6).astype(int)", TRIP_RUN),
        ('input = "signal,time"\nsamples = 2', "x: x[:, 0].max(axis=1) > 3", RUN_TRIP),
        ("threshold = 1", "x: x[:, 0]", RUN_TRIP),
        ("threshold = 2\nlabels = [1, 0]", "x: x[:, 0]", TRIP_RUN),
        ('signals = ["flow", "pressure"]', "x: x", RUN_TRIP),
        ("mean = [0, -10]\nscale = [1, 20]", "x: x", ["run", "run"]),
        ('inputs = { b = "flow", a = "pressure" }', "a, b: a > b", RUN_TRIP),
        ('output = "y"', "x: {'x': x, 'y': -x}", RUN_TRIP),
        ("output = [1, 0]", "x: (x[:, 0], x[:, 1])", RUN_TRIP),
        ("batched = false", "x: 'trip' if x[0] > 3 else 'run'", RUN_TRIP),
        ('signals = "gap"\nthreshold = 0\n[derived]\ngap = "pressure - flow"', "x: x", RUN_TRIP),
    ],
)
def test_a_function_gets_its_inputs_and_its_output_is_picked_from(tmp_path, keys, function, expected):
    system = loaded(tmp_path, MODEL + keys, code=f"f = lambda {function}")
    assert decided(system, WINDOWS) == expected
    assert decided(system, np.empty((0, 3, 2))) == []
    if system.model.scores:
        assert [system.decisions[at] for at in scored(system, WINDOWS).argmax(axis=1)] == expected


def test_only_a_function_with_scores_offers_them(tmp_path):
    assert loaded(tmp_path / "a", MODEL, code="f = lambda x: x[:, 0] > 3").model.scores is None
    system = loaded(tmp_path / "b", MODEL + 'pick = "min"', code="f = lambda x: x")
    assert scored(system, WINDOWS).tolist() == [[-1, -2], [-5, -1]]


def test_a_function_may_change_its_argument(tmp_path):
    windows = np.array(WINDOWS, float)
    decided(loaded(tmp_path, MODEL, code="f = lambda x: np.negative(x, out=x)"), windows)
    assert windows.tolist() == WINDOWS


def test_defaults_ranges_and_requirements_reach_the_system(tmp_path):
    signals = '[signals]\npressure = { unit = "bar", range = [0, 1.5] }\nflow = { default = 2 }\n'
    body = MODEL + 'clip = true\n[requirements]\n"No Surge" = "always[0,2](pressure < 9)"'
    system = loaded(tmp_path, body, signals=signals, code="f = lambda x: x")
    assert [(signal.unit, signal.default) for signal in system.signals] == [("bar", None), ("", 2)]
    assert system.model_ranges == {"pressure": (0, 1.5)}
    assert system.requirements == {"No Surge": "always[0,2](pressure < 9)"}
    assert scored(system, WINDOWS).tolist() == [[1, 2], [1.5, 1]]


def test_a_file_with_no_model_table_has_no_model(tmp_path):
    assert loaded(tmp_path, "").model is None


@pytest.mark.parametrize(
    ("keys", "code", "message"),
    [
        ("", "f = lambda x: x[:, 0]", "not a score per decision"),
        ("", "f = lambda x: x * np.nan", "at pressure = 1, flow = 2: it gave a score that is not a number"),
        ('pick = "label"', "f = lambda x: x[:, 0]", "the label 5"),
        ("", "def f(x):\n    return {}['k']", r"shape \(2, 2\): model:f raised KeyError at model.py:3: 'k'$"),
        ("", "f = lambda x: 1 if x[0] > 3 else 0", "truth value.*needs batched = false"),
        ("", "f = lambda x: x.sum() > 3", r"shape \(\), not a result for each row"),
        ("", "f = lambda x: None", "returned nothing"),
        ("", "g = 1", 'model has no function "f"'),
        ("", "import absent_library", "ModuleNotFoundError at model.py:2.*absent_library"),
        ("", "def f(:", "SyntaxError.*line 2"),
        ("", "raise SystemExit(2)", "SystemExit"),
        ("mean = [1, 2, 3]", "f = abs", 'mean has 3 numbers; give one for each of "pressure", "flow"'),
        ('signals = ["presure"]', "f = abs", 'no signal is named "presure"'),
        ("[[examples]]\ndecision = 'run'\nsignals = { flow = 1 }", "f = abs", 'no value for "pressure"'),
    ],
)
def test_a_bad_model_is_named(tmp_path, keys, code, message):
    with pytest.raises(ModelError, match=message):
        decided(loaded(tmp_path, MODEL + keys, code=code), WINDOWS)


def test_a_known_example_may_be_a_whole_window(tmp_path):
    body = MODEL + 'input = "time,signal"\n[[examples]]\nsignals = { pressure = [9, 0, 0], flow = 0 }\ndecision = '
    code = "f = lambda x: x[:, 0, 0] > 3"
    assert loaded(tmp_path, body + '"trip"', code=code).depth == 3
    with pytest.raises(ModelError, match='known example 1 fails: the model decides "trip", not "run"'):
        loaded(tmp_path, body + '"run"', code=code)


def test_two_folders_with_equal_module_names_keep_their_own_code(tmp_path):
    code = "from limits import LOW\ndef f(x):\n    import late.limits\n    return x[:, 0] > LOW + late.limits.MORE"
    systems = []
    for limit in (0, 1.5, 4):
        path = described(tmp_path / str(limit), MODEL, code=code)
        (path.parent / "limits.py").write_text(f"LOW = {limit}")
        (path.parent / "late").mkdir()
        (path.parent / "late" / "limits.py").write_text(f"MORE = {limit}")
        systems.append(load_system(path))
    for _ in range(2):
        assert [decided(system, WINDOWS) for system in systems] == [["trip", "trip"], RUN_TRIP, ["run", "run"]]


def test_a_module_named_like_a_library_is_the_users_and_shadows_nothing(tmp_path):
    (tmp_path / "random.py").write_text("f = abs")
    assert decided(loaded(tmp_path, '[model]\npython = "random:f"'), WINDOWS) == TRIP_RUN
    assert sys.modules["random"] is random
    assert decided(loaded(tmp_path, '[model]\npython = "numpy:negative"'), WINDOWS) == RUN_TRIP


CLEAN = (
    f'period = 0.1\nwindow = 3\ndecisions = ["run", "trip"]\n{PUMP}[model]\npython = "code/net.py:f"\npick = "min"\n'
)


@pytest.fixture
def written(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "net.py").write_text("f = abs")

    def load(text):
        (tmp_path / "pump.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_system(tmp_path / "pump.toml")

    return load


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("period", "\ufeffperiod"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("[model]\npython", "[Model]\nPYTHON"),
        ('"min"', '" Min"'),
        ("0.1", '"0.1"'),
        ("= 3", "= 3.0"),
        ('"code/net.py:f"', r"'.\Code\NET.py:f'"),
        ("code/", r"code\\"),
        ("code/net.py", "code.net"),
    ],
)
def test_a_file_as_people_type_it_gives_the_same_system(written, old, new):
    system = written(CLEAN.replace(old, new))
    assert (system.period, system.window, decided(system, WINDOWS)) == (0.1, 3, RUN_TRIP)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("code/net", r"code\net", "backslash.*forward slashes"),
        ("code/net", r"C:\Users\net", "line 8.*forward slashes"),
        ("code/net", "net", "there is no file"),
        ("0.1", "0,1", "decimal point"),
        ("0.1", '"100 ms"', "period: .*number"),
        ("0.1", "true", "not true or false"),
        ('"min"', "min", "put text in quotes"),
        ('"min"', "\u201cmin\u201d", "straight quotes"),
        ("flow", "oil flow", "put a name with spaces, signs or accents in quotes"),
        ("flow", "oil.flow", "a name with a dot goes in quotes"),
        ("flow", "Pressure", "too alike"),
        ("flow", "Time", "field of every sample"),
        ("window", "windw", 'is "window" meant'),
        ("window = 3", "window = 3\nWindow = 4", "given twice"),
        ("window = 3", "window = 100000000000", "window: .*less than or equal to 256"),
        ('"min"', '"min"\nsamples = 4', "raise the window"),
        ('"min"', '"threshold"', "0.5 suits a probability"),
        ('python = "code/net.py:f"', "", "exactly one"),
        ('"min"', "[" * 5000, "nest too deeply"),
        ("\n", "\n" * 200_000, "at most 1 MB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_the_file_is_named(written, old, new, message):
    with pytest.raises(StlwatchError, match=message):
        written(CLEAN.replace(old, new))


def test_another_encoding_is_refused_with_its_line(written):
    with pytest.raises(InputError, match=r"toml:5: .*save the file as UTF-8"):
        written(CLEAN.replace("bar", "°C").encode("cp1252"))


def test_any_value_under_any_key_gives_a_system_or_a_message(written):
    values = [
        "0",
        "-1",
        "nan",
        "1e999",
        "true",
        '""',
        '"flow"',
        '"\\u0000"',
        "[]",
        "[1, 0]",
        "[[]]",
        "{}",
        "1979-05-27",
    ]
    values += [
        "{ flow = 1 }",
        '{ x = "flow" }',
        '"~nobody/a.py:f"',
        '".:f"',
        '{ python = "os:sep" }',
        '["flow", "flow"]',
    ]
    keys = ["period", "window", "decisions", "signals.flow", "signals.flow.range", "derived", "derived.x", "examples"]
    keys += ["simulator", "requirements", "model.onnx", "model.python", "model.inputs", "model.signals", "model.mean"]
    keys += ["model.scale", "model.output", "model.threshold", "model.labels", "model.samples", "model.clip"]
    clean = {"period": 1, "window": 3, "decisions": "[0, 1]", "signals.p": '""', "signals.flow": '""'}
    clean["model.python"] = '"code.net:f"'
    rng, taken = random.Random(0), 0
    for _ in range(300):
        lines = clean | {rng.choice(keys): rng.choice(values) for _ in range(rng.randint(1, 2))}
        with contextlib.suppress(StlwatchError):
            taken += len(decided(written("\n".join(f"{k} = {v}" for k, v in lines.items())), WINDOWS)) == 2
    assert 5 < taken < 150


TANK = """f = lambda x: x[:, 0] > 2.5
def step(state, decisions, rng, inflow):
    level = np.zeros(len(decisions)) if state is None else np.where(decisions == "trip", 0, state["hidden"] + inflow)
    return {"pressure": level, "flow": 7, "hidden": level}
"""
SIMULATOR = MODEL + '[simulator]\npython = "model:step"\nworld = { inflow = 1 }\n'


def test_a_simulator_runs_in_closed_loop_and_its_faults_begin_at_their_onset(tmp_path):
    fault = "faults.flood = { world = { inflow = 3 }, scale = { flow = 2 }, offset = { flow = 1 } }"
    system = loaded(tmp_path, SIMULATOR + fault, code=TANK)
    fleet = simulate_fleet(system, FleetPlan(streams=1, steps=8, fault="flood", fault_from_step=5))
    assert fleet.values.T.tolist() == [[0, 1, 2, 3, 0, 3, 0, 3], [7] * 5 + [15] * 3]
    assert fleet.decisions.tolist() == [0, 0, 0, 1, 0, 1, 0, 1]
    assert "flow-frozen" in loaded(tmp_path, SIMULATOR, code=TANK).faults


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"flow": 7, ', "", 'no "flow"'),
        ("7", "[1, 2, 3]", r'"flow" has shape \(3,\); give 2 numbers'),
        ("7", "np.inf", '"flow" is not a finite number'),
        ('state["hidden"]', 'state["level"]', "step 1: model:step raised KeyError at model.py:4"),
    ],
)
def test_a_bad_simulator_is_named(tmp_path, old, new, message):
    with pytest.raises(ModelError, match=message):
        simulate_fleet(loaded(tmp_path, SIMULATOR, code=TANK.replace(old, new)), FleetPlan(streams=2))
