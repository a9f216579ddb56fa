"""Expected values are Captum's, from tests/golden/attribution/record.py, or finite differences of onnxruntime."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from helpers.support import ROOT
from stlwatch import Attributor, attribute
from stlwatch.errors import ModelError
from stlwatch.networks.backward.planar import planar_graph
from stlwatch.networks.runtime import Session

GOLDEN, EXAMPLES = ROOT / "tests" / "golden" / "attribution", ROOT / "examples" / "attribution" / "models"
RECORD = np.load(GOLDEN / "captum.npz")
MODELS = [*sorted(GOLDEN.glob("*.onnx")), EXAMPLES / "co2_lstm.onnx", *sorted(EXAMPLES.glob("ecg200_*.onnx"))]
rng = np.random.default_rng


def assert_close(found, expected, share=1e-5):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_the_gradient_methods_match_captum_and_deeplift_sums_to_the_change(path):
    name = path.stem.split("-")[0]
    captum = {key.split(".")[1]: RECORD[key] for key in RECORD if key.startswith(f"{name}.")}
    windows = captum["windows"]
    for start, reference in (("zero", "zero"), ("other", captum["reference"]))[path.parent == GOLDEN :]:
        attributor = Attributor(path, reference=reference)
        # There, one point of one path has a ReLU's input round to exactly zero, on the other side of its kink.
        share = 2e-3 if (name, start) == ("ecg200_resnet", "other") else 1e-5
        assert_close(attributor.attribute(windows, "ig").values, captum[f"ig_{start}"], share)
        lifted = attributor.attribute(windows, "deeplift").values
        np.testing.assert_allclose(lifted.reshape(3, -1).sum(axis=1), captum[f"change_{start}"], 1e-5, 1e-6)
        if f"deeplift_{start}" in captum:
            assert_close(lifted, captum[f"deeplift_{start}"])
    assert_close(attributor.attribute(windows, "saliency", signed=True).values, captum["gradient"])
    assert_close(attributor.attribute(windows[0], "saliency").values, np.abs(captum["gradient"][0]))


@pytest.mark.parametrize("name", ["stacked_lstm-older-4", "two_way_lstm-default-1"])
def test_the_compiled_lstm_matches_captum_and_the_unrolled_rules(name, monkeypatch):
    path, (windows, reference, ig) = (
        GOLDEN / f"{name}.onnx",
        (RECORD[f"{name.split('-')[0]}.{key}"] for key in ("windows", "reference", "ig_other")),
    )
    unrolled = attribute(path, windows, "deeplift", reference=reference).values
    monkeypatch.setattr("stlwatch.networks.backward.recurrent.UNROLLED_STEPS", 0)
    assert_close(attribute(path, windows, "ig", reference=reference).values, ig)
    assert_close(attribute(path, windows, "deeplift", reference=reference).values, unrolled)


def test_a_windows_gradient_is_the_same_in_a_batch_of_any_size():
    attributor, windows = Attributor(EXAMPLES / "co2_lstm.onnx"), rng(0).normal(size=(61, 12, 2))
    singly = np.array([attributor.attribute(window, "saliency", 1).values for window in windows])
    for count in (12, 13, 32, 49, 61):
        assert_close(attributor.attribute(windows[:count], "saliency", 1).values, singly[:count])


def chain(folder, shape, *layers, opset=19, rows="n"):
    """Each layer is (operator, further inputs, attributes), and reads the one before; so does the input "same"."""
    nodes, constants, value = [], [], "x"
    for at, (operator, operands, attributes) in enumerate(layers):
        names = []
        for operand in operands:
            if isinstance(operand, str):
                names.append(value if operand == "same" else operand)
            else:
                array = np.asarray(operand)
                names.append(f"c{len(constants)}")
                constants.append(
                    numpy_helper.from_array(array.astype("f" if array.dtype.kind == "f" else array.dtype), names[-1])
                )
        nodes.append(helper.make_node(operator, [value, *names], [value := f"v{at}"], **attributes))
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes)]
        for name, sizes in (("x", [rows, *shape]), (value, None))
    ]
    graph = helper.make_graph(nodes, "chain", *ends, constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), folder / "chain.onnx"
    )
    return folder / "chain.onnx"


def assert_sound(path, shape):
    """Against central differences along one direction, and DeepLift's sum."""
    (window, reference, direction), session = rng(1).normal(size=(3, *shape)), Session(str(path))
    outputs = session(np.array([window, reference, window + 1e-3 * direction, window - 1e-3 * direction])).reshape(
        4, -1
    )
    targets = np.arange(outputs.shape[1])
    attributor, copies = Attributor(path, reference=reference), np.array([window] * len(targets))
    slopes = attributor.attribute(copies, "saliency", targets, signed=True).values
    assert_close(slopes.reshape(len(targets), -1) @ direction.ravel(), (outputs[2] - outputs[3]) / 2e-3, 5e-3)
    lifted = attributor.attribute(copies, "deeplift", targets).values
    assert_close(lifted.reshape(len(targets), -1).sum(axis=1), outputs[0] - outputs[1], 1e-4)


