import subprocess
import sys

import numpy as np
import onnx

from relu_networks import network_of, nnet_text, scores_of
from stlwatch.networks.graphs import to_onnx
from stlwatch.networks.runtime import Session

NETWORK = network_of([[[1, -2], [3, 0.5], [-1, 1]], [[1, 2, 3]]], [[0, 1, -1], [0.5]], clamp=2)
CONVERT = """
import sys
from pathlib import Path
from stlwatch.networks.graphs import to_onnx
from stlwatch.networks.nnet import read_nnet
graph = to_onnx(read_nnet(Path(sys.argv[1])))
assert "onnx" not in sys.modules and "ml_dtypes" not in sys.modules
import onnx
sys.stdout.buffer.write(onnx.load_from_string(graph).SerializeToString())
"""


def test_a_network_becomes_a_valid_graph_without_the_slow_import_of_onnx(tmp_path):
    (tmp_path / "small.nnet").write_text(nnet_text(NETWORK))
    graph = subprocess.check_output([sys.executable, "-c", CONVERT, tmp_path / "small.nnet"])
    assert graph == to_onnx(NETWORK)
    onnx.checker.check_model(graph, full_check=True)
    points = np.random.default_rng(0).normal(0, 2, (50, 2))
    np.testing.assert_allclose(Session(graph)(points), scores_of(NETWORK, points), atol=1e-5)
