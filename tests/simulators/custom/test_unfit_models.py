"""Models that would give wrong decisions with no error are refused when they are loaded."""

import itertools
import random
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from helpers.toml_systems import decided, loaded, write_graph
from stlwatch.api.system import System
from stlwatch.errors import ModelError
from stlwatch.simulators.catalog import load_system

GOLDEN = Path(__file__).parents[2] / "golden"
ONNX = '[model]\nonnx = "m.onnx"\n'


def pump(model, **keys):
    table = {"python": model, **keys}
    return System(signals=["pressure", "flow"], period=1, model=table, decisions=["run", "trip"])


@pytest.fixture
def sampling(tmp_path, monkeypatch):
    """A policy as ML-Agents exports it: the first output is drawn, and the second is the likeliest action."""
    monkeypatch.chdir(tmp_path)
    for name in ("sampling_policy.onnx", "sampling_policy.toml", "steady.csv"):
        shutil.copy(GOLDEN / "models" / name, name)


def test_a_drawn_action_is_refused_with_the_name_of_the_steady_one(sampling, cli):
    message = cli("replay", "sampling_policy.toml", "steady.csv", fails=True)
    assert 'its output "discrete_actions" is random' in message
    assert 'set output = "deterministic_discrete_actions"' in message
    with open("sampling_policy.toml", "a") as file:
        file.write('output = "deterministic_discrete_actions"')
    assert decided(load_system("sampling_policy.toml"), [[[5.5, 20]]] * 40 + [[[6.5, 20]]]) == ["run"] * 40 + ["trip"]


def test_init_prefers_the_steady_output(sampling, cli):
    assert '"discrete_actions" is random' in cli("init", "sampling_policy.onnx", "steady.csv", "--out", "new.toml")
    assert 'output = "deterministic_discrete_actions"' in Path("new.toml").read_text()


def branch(*nodes):
    return helper.make_graph(
        [helper.make_node(*node) for node in nodes], "b", [], [onnx.ValueInfoProto(name=nodes[-1][2][0])]
    )


RARELY = {"then_branch": branch(("RandomNormalLike", ["x"], ["drawn"])), "else_branch": branch(("Neg", ["x"], ["own"]))}
RANDOM_GRAPHS = {
    "faint noise": [("RandomNormalLike", "x", "noise", {"scale": 1e-9, "seed": 1.0}), ("Add", "x noise", "y")],
    "dropout": [("Dropout", "x ratio yes", "y")],
    "a rare branch": [
        ("ReduceMax", "x", "top", {"keepdims": 0}),
        ("Equal", "top ratio", "if"),
        ("If", "if", "y", RARELY),
    ],
}


@pytest.mark.parametrize("name", RANDOM_GRAPHS)
def test_replay_and_init_refuse_a_graph_with_no_steady_output(tmp_path, cli, name):
    weights = {"ratio": np.array(1e-6, np.float32), "yes": np.array(True)}
    write_graph(tmp_path / "m.onnx", RANDOM_GRAPHS[name], {"x": ["n", 2]}, {"y": None}, **weights)
    with pytest.raises(ModelError, match=r'"y" is random.*export it again'):
        loaded(tmp_path, ONNX)
    files = (tmp_path / "m.onnx", GOLDEN / "models" / "steady.csv", "--out", tmp_path / "new.toml")
    assert '"y" is random' in cli("init", *files, fails=True)


def test_dropout_that_is_turned_off_is_steady(tmp_path):
    weights = {"ratio": np.array(0.5, np.float32), "no": np.array(False)}
    write_graph(tmp_path / "m.onnx", [("Dropout", "x ratio no", "y")], {"x": ["n", 2]}, {"y": None}, **weights)
    assert decided(loaded(tmp_path, ONNX), [[[1, 2]]]) == ["trip"]


def hysteresis(on, off):
    memory = [False]

    def decide(row):
        memory[0] = row[0] > (off if memory[0] else on)
        return memory[0]

    return decide


def smoothed():
    memory = [0.0]

    def decide(rows):
        memory[0] = 0.9 * memory[0] + 0.1 * rows[:, 0].mean()
        return rows[:, 0] > memory[0]

    return decide


def latch():
    memory = [False]

    def decide(rows):
        memory[0] |= bool((rows[:, 0] > 1).any())
        return np.full(len(rows), memory[0])

    return decide


