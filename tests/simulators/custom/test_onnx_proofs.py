"""Proofs about ONNX files. The network that is read must decide as the file does, and as its makers' code does."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers.relu_networks import scores_of
from helpers.toml_systems import write_graph
from stlwatch.api.system import System
from stlwatch.errors import NoNetworkError
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.proofs import Prover
from stlwatch.networks.nnet import read_nnet
from stlwatch.networks.nnet_to_onnx import to_onnx
from stlwatch.networks.weights import acas_xu_files

ROOT = Path(__file__).parents[3]
TORCH = ROOT / "tests" / "golden" / "torch"
RNG = np.random.default_rng(0)
ROWS = RNG.normal([5, 30], [1, 6], (400, 2)).astype(np.float32)


def system_of(path, decisions, **keys):
    return System(signals=["pressure", "flow"], period=1, model={"onnx": path, **keys}, decisions=decisions)


def by_network(system, windows):
    """The decisions of the network that proofs are about, computed in plain NumPy."""
    (branch,), windows = system.branches(), np.asarray(windows, float)
    lags, columns = np.array(branch.inputs).T
    return np.array(system.decisions)[
        scores_of(branch.network(), windows[:, -1 - lags, columns]).argmax(axis=1)
    ].tolist()


@pytest.mark.parametrize("name", ["dense.script", "dense.dynamo", "batch_of_5.script", "batch_of_5.dynamo"])
def test_a_pytorch_network_is_read_with_pytorchs_scores(name):
    expected = json.loads((TORCH / "expected.json").read_text())
    (branch,) = system_of(TORCH / f"{name}.onnx", ["a", "b", "c"]).branches()
    found = scores_of(branch.network(), np.array(expected["windows"])[:, -1])
    np.testing.assert_allclose(found, expected[name.partition(".")[0]], atol=1e-5)


def exported(path, estimator, labels):
    from skl2onnx import to_onnx
    from sklearn import pipeline, preprocessing

    fitted = pipeline.make_pipeline(preprocessing.StandardScaler(), estimator).fit(ROWS, labels)
    path.write_bytes(to_onnx(fitted, ROWS[:1], target_opset={"": 17, "ai.onnx.ml": 3}).SerializeToString())
    return fitted


@pytest.mark.parametrize("decisions", [["run", "trip"], ["run", "alarm"], ["run", "trip", "alarm"]])
def test_a_scikit_learn_classifier_is_read_by_its_label_its_scores_or_a_threshold(tmp_path, decisions):
    from sklearn.neural_network import MLPClassifier

    labels = np.array(decisions)[np.minimum((ROWS[:, 0] > 5) * 1 + (ROWS[:, 1] > 33), len(decisions) - 1)]
    fitted = exported(tmp_path / "m.onnx", MLPClassifier((5, 4), solver="lbfgs", tol=0.02, random_state=1), labels)
    assert set(fitted.predict(ROWS)) == set(decisions)
    for keys in ({}, {"pick": "max"}):
        assert (
            by_network(system_of(tmp_path / "m.onnx", decisions, **keys), ROWS[:, None])
            == fitted.predict(ROWS).tolist()
        )
    never_learned = system_of(tmp_path / "m.onnx", ["off", *decisions])
    assert by_network(never_learned, ROWS[:, None]) == fitted.predict(ROWS).tolist()
    if len(decisions) == 2:
        second = fitted.predict_proba(ROWS)[:, fitted.classes_.tolist().index(decisions[1])]
        expected = np.array(decisions)[(second > 0.9) * 1].tolist()
        assert by_network(system_of(tmp_path / "m.onnx", decisions, threshold=0.9), ROWS[:, None]) == expected


def test_a_scikit_learn_regressor_is_proved_in_bands(tmp_path):
    from sklearn.neural_network import MLPRegressor

    fitted = exported(
        tmp_path / "m.onnx", MLPRegressor(hidden_layer_sizes=(6,), solver="lbfgs", random_state=0), ROWS[:, 0] * 2
    )
    system = system_of(tmp_path / "m.onnx", ["low", "fine", "high"], threshold=[9, 11])
    assert (
        by_network(system, ROWS[:, None])
        == np.array(system.decisions)[np.digitize(fitted.predict(ROWS), [9, 11])].tolist()
    )
    prover = Prover(system, system.branches(), system.window)
    usual = "flow > 20 and flow < 40 and pressure > 4.7 and pressure < "
    assert prover.prove(parse_formula(usual + "5.3"), 1).status == "proved"
    assert prover.prove(parse_formula(usual + "5.7"), 1).counter_example.decision == "high"


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


WEIGHTS = {"v": floats(6, 8), "b": floats(8) / 8, "w": floats(8, 2), "u": floats(1, 8), "two": np.float32([2])}
# Half of the neurons mirror the others, with the opposite effect, so that both decisions are common.
for name, axis in (("v", 1), ("w", 0), ("u", 1)):
    half = WEIGHTS[name].take(range(4), axis)
    WEIGHTS[name] = np.concatenate([half, -half], axis)
WEIGHTS |= {"low": np.float32(-1), "high": np.float32(0.5), "var": floats(8) ** 2}
HIDDEN = [("Flatten", "x", "flat"), ("Gemm", "flat v b", "z"), ("Relu", "z", "h")]
ONE = [*HIDDEN, ("Gemm", "h u", "one", {"transB": 1, "alpha": 0.2})]
GRAPHS = {
    "softmax": ([*HIDDEN, ("MatMul", "h w", "s"), ("Softmax", "s", "y")], {"threshold": 0.8}),
    "costs": ([*HIDDEN, ("MatMul", "h w", "y")], {"pick": "min", "labels": [1, 0]}),
    "log-softmax": ([*HIDDEN, ("MatMul", "h w", "s"), ("LogSoftmax", "s", "y")], {}),
    "scaled tanh": ([*ONE, ("Tanh", "one", "t"), ("Mul", "two t", "y")], {"threshold": 0.3}),
    "mirrored sigmoid": ([*ONE, ("Sigmoid", "one", "t"), ("Sub", "two t", "y")], {"threshold": 1.5}),
    "clipped inputs": (
        [
            ("Div", "x two", "half"),
            ("Clip", "half low high", "held"),
            ("Flatten", "held", "flat"),
            *HIDDEN[1:],
            ("MatMul", "h w", "y"),
        ],
        {},
    ),
    "batch norm": (
        [*HIDDEN, ("BatchNormalization", "h b b b var", "n"), ("Relu", "n", "r"), ("MatMul", "r w", "y")],
        {},
    ),
}


@pytest.mark.parametrize("layout", ["time,signal", "signal,time"])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_network_decides_as_onnxruntime_does_with_the_systems_own_scaling(tmp_path, name, layout):
    nodes, keys = GRAPHS[name]
    write_graph(tmp_path / "m.onnx", nodes, {"x": [1, "a", "b"]}, {"y": None}, **WEIGHTS)
    model = {"onnx": tmp_path / "m.onnx", "input": layout, "samples": 3, "signals": ["flow", "pressure"], "clip": True}
    model |= {"mean": [30, 5], "scale": [-6, 0.5], **keys}
    system = System(signals={"pressure": {"range": [4.5, 6]}, "flow": ""}, period=1, model=model, decisions=["a", "b"])
    windows = np.random.default_rng(1).normal([5, 30], [1, 12], (500, 3, 2))
    expected = np.array(system.decisions)[system.decide(windows, np.zeros(500, int))].tolist()
    assert set(expected) == {"a", "b"}
    assert by_network(system, windows) == expected


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([*HIDDEN[:2], ("Tanh", "z", "h"), ("MatMul", "h w", "y")], "has a Tanh"),
        ([*HIDDEN, ("Add", "h z", "sum"), ("MatMul", "sum w", "y")], "skips one"),
        ([*HIDDEN, ("Mul", "h h", "square"), ("MatMul", "square w", "y")], "has a Mul"),
        ([*HIDDEN, ("Clip", "h low high", "held"), ("MatMul", "held w", "y")], "has a Clip"),
        ([*HIDDEN, ("Softmax", "h", "soft"), ("MatMul", "soft w", "y")], "goes on after"),
        ([*HIDDEN, ("MatMul", "h w", "s"), ("Sigmoid", "s", "y")], "has a Sigmoid"),
        (
            [("Max", "x low", "held"), ("Add", "held x", "both"), ("Flatten", "both", "flat"), *GRAPHS["costs"][0][1:]],
            "has a Max",
        ),
    ],
)
def test_any_other_network_gets_no_proof_and_is_told_why(tmp_path, nodes, message):
    write_graph(tmp_path / "m.onnx", nodes, {"x": [1, 6]}, {"y": None}, **WEIGHTS)
    with pytest.raises(NoNetworkError, match=message):
        system_of(tmp_path / "m.onnx", ["a", "b"], input="time,signal", samples=3).branches()


NEAR = "rho > 4900 and rho < 5100 and theta > 0.77 and theta < 0.8 and psi > -1.6 and psi < -1.55 and v_own > 290 and "
RULES = [
    (NEAR + "v_own < 310 and v_int > 90 and v_int < 110", "SR", "proved"),
    (NEAR + "v_own < 310 and v_int > 90 and v_int < 110", "WR", "refuted"),
    (NEAR + "v_own < 310", "SR", "refuted"),
    (
        "rho > 60760 and theta > 0.7 and theta < 0.8 and psi > 0 and psi < 0.1 and v_own > 1200 and v_int < 0",
        "COC",
        "proved",
    ),
    ("rho > 20000", "COC", "refuted"),
]


def test_the_onnx_and_nnet_forms_of_an_acas_xu_network_get_the_same_verdicts(acas_xu, tmp_path, cli):
    """One ONNX file has the form of the public conversions, which leave the scaling out. The other includes it."""
    file = acas_xu_files()["5_1"].resolve()
    network, nodes, weights, value = (
        read_nnet(file),
        [("Sub", "input zero", "centred"), ("Flatten", "centred", "a")],
        {},
        "a",
    )
    for at, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        nodes += [("Relu", value, value := f"r{at}")] if at else []
        nodes += [("MatMul", f"{value} w{at}", f"m{at}"), ("Add", f"m{at} b{at}", value := f"a{at}")]
        weights |= {f"w{at}": weight.T.astype(np.float32), f"b{at}": bias.astype(np.float32)}
    weights["zero"] = np.zeros((1, 1, 1, 5), np.float32)
    inputs = {name: weight.shape for name, weight in weights.items()} | {"input": [1, 1, 1, 5]}
    write_graph(tmp_path / "ACASXU_run2a_5_1_batch_2000.onnx", nodes, inputs, {value: [1, 5]}, opset=8, **weights)
    (tmp_path / "whole.onnx").write_bytes(to_onnx(network))
    public = Path(shutil.copy(ROOT / "examples" / "acas_xu_onnx.toml", tmp_path))
    head = public.read_text().partition("[model]")[0] + '[model]\npick = "min"\n'
    (tmp_path / "whole.toml").write_text(head + 'onnx = "whole.onnx"')
    (tmp_path / "nnet.toml").write_text(head + f"nnet = '{file}'")
    for path in (tmp_path / "nnet.toml", public, tmp_path / "whole.toml"):
        proofs = [
            json.loads(cli("verify", path, "--rule", rule, "--decision", decision, "--json"))
            for rule, decision, _ in RULES
        ]
        assert [proof["status"] for (proof,) in proofs] == [status for *_, status in RULES]
