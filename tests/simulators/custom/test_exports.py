"""ONNX files as exporters write them. Expected values come from PyTorch and scikit-learn themselves."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from helpers.toml_systems import decided, loaded, scored, write_graph
from stlwatch.errors import ModelError
from stlwatch.networks.batching import Runner
from stlwatch.networks.nnet import read_nnet
from stlwatch.networks.onnx_file import read_export
from stlwatch.networks.weights import acas_xu_files
from stlwatch.simulators.catalog import load_system

TORCH = Path(__file__).parents[2] / "golden" / "torch"
EXPECTED = json.loads((TORCH / "expected.json").read_text())
ONNX = '[model]\nonnx = "m.onnx"\n'
RNG = np.random.default_rng(0)
ROWS = RNG.normal([5, 30], [1, 6], (300, 2)).astype(np.float32)
WINDOWS = RNG.normal(0, 3, (50, 3, 2)).round(2)


def is_batched(path, *rows):
    export = read_export(path)
    return Runner(export, [entry.slot(row) for entry, row in zip(export.inputs, rows, strict=True)]).batched


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize(
    ("name", "keys", "rows"),
    [
        ("dense", "", [(2,)]),
        ("batch_of_5", "", [(2,)]),
        ("convolution", 'input = "signal,time"', [(2, 4)]),
        ("lstm", 'input = "time,signal"', [(4, 2)]),
        ("lstm_time_first", 'input = "time,signal"', [(4, 2)]),
        (
            "two_ends",
            'inputs = { history = { signals = "pressure", input = "time,signal" }, now = "flow" }',
            [(4,), (1,)],
        ),
    ],
)
def test_a_pytorch_export_runs_batched_and_gives_pytorchs_scores(tmp_path, exporter, name, keys, rows):
    path = TORCH / f"{name}.{exporter}.onnx"
    system = loaded(tmp_path, f"[model]\nonnx = '{path}'\n{keys}", '["a", "b", "c"]', window=4)
    np.testing.assert_allclose(scored(system, EXPECTED["windows"]), EXPECTED[name], atol=1e-5)
    assert decided(system, EXPECTED["windows"]) == ["abc"[at] for at in np.argmax(EXPECTED[name], axis=1)]
    assert is_batched(path, *rows)


def test_missing_external_weights_are_named(tmp_path):
    shutil.copy(TORCH / "convolution.dynamo.onnx", tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=r"weights in another file.*convolution.dynamo.onnx.data"):
        loaded(tmp_path, ONNX + 'input = "signal,time"', '["a", "b", "c"]', window=4)


def fitted(kind, labels):
    from sklearn import ensemble, linear_model, neighbors, neural_network, pipeline, preprocessing, svm

    estimator = {
        "logistic": linear_model.LogisticRegression(),
        "forest": ensemble.RandomForestClassifier(5, max_depth=4, random_state=0),
        "network": neural_network.MLPClassifier((4,), solver="lbfgs", tol=0.01, random_state=0),
        "bagging": ensemble.BaggingClassifier(linear_model.LogisticRegression(), 2, random_state=0),
        "neighbours": neighbors.KNeighborsClassifier(1),
        "svm": svm.SVC(),
        "outliers": ensemble.IsolationForest(n_estimators=3, max_samples=16, random_state=0),
        "regression": linear_model.LinearRegression(),
    }[kind]
    return pipeline.make_pipeline(preprocessing.StandardScaler(), estimator).fit(ROWS, labels)


def exported(folder, estimator, example=ROWS[:1], **options):
    from skl2onnx import to_onnx

    graph = to_onnx(estimator, example, options=options or None, target_opset={"": 17, "ai.onnx.ml": 3})
    (folder / "m.onnx").write_bytes(graph.SerializeToString())


NAMES = np.array(["run", "trip", "alarm"])[(ROWS[:, 0] > 5) + (ROWS[:, 1] > 33) * 1]


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("kind", ["logistic", "forest", "network", "bagging", "neighbours"])
def test_a_classifiers_scores_are_put_in_the_order_of_the_decisions(tmp_path, kind, zipmap):
    estimator = fitted(kind, NAMES)
    exported(tmp_path, estimator, zipmap=zipmap)
    for pick in ("", 'pick = "label"', 'pick = "max"'):
        system = loaded(tmp_path, ONNX + pick, '["run", "trip", "alarm"]')
        assert decided(system, ROWS[:, None]) == estimator.predict(ROWS).tolist()
        np.testing.assert_allclose(
            scored(system, ROWS[:, None]), estimator.predict_proba(ROWS)[:, [1, 2, 0]], atol=1e-4
        )
    assert is_batched(tmp_path / "m.onnx", (2,))


def test_a_threshold_reads_the_second_decisions_probability(tmp_path):
    estimator = fitted("logistic", np.where(ROWS[:, 0] > 5, "alarm", "run"))
    exported(tmp_path, estimator)
    system = loaded(tmp_path, ONNX + "threshold = 0.9", '["run", "alarm"]')
    expected = np.where(estimator.predict_proba(ROWS)[:, 0] > 0.9, "alarm", "run").tolist()
    assert decided(system, ROWS[:, None]) == expected != estimator.predict(ROWS).tolist()
    assert [system.decisions[at] for at in scored(system, ROWS[:, None]).argmax(axis=1)] == expected


def test_a_regressor_in_float64_is_cut_into_bands(tmp_path):
    estimator = fitted("regression", ROWS[:, 0] * 2)
    exported(tmp_path, estimator, ROWS[:1].astype(np.float64))
    system = loaded(tmp_path, ONNX + "threshold = [9, 11]", '["low", "fine", "high"]')
    expected = np.select([ROWS[:, 0] > 5.5, ROWS[:, 0] > 4.5], ["high", "fine"], "low")
    assert decided(system, ROWS[:, None]) == expected.tolist()


def test_labels_name_a_models_own_classes(tmp_path):
    estimator = fitted("outliers", None)
    exported(tmp_path, estimator)
    system = loaded(tmp_path, ONNX + "labels = [1, -1]")
    assert decided(system, ROWS[:, None]) == np.where(estimator.predict(ROWS) == 1, "run", "trip").tolist()
    exported(tmp_path, fitted("logistic", (ROWS[:, 0] > 5) + 1))
    with pytest.raises(ModelError, match=r"the label 2.*labels"):
        loaded(tmp_path, ONNX)


@pytest.mark.filterwarnings("ignore:Attribute `prob")
def test_scores_that_do_not_explain_the_label_are_not_offered(tmp_path):
    negated = [("ArgMax", "x", "i", {"axis": 1}), ("Cast", "i", "label", {"to": 1}), ("Neg", "x", "costs")]
    write_graph(tmp_path / "m.onnx", negated, {"x": ["n", 2]}, {"label": None, "costs": None})
    assert loaded(tmp_path, ONNX + 'pick = "label"').model.scores is None
    # The export of a two-class SVM gives its label the lower score.
    estimator = fitted("svm", np.where(ROWS[:, 0] > 5, "trip", "run"))
    exported(tmp_path, estimator)
    assert decided(loaded(tmp_path, ONNX), ROWS[:, None]) == estimator.predict(ROWS).tolist()
    with pytest.raises(ModelError, match='use pick = "label"'):
        loaded(tmp_path, ONNX + 'pick = "max"')


@pytest.mark.parametrize(
    ("shape", "layout", "batched"),
    [
        ([1, 1, 1, 2], "last", True),
        (["n", "time", 2], "last", True),
        ([2], "last", False),
        (None, "last", True),
        (["n", 6], "time,signal", True),
        (["n", 6], "signal,time", True),
        ([1, 1, 3, 2], "time,signal", True),
        (["n", 2, 3, 1], "signal,time", True),
        (["n", "time", "signal"], "time,signal", True),
        ([3, 2], "time,signal", False),
    ],
)
def test_rows_are_flattened_or_gain_unit_axes_to_fit(tmp_path, shape, layout, batched):
    rows = {"last": WINDOWS[:, -1], "time,signal": WINDOWS, "signal,time": WINDOWS.swapaxes(1, 2)}[layout]
    weights = RNG.normal(size=(rows[0].size, 2))
    nodes = [("Reshape", "x flat", "rows"), ("MatMul", "rows w", "y")]
    flat = np.array([1, -1])
    write_graph(tmp_path / "m.onnx", nodes, {"x": shape}, {"y": [1, 2]}, TensorProto.DOUBLE, w=weights, flat=flat)
    system = loaded(tmp_path, ONNX + f'input = "{layout}"')
    np.testing.assert_allclose(scored(system, WINDOWS), rows.reshape(50, -1) @ weights)
    assert is_batched(tmp_path / "m.onnx", rows.shape[1:]) == batched


@pytest.mark.parametrize("batch", [1, 4, "n"])
def test_a_graph_that_mixes_its_rows_runs_one_at_a_time(tmp_path, batch):
    nodes = [("ReduceMean", "x", "mean"), ("Sub", "x mean", "y")]
    write_graph(tmp_path / "m.onnx", nodes, {"x": [batch, 2]}, {"y": [batch, 2]})
    newest = WINDOWS[:, -1]
    found = scored(loaded(tmp_path, ONNX), WINDOWS)
    np.testing.assert_allclose(found, newest - newest.mean(axis=1, keepdims=True), atol=1e-5)


def test_an_overloaded_sensor_does_not_overflow_the_network(tmp_path):
    weights = {"v": np.array([[9, 8], [0, 0]], np.float32), "w": np.array([[-1, 1], [1, -1]], np.float32)}
    write_graph(
        tmp_path / "m.onnx", [("MatMul", "x v", "h"), ("MatMul", "h w", "y")], {"x": [1, 2]}, {"y": None}, **weights
    )
    assert decided(loaded(tmp_path, ONNX), [[[9.9e37, 0]], [[-9.9e37, 0]]]) == ["trip", "run"]


def test_inputs_named_after_signals_feed_themselves_and_outputs_can_be_joined(tmp_path):
    nodes = [("Identity", "oil_temp", "a"), ("Identity", "flow", "b")]
    write_graph(tmp_path / "m.onnx", nodes, {"oil_temp": ["n", 1], "flow": ["n"]}, {"a": None, "b": None})
    system = loaded(tmp_path, ONNX + 'output = ["b", "a"]', signals='[signals]\nflow = ""\n"Oil temp." = ""\n')
    np.testing.assert_allclose(scored(system, WINDOWS), WINDOWS[:, -1], atol=1e-6)
    with pytest.raises(ModelError, match='nothing feeds its input "oil_temp"'):
        loaded(tmp_path, ONNX)


@pytest.mark.parametrize(
    ("shape", "keys", "message"),
    [
        (["n", 5], "", r'takes "x" of shape \(n, 5\).*make \(n, 2\)'),
        (["n", 2], 'input = "time,signal"', 'is input = "last" meant'),
        (["n", 1], "", r"make \(n, 2\)"),
        (["n", 2, 3], 'input = "time,signal"', 'is input = "signal,time" meant'),
        (["n", 6], 'input = "time,signal"', "it gave 6 a row, not a score per decision, of which there are 2"),
        (["n", 2], 'pick = "label"', "2 values a row, not a label"),
        (["n", 2], 'output = "z"', 'no output is named "z"; choose from "y"'),
    ],
)
def test_a_wrong_shape_is_named_at_start_up(tmp_path, shape, keys, message):
    write_graph(tmp_path / "m.onnx", [("Neg", "x", "y")], {"x": shape}, {"y": shape})
    with pytest.raises(ModelError, match=message):
        loaded(tmp_path, ONNX + keys)


def test_damaged_files_give_one_line(tmp_path):
    whole, rng = (TORCH / "dense.script.onnx").read_bytes(), np.random.default_rng(1)
    refused = 0
    for _ in range(150):
        damaged = bytearray(whole[: rng.choice([len(whole), len(whole), rng.integers(len(whole))])])
        for at in rng.integers(0, len(whole), 2):
            damaged[at : at + 1] = rng.bytes(1)
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            loaded(tmp_path, ONNX, '["a", "b", "c"]')
        except ModelError:
            refused += 1
    assert refused > 75


ACAS_XU = {
    "decisions": '["COC", "WL", "WR", "SL", "SR"]',
    "signals": "[signals]\n" + "".join(f'{name} = ""\n' for name in ("rho", "theta", "psi", "v_own", "v_int")),
}
STRONG_RIGHT = """pick = "min"
[[examples]]
signals = { rho = 5000, theta = 0.7854, psi = -1.5708, v_own = 300, v_int = 100 }
decision = "SR"
"""


def test_acas_xu_advises_alike_from_nnet_and_from_onnx_without_its_scaling(acas_xu, tmp_path):
    """The graph has the form of the public conversions: one row, unit axes, weights listed as inputs."""
    file = acas_xu_files()["5_1"].resolve()
    network, nodes, weights, value = read_nnet(file), [("Flatten", "input", "flat")], {}, "flat"
    for at, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        nodes += [("Relu", value, f"r{at}")] if at else []
        nodes += [
            ("MatMul", f"{f'r{at}' if at else value} w{at}", f"m{at}"),
            ("Add", f"m{at} b{at}", value := f"a{at}"),
        ]
        weights |= {f"w{at}": weight.T.astype(np.float32), f"b{at}": bias.astype(np.float32)}
    inputs = {name: weight.shape for name, weight in weights.items()} | {"input": [1, 1, 1, 5]}
    write_graph(tmp_path / "m.onnx", nodes, inputs, {value: [1, 5]}, opset=8, **weights)

    with pytest.raises(ModelError, match=r'known example 1 fails: the model decides "\w+", not "SR".*scaling'):
        loaded(tmp_path, ONNX + STRONG_RIGHT, **ACAS_XU)
    shutil.copy(tmp_path / "m.onnx", tmp_path / "ACASXU_run2a_5_1_batch_2000.onnx")
    from_onnx = load_system(shutil.copy(Path(__file__).parents[3] / "examples" / "acas_xu_onnx.toml", tmp_path))
    from_nnet = loaded(tmp_path, f"[model]\nnnet = '{file}'\n{STRONG_RIGHT}", **ACAS_XU)
    states = RNG.uniform([0, -3, -3, 0, 0], [20000, 3, 3, 1500, 1500], (2000, 1, 5))
    assert np.mean(np.array(decided(from_onnx, states)) == decided(from_nnet, states)) > 0.998
    assert from_nnet.model_ranges["rho"] == (0, 60760) and from_nnet.model_ranges["v_own"] == (100, 1200)
    assert is_batched(tmp_path / "m.onnx", (5,))
