import json

import numpy as np
import pytest

from helpers.support import ROOT
from stlwatch.cli.main import main

GOLDEN = ROOT / "tests" / "golden" / "attribution"
MODEL, RECORD = GOLDEN / "dense-older-free.onnx", np.load(GOLDEN / "captum.npz")


@pytest.fixture
def windows(tmp_path):
    np.save(tmp_path / "windows.npy", RECORD["dense.windows"])
    return tmp_path / "windows.npy"


@pytest.mark.parametrize("method", ["saliency", "ig", "deeplift", "lime", "shap"])
def test_each_method_needs_only_a_model_and_windows(cli, windows, tmp_path, method):
    assert "Wrote" in cli("attribute", MODEL, windows, "--method", method, "--out", tmp_path / "values")
    values = np.load(tmp_path / "values")
    assert values.shape == (3, 5, 2) and values.any(axis=(1, 2)).all()
    if method in ("deeplift", "shap"):
        np.testing.assert_allclose(values.sum(axis=(1, 2)), RECORD["dense.change_zero"], atol=1e-6)


@pytest.mark.parametrize("saved", [lambda w: w.astype(">f8"), np.asfortranarray], ids=["big-endian", "fortran"])
def test_options_and_other_ways_to_save_an_array(cli, tmp_path, saved):
    np.save(tmp_path / "w.npy", saved(RECORD["dense.windows"]))
    np.save(tmp_path / "start.npy", RECORD["dense.reference"])
    files = ["--reference", tmp_path / "start.npy", "--out", tmp_path / "o.npy", "--plot", tmp_path / "o.svg"]
    found = json.loads(
        cli("attribute", MODEL, tmp_path / "w.npy", "--method", "IG", "--signals", "p, q", "--json", *files)
    )
    np.testing.assert_allclose(np.load(tmp_path / "o.npy"), RECORD["dense.ig_other"], atol=1e-6)
    assert [each["target"] for each in found["windows"]] == RECORD["dense.scores"].argmax(axis=1).tolist()
    assert "Integrated Gradients" in (tmp_path / "o.svg").read_text()


def test_rank_reports_every_method_and_why_one_is_left_out(cli, windows):
    found = json.loads(cli("rank", MODEL, windows, "--samples", 100, "--json"))
    assert {row["method"] for row in found["methods"]} == {"saliency", "ig", "deeplift", "lime", "shap", "random"}
    assert "at least 16 windows" in found["notes"][0]
    assert "over random" in cli("rank", MODEL, windows, "--methods", "IG", "--bins", "Decile", "--most", 1)


def test_mistakes_get_one_line_and_lose_nothing(cli, windows, tmp_path):
    np.save(tmp_path / "turned.npy", np.ones((3, 2, 5)))
    np.save(tmp_path / "holed.npy", np.array([[[1, np.nan]] * 5]))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "text.onnx").write_text("1,2,3\n")
    for arguments, message in [
        ([MODEL, windows, "--out", windows], "would be overwritten"),
        ([MODEL, tmp_path / "turned.npy"], "takes windows of shape (5, 2), not (2, 5)"),
        ([MODEL, tmp_path / "holed.npy"], "holed.npy[0, 0, 1] is not a finite number"),
        ([MODEL, tmp_path / "objects.npy"], "numpy.save"),
        ([MODEL, tmp_path / "text.onnx"], "numpy.save"),
        ([tmp_path / "text.onnx", windows], "ONNX"),
        ([tmp_path / "none.onnx", windows], "No such file"),
        ([MODEL, windows, "--steps", 0], "--steps"),
        ([MODEL, windows, "--previous", "1"], "only to a system"),
        (["transmission", windows], "4 rows of rpm, speed, throttle"),
        ([MODEL], "give either"),
    ]:
        error = cli("attribute", *arguments, fails=True)
        assert message in error and error.count("\n") == 1
    np.testing.assert_array_equal(np.load(windows), RECORD["dense.windows"])


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_never_give_a_traceback(windows, tmp_path):
    rng, codes = np.random.default_rng(0), set()
    for turn in range(80):
        files = [MODEL, windows]
        content = bytearray(files[turn % 2].read_bytes())
        content[rng.integers(min(len(content), 128 if turn % 2 else 10**6))] = rng.integers(256)
        files[turn % 2] = tmp_path / f"damaged{turn}{files[turn % 2].suffix}"
        files[turn % 2].write_bytes(content[: rng.integers(len(content)) if turn % 5 == 0 else None])
        with pytest.raises(SystemExit) as exit:
            main(["attribute", *map(str, files)])
        codes.add(exit.value.code)
    assert codes == {0, 1}


def test_a_stored_decision_shows_its_anchor_beside_its_weights(cli, cars, tmp_path):
    trace, state, events = tmp_path / "trace.csv", tmp_path / "state", tmp_path / "events.jsonl"
    cli("simulate", "transmission", "--streams", 2, "--steps", 40, "--out", trace)
    cli("replay", "transmission", trace, "--state", state, "--events", events, "--explain", "none")
    event = [each for each in map(json.loads, events.read_text().splitlines()) if each["type"] == "decision"][-1]
    stored = ["attribute", "--state", state, "--decision", event["id"]]
    found = json.loads(cli(*stored, "--method", "lime", "--json", "--out", tmp_path / "o.npy"))
    assert found["explanation"]["decision"] == event["decision"]
    assert np.load(tmp_path / "o.npy").tolist() == found["values"]
    assert "typical baseline window" in cli(*stored, "--plot", tmp_path / "o.png")


def test_a_system_takes_windows_of_its_signals(cli, cars, tmp_path):
    np.save(tmp_path / "w.npy", [[[3000, 60, 0.2]] * 4, [[3000, 55, 0.2]] * 4])
    assert "the first gives 4" in cli("attribute", "transmission", tmp_path / "w.npy", "--out", tmp_path / "o.npy")
    assert np.abs(np.load(tmp_path / "o.npy")).reshape(2, -1).argmax(axis=1).tolist() == [10, 10]
