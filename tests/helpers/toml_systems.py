"""Small systems in TOML files, for tests."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from stlwatch.simulators.catalog import load_system

PUMP = '[signals]\npressure = "bar"\nflow = "L/min"\n'


def described(folder, body, decisions='["run", "trip"]', window=3, signals=PUMP, code=None):
    """The path of a system's file. `code` becomes model.py beside it."""
    folder.mkdir(exist_ok=True)
    if code:
        (folder / "model.py").write_text(f"import numpy as np\n{code}\n")
    path = folder / "pump.toml"
    path.write_text(f"period = 0.1\nwindow = {window}\ndecisions = {decisions}\n{signals}{body}\n", encoding="utf-8")
    return path


def loaded(*arguments, **keywords):
    return load_system(described(*arguments, **keywords))


def decided(system, windows):
    return [system.decisions[at] for at in system.decide(np.asarray(windows, float), np.zeros(len(windows), int))]


def scored(system, windows):
    return system.model.scores(np.asarray(windows, float)[:, -system.depth :], np.zeros(len(windows), int))


def write_graph(path, nodes, inputs, outputs, kind=TensorProto.FLOAT, opset=17, **weights):
    """`nodes` are (operator, inputs, output[, attributes]); `inputs` and `outputs` give each name's shape."""
    ends = [
        [helper.make_tensor_value_info(name, kind, shape) for name, shape in end.items()] for end in (inputs, outputs)
    ]
    made = [helper.make_node(node[0], node[1].split(), [node[2]], **(node[3] if node[3:] else {})) for node in nodes]
    graph = helper.make_graph(made, "test", *ends, [numpy_helper.from_array(v, k) for k, v in weights.items()])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    path.write_bytes(model.SerializeToString())