def unsteady_functions():
    rng, coin, calls = np.random.default_rng(0), random.Random(0), itertools.count(1)
    return {
        "drawn": (lambda x: rng.random(len(x)) < 1 / (1 + np.exp(6 - x[:, 0])), {}),
        "faint noise": (lambda x: x[:, 0] + rng.normal(0, 0.01, len(x)) > 101.3, {}),
        "noisy scores": (lambda x: x + rng.normal(0, 1e-3, x.shape), {}),
        "explores on few rows": (lambda x: (x[:, 0] > 6) ^ (rng.random(len(x)) < 0.002), {}),
        "explores on few calls": (lambda row: (row[0] > 6) ^ (coin.random() < 0.005), {"batched": False}),
        "counts its calls": (lambda x: (x[:, 0] > 6) | (next(calls) % 50 == 0), {}),
        "narrow hysteresis": (hysteresis(101.4, 101.2), {"batched": False}),
        "latch": (latch(), {}),
        "moving average": (smoothed(), {}),
        "difference of rows": (lambda x: np.diff(x[:, 0], prepend=x[0, 0]) > 0, {}),
        "scaled by the batch": (lambda x: (x - x.mean(axis=0)) / x.std(axis=0), {}),
    }


@pytest.mark.parametrize("name", unsteady_functions())
def test_a_function_that_is_random_or_remembers_is_refused(name):
    function, keys = unsteady_functions()[name]
    with pytest.raises(ModelError, match=r"random or depends on earlier calls|depends on the rows"):
        pump(function, **keys)


def test_init_refuses_such_a_function_too(tmp_path, cli):
    (tmp_path / "rule.py").write_text("import numpy as np\nf = lambda x: np.random.random(len(x)) > 0.5")
    files = (f"{tmp_path}/rule.py:f", GOLDEN / "models" / "steady.csv", "--out", tmp_path / "new.toml")
    assert "random or depends on earlier calls" in cli("init", *files, fails=True)
    assert not (tmp_path / "new.toml").exists()


def refusing(rows):
    assert (np.abs(rows[:, 0] - 1013) < 5).all()
    return rows[:, 1] > 1


WEIGHTS = np.random.default_rng(0).normal(size=(2, 2, 64)).astype(np.float32)


@pytest.mark.parametrize(
    "function",
    [
        refusing,
        lambda x: np.tanh(x.astype(np.float32) @ WEIGHTS[0]) @ WEIGHTS[1].T,
        lambda x: (np.maximum(0, x.astype(np.float32) @ WEIGHTS[0]) @ WEIGHTS[1].T).argmax(axis=1),
        lambda x: np.log(x),
        lambda x: np.eye(2)[(x[:, 1] > 1) * 1],
        lambda x: np.select([x[:, 0] < 0, x[:, 1] > 1], [-1, 1], 0),
        lambda x: np.random.default_rng(0).random() + x,
    ],
)
def test_a_steady_function_is_taken(function):
    assert len(decided(pump(function), [[[1013, 2]]])) == 1


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (lambda x: np.tanh(x[:, 0]) ** 2, {"pick": "label"}, "no decision's label; if it is a score, set threshold"),
        (lambda x: x, {"pick": "label"}, "2 values a row, not a label"),
        (lambda x: x[:, 0] > 6, {"pick": "max"}, "not a score per decision"),
        (lambda x: x[:, [0, 1, 1]], {"pick": "min"}, "it gave 3 a row"),
        (lambda x: x[:, [0, 1, 1]], {"threshold": 0}, "a threshold needs one"),
        (lambda x: np.where(x[:, 0] > 6, "trip", "run"), {"threshold": 0}, "text, not scores"),
        (lambda x: (x[:, 0] > 6).astype(int), {"threshold": 0.9}, "gives labels, and a threshold needs a score"),
        (lambda x: 1 + (x[:, 0] > 6), {}, "the label 2"),
        (lambda x: np.where(x[:, 0] > 6, -1, 1), {"pick": "label"}, "the label -1"),
        (lambda x: np.where(x[:, 0] > 6, "high", "low"), {}, "list its label for each decision"),
        (lambda x: (x[:, 0] > 6) * 1.0, {}, 'is pick = "label" or "threshold" meant'),
        (lambda x: x[:, 0].clip(0, 255).astype(np.uint8), {}, 'set threshold, and else set pick = "label"'),
        (lambda x: x.argsort(axis=1), {}, "could be scores or labels"),
        (lambda x: (x > 6) * 1.0, {}, "could be scores or labels"),
    ],
)
def test_an_output_that_does_not_fit_its_pick_is_refused(function, keys, message):
    with pytest.raises(ModelError, match=message):
        pump(function, **keys)


