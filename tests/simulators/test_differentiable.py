import numpy as np
import pytest

from helpers.support import ROOT
from stlwatch.monitor.query.attribution import methods_for
from stlwatch.simulators.catalog import load_system

GOLDEN = ROOT / "tests" / "golden" / "attribution"
RECORD = np.load(GOLDEN / "captum.npz")


def system_of(folder, model, window, *lines):
    head = [
        "period = 1",
        f"window = {window}",
        'decisions = ["a", "b", "c"]',
        "[signals]",
        'p = ""',
        'q = ""',
        'r = ""',
    ]
    (folder / "system.toml").write_text("\n".join([*head, "[model]", f"onnx = '{GOLDEN / model}.onnx'", *lines]))
    return load_system(folder / "system.toml")


@pytest.mark.parametrize(("model", "order"), [("dense-default-1", "time,signal"), ("strided-older-1", "signal,time")])
def test_a_systems_gradient_follows_its_choice_order_and_scaling_of_signals(tmp_path, model, order):
    windows, slopes, scores = (RECORD[f"{model.split('-')[0]}.{key}"] for key in ("windows", "gradient", "scores"))
    if order == "signal,time":
        windows, slopes = windows.swapaxes(1, 2), slopes.swapaxes(1, 2)
    feed = [f'input = "{order}"', 'signals = ["r", "p"]', "mean = [100, -3]", "scale = [20, 0.5]"]
    system = system_of(tmp_path, model, windows.shape[1], *feed)
    raw = np.stack([windows[0, :, 1] * 0.5 - 3, windows[0, :, 0], windows[0, :, 0] * 20 + 100], axis=1)
    network, decision = system.differentiable(0, raw), scores[0].argmax()
    np.testing.assert_allclose(network.scores(raw[None])[0], scores[0], atol=1e-5)

    # Captum's gradient is of one score, which is a lead plus its rival's.
    rival = np.zeros((1, 3))
    rival[0, decision - 1] = 1
    lead = network.of_lead(decision, decision - 1)(raw[None], np.ones((1, 1)))[0]
    rivals = network.gradients(RECORD[f"{model.split('-')[0]}.windows"][:1], rival)[0]
    expected = (slopes[0] - (rivals.T if order == "signal,time" else rivals)) / [20, 0.5]
    np.testing.assert_allclose(lead[:, [2, 0]], expected, atol=1e-6)
    assert not lead[:, 1].any()


def test_gradients_are_offered_only_where_the_network_gives_the_systems_own_scores(tmp_path):
    assert "deeplift" in methods_for(load_system(ROOT / "examples" / "attribution" / "co2.toml"))
    feed = ['input = "time,signal"', 'signals = ["p", "q"]']
    assert methods_for(system_of(tmp_path, "dense-default-1", 5, *feed, "labels = [2, 0, 1]")) == ["shap", "lime"]


def test_vertcas_is_differentiated_in_the_network_of_its_previous_advisory(data):
    data("vertcas/VertCAS_pra04_v4_45HU_200.nnet")
    system, windows = load_system("vertcas"), np.array([[[300.0, 5, -10, 20]], [[-900, 0, 0, 2]]])
    scores = system.model.scores(windows, np.array([3, 3]))
    flows = system.differentiable(3, windows[0]).of_lead(0, 3)(windows[:1], np.ones((1, 1)), windows[1:])
    assert (flows * (windows[0] - windows[1])).sum() == pytest.approx(np.subtract(*scores[:, 0] - scores[:, 3]), 1e-3)
