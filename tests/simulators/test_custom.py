import numpy as np
import pytest
from onnx import TensorProto, helper

from stlwatch.errors import InputError, ModelError
from stlwatch.networks.weights import acas_xu_files
from stlwatch.simulators.catalog import load_system

HEAD = 'period = 0.1\nwindow = 3\ndecisions = ["run", "trip"]\n[signals]\npressure = "bar"\nflow = "L/min"\n[model]\n'
WINDOWS = np.array([[[9, 0], [0, 0], [1, 2]], [[0, 0], [0, 0], [5, 1]]], float)


def decide(tmp_path, model, source=None):
    if source:
        module = f"model_{tmp_path.name}"
        (tmp_path / f"{module}.py").write_text(f"import numpy as np\nf = lambda x: {source}")
        model += f'\npython = "{module}:f"'
    (tmp_path / "pump.toml").write_text(HEAD + model)
    return load_system(tmp_path / "pump.toml").decide(WINDOWS, np.zeros(2, np.int64)).tolist()


@pytest.mark.parametrize(
    ("model", "source", "expected"),
    [
        ("", "x", [1, 0]),
        ('pick = "min"', "x", [0, 1]),
        ('pick = "label"', "x[:, 0] > 3", [0, 1]),
        ('pick = "label"\ninput = "time,signal"', "np.where(x[:, 0, 0] > 3, 'trip', 'run')", [1, 0]),
        ('pick = "label"\ninput = "signal,time"', "(x[:, 0].max(axis=1) > 6).astype(int)", [1, 0]),
    ],
)
def test_a_python_model_gets_its_layout(tmp_path, model, source, expected):
    assert decide(tmp_path, model, source) == expected


@pytest.mark.parametrize("batch", ["n", 1])
def test_an_onnx_model_runs_with_a_free_or_fixed_batch(tmp_path, batch):
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, 2])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negate", *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert decide(tmp_path, 'onnx = "m.onnx"') == [0, 1]


def test_an_nnet_model_gives_the_known_advisory(acas_xu, tmp_path):
    signals = "".join(f'{name} = ""\n' for name in "abcde")
    (tmp_path / "net.toml").write_text(
        f'period = 1\nwindow = 1\ndecisions = [0, 1, 2, 3, 4]\n[signals]\n{signals}[model]\npick = "min"\n'
        f'nnet = "{acas_xu_files()["5_1"].resolve()}"'
    )
    example = np.array([[[5000, np.pi / 4, -np.pi / 2, 300, 100]]])
    assert load_system(tmp_path / "net.toml").decide(example, np.array([0])).tolist() == [4]


@pytest.mark.parametrize(
    ("model", "source", "error", "message"),
    [
        ("", None, InputError, "exactly one"),
        ('onnx = "absent.onnx"', None, ModelError, "cannot load"),
        ("", "x[:, 0]", ModelError, "not a score per decision"),
        ("", "x * np.nan", ModelError, "not a number"),
        ('pick = "label"', "x[:, 0]", ModelError, "the label 5"),
        ("", "1 / 0", ModelError, "division by zero"),
    ],
)
def test_a_bad_model_is_named(tmp_path, model, source, error, message):
    with pytest.raises(error, match=message):
        decide(tmp_path, model, source)