def test_a_probability_is_no_label_and_never_crosses_the_threshold_of_a_logit(tmp_path):
    nodes = [("MatMul", "x w", "z"), ("Sigmoid", "z", "p"), ("Flatten", "p", "y")]
    write_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 2]}, {"y": None}, w=np.array([[1], [-1]], np.float32))
    with pytest.raises(ModelError, match="if it is a score, set threshold"):
        loaded(tmp_path, ONNX + 'pick = "label"')
    with pytest.raises(ModelError, match="between 0 and 1, so it never crosses the threshold 0"):
        loaded(tmp_path, ONNX + "threshold = 0")


def test_replay_and_init_both_ask_whether_whole_numbers_are_scores(tmp_path, cli):
    nodes = [("Round", "x", "near"), ("Cast", "near", "votes", {"to": 7})]
    write_graph(tmp_path / "m.onnx", nodes, {"x": ["n", 2]}, {"votes": None})
    model = onnx.load(tmp_path / "m.onnx")
    model.graph.output[0].type.tensor_type.elem_type = 7
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(ModelError, match="could be scores or labels"):
        loaded(tmp_path, ONNX)
    files = (tmp_path / "m.onnx", GOLDEN / "models" / "steady.csv", "--out", tmp_path / "new.toml")
    assert "could be scores or labels; if they are scores, give --pick" in cli("init", *files, fails=True)
    cli("init", *files, "--pick", "min")
    assert decided(load_system(tmp_path / "new.toml"), [[[1, 2]]]) == ["0"]


@pytest.mark.parametrize("key", ["onnx", "nnet"])
def test_a_file_over_the_limit_is_refused_before_it_is_read(tmp_path, key):
    with open(tmp_path / "m", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(ModelError, match=r"1024\.0 GB.*the limit is 2 GB"):
        loaded(tmp_path, f'[model]\n{key} = "m"')


CONVOLUTION = GOLDEN / "torch" / "convolution.dynamo.onnx"
WINDOWED = {"body": ONNX + 'input = "signal,time"', "decisions": '["a", "b", "c"]', "window": 4}


def with_weights(folder, **stored):
    model = onnx.load(CONVOLUTION, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = str(stored.get(entry.key, entry.value))
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())


def test_external_weights_count_toward_the_limit(tmp_path):
    with_weights(tmp_path, location="big", length=1 << 39)
    with open(tmp_path / "big", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(ModelError, match="the limit is 2 GB"):
        loaded(tmp_path, **WINDOWED)


@pytest.mark.parametrize("linked", [["m.onnx", "w"], ["m.onnx"]])
def test_the_model_and_its_weights_may_be_links_as_in_a_kubernetes_volume(tmp_path, linked):
    with_weights(tmp_path / "..2027_01_04", location="w")
    shutil.copy(f"{CONVOLUTION}.data", tmp_path / "..2027_01_04" / "w")
    (tmp_path / "..data").symlink_to("..2027_01_04")
    for name in linked:
        (tmp_path / name).symlink_to(f"..data/{name}")
    windows = np.random.default_rng(0).normal(0, 4, (30, 4, 2))
    plain = loaded(tmp_path / "plain", **WINDOWED | {"body": WINDOWED["body"].replace('"m.onnx"', f"'{CONVOLUTION}'")})
    assert decided(loaded(tmp_path, **WINDOWED), windows) == decided(plain, windows)


@pytest.mark.parametrize(
    ("stored", "message"),
    [({"location": "../w"}, "must lie beside it"), ({"location": "w", "offset": 9999}, "too short")],
)
def test_weights_that_are_elsewhere_or_cut_short_are_named(tmp_path, stored, message):
    with_weights(tmp_path / "model", **stored)
    for folder in (tmp_path, tmp_path / "model"):
        shutil.copy(f"{CONVOLUTION}.data", folder / "w")
    with pytest.raises(ModelError, match=message):
        loaded(tmp_path / "model", **WINDOWED)