@pytest.mark.parametrize("opset", [9, 19])
@pytest.mark.parametrize(
    "attributes", [{}, {"auto_pad": "SAME_LOWER", "strides": [2]}, {"pads": [3, 1], "dilations": [2], "group": 16}]
)
def test_convolutions_made_planar_give_the_same_outputs(tmp_path, attributes, opset):
    first, second = rng(0).normal(size=(16, 16 // attributes.get("group", 1), 4)), rng(1).normal(size=(16, 16, 1))
    layers = [("Conv", [first, np.ones(16)], attributes), ("Relu", [], {}), ("Conv", [second], {})]
    path = chain(tmp_path, (16, 11), *layers, ("Add", ["v0"], {}), ("Add", [np.ones((16, 1))], {}), opset=opset)
    planar, windows = planar_graph(onnx.load(path)), rng(2).normal(size=(3, 16, 11))
    assert_close(Session(planar)(windows), Session(str(path))(windows))
    operators = [node.op_type for node in onnx.load_from_string(planar).graph.node]
    assert operators[-7:] == ["Conv", "Relu", "Reshape", "Conv", "Add", "Reshape", "Add"]


@settings(max_examples=40)
@given(
    st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]),
    *[st.integers(1, 3)] * 3,
    st.lists(st.integers(0, 3), min_size=2, max_size=2),
    st.integers(13, 17),
    st.booleans(),
    st.booleans(),
)
def test_any_stride_padding_and_dilation(tmp_path_factory, operator, width, stride, dilation, pads, length, one, other):
    attributes, operands = {"strides": [stride], "dilations": [dilation], "pads": pads, "kernel_shape": [width + 1]}, []
    if "Pool" in operator:
        assume(max(pads) <= width)
        attributes |= {"ceil_mode": int(one)} | ({"count_include_pad": int(other)} if operator == "AveragePool" else {})
    else:
        attributes["group"], operands = 1 + one, [rng(0).normal(size=(4, 4 // (1 + one), width + 1))]
        if other and operator == "Conv" and dilation == 1:
            attributes |= {"auto_pad": ("SAME_LOWER", "SAME_UPPER")[length % 2], "pads": None}
    assert_sound(chain(tmp_path_factory.mktemp("chain"), (4, length), (operator, operands, attributes)), (4, length))


def weights(*shape):
    return rng(2).normal(size=shape)


TIME_FIRST, BATCH_FIRST = ("Transpose", [], {"perm": [1, 0, 2]}), ("Transpose", [], {"perm": [2, 0, 1, 3]})
CHAINS = {
    "repeats": [("Gather", [[3, -1, 0, 3, 3]], {"axis": 1}), ("Tile", [[1, 1, 2]], {})],
    "backward slice": [("Slice", [[-1], [-100], [1], [-2]], {})],
    "pads": [("Pad", [[0, 2, -1, 0, 1, 1], 0.5], {}), ("Pad", [[0, 1, 0, 0, 2, 1]], {"mode": "edge"})],
    "inner softmax": [("Softmax", [], {"axis": 1}), ("Log", [], {}), ("LogSoftmax", [], {}), ("Neg", [], {})],
    "two varying": [("Cos", [], {}), ("Max", ["x"], {}), ("Exp", [], {}), ("Div", ["same"], {}), ("Min", ["x"], {})],
    "powers": [("Abs", [], {}), ("Add", [0.5], {}), ("Pow", [1.5], {}), ("ReduceL2", [[1]], {}), ("Sin", [], {})],
    "extremes": [("ReduceMin", [[1]], {}), ("Sub", ["x"], {}), ("ReduceMax", [[2]], {"keepdims": 0})],
    "activations": [(name, [], {}) for name in ("Selu", "Celu", "Mish", "HardSigmoid", "Erf")],
    "gemm": [("Flatten", [], {}), ("Gemm", [weights(2, 15), weights(2)], {"transB": 1, "alpha": 2.0, "beta": 0.5})],
    "vector": [("MatMul", [weights(3)], {})],
    "gru": [TIME_FIRST, ("GRU", [weights(1, 6, 3), weights(1, 6, 2), weights(1, 12)], {"hidden_size": 2}), BATCH_FIRST],
    "reversed lstm": [
        *(TIME_FIRST, ("LSTM", [weights(1, 8, 3), weights(1, 8, 2)], {"hidden_size": 2, "direction": "reverse"})),
        BATCH_FIRST,
    ],
}


@pytest.mark.parametrize("name", CHAINS)
def test_operators_that_other_exporters_write(tmp_path, name):
    assert_sound(chain(tmp_path, (5, 3), *CHAINS[name]), (5, 3))


def test_a_long_lstm_after_a_pool(tmp_path):
    pool, turn = ("MaxPool", [], {"kernel_shape": [2], "strides": [2]}), ("Transpose", [], {"perm": [2, 0, 1]})
    lstm = ("LSTM", [weights(2, 12, 2), weights(2, 12, 3) / 2], {"hidden_size": 3, "direction": "bidirectional"})
    path = chain(tmp_path, (2, 600), pool, turn, lstm, BATCH_FIRST, ("Gather", [[0, -1]], {"axis": 1}))
    assert_sound(path, (2, 600))


def test_an_old_opset_keeps_its_axes_in_attributes(tmp_path):
    layers = [("Slice", [], {"starts": [1], "ends": [4], "axes": [1]}), ("Softmax", [], {}), ("Clip", [], {"max": 0.2})]
    assert_sound(chain(tmp_path, (5, 3), *layers, ("ReduceSum", [], {"axes": [2]}), opset=9), (5, 3))


def test_deeplift_credits_a_rise_to_the_windows_winner_and_a_fall_to_the_references(tmp_path):
    path = chain(tmp_path, (1, 2), ("MaxPool", [], {"kernel_shape": [2]}))
    found = attribute(path, [[[5, 0]], [[1, 0]]], "deeplift", reference=[[0, 3]])
    np.testing.assert_allclose(found.values, [[[2, 0]], [[0, -2]]])


def test_an_operator_with_no_rule_is_named_and_shap_still_works(tmp_path):
    path = chain(tmp_path, (3,), ("CumSum", [1], {}))
    with pytest.raises(ModelError, match="operator CumSum; use the method lime or shap"):
        attribute(path, [[1, 2, 3]])
    np.testing.assert_allclose(attribute(path, [[1, 2, 3]], "shap").values, [[1, 2, 3]], atol=1e-5)


def test_a_model_that_mixes_its_windows_is_refused(tmp_path):
    with pytest.raises(ModelError, match="evaluation mode"):
        attribute(chain(tmp_path, (3,), ("ReduceMean", [[0]], {}), ("Sub", ["x"], {})), np.ones((2, 3)))


def test_a_model_that_takes_time_first_gets_and_gives_that_layout(tmp_path):
    model = onnx.load(chain(tmp_path, ("n", 2), ("ReduceSum", [[0]], {"keepdims": 0}), ("Mul", [[2.0, 3]], {}), rows=5))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("v1", TensorProto.FLOAT, ["n", 2]))
    onnx.save(model, tmp_path / "first.onnx")
    windows = rng(0).normal(size=(5, 7, 2))
    np.testing.assert_allclose(attribute(tmp_path / "first.onnx", windows, target=1).values, windows * [0, 3], 1e-5)


def test_a_squeezed_output_is_not_taken_for_that_layout(tmp_path):
    model = onnx.load(chain(tmp_path, (2, 5), ("ReduceSum", [[2]], {}), ("Squeeze", [], {}), rows=1))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("v1", TensorProto.FLOAT, [2]))
    onnx.save(model, tmp_path / "squeezed.onnx")
    windows = rng(0).normal(size=(3, 2, 5))
    np.testing.assert_allclose(
        attribute(tmp_path / "squeezed.onnx", windows, target=1).values, windows * [[0], [1]], 1e-5
    )


@pytest.mark.parametrize(
    ("last", "expected"), [("Sigmoid", 0.5), ("Softmax", 0.25), ("LogSoftmax", 0.25), ("Neg", 0.25)]
)
def test_outputs_become_probabilities_once(tmp_path, last, expected):
    found = attribute(chain(tmp_path, (4,), (last, [], {})), np.ones((1, 4)))
    np.testing.assert_allclose(found.reference_probabilities, expected, 1e-6)


def test_a_batch_that_is_free_only_in_name(tmp_path):
    path = chain(tmp_path, (5, 3), ("Reshape", [[1, 15]], {}), ("ReduceSum", [[1]], {}))
    np.testing.assert_allclose(attribute(path, weights(4, 5, 3)).values, weights(4, 5, 3), 1e-5)


def test_a_scikit_learn_export_is_explained_through_its_probabilities(tmp_path):
    from skl2onnx import to_onnx
    from sklearn.tree import DecisionTreeClassifier

    data = rng(0).normal(size=(200, 3)).astype(np.float32)
    onnx.save(to_onnx(DecisionTreeClassifier().fit(data, 1 * (data[:, 1] > 1)), data[:1]), tmp_path / "tree.onnx")
    np.testing.assert_allclose(attribute(tmp_path / "tree.onnx", [[2, 2, 2]], "shap").values, [[0, 1, 0]], atol=1e-6)
    with pytest.raises(ModelError, match="TreeEnsemble"):
        attribute(tmp_path / "tree.onnx", data)
