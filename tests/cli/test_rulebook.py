import hashlib
import re
import shutil
import tarfile

import numpy as np
import pytest
from playwright.async_api import async_playwright

from helpers.browsing import program
from helpers.support import ROOT
from stlwatch import System, check, learn, load_system
from stlwatch.api.baseline import Baseline
from stlwatch.monitor.core.baseline.provenance import provenance_rows
from stlwatch.monitor.storage.baseline_files import default_baseline_path

LEVELS = np.random.default_rng(0).choice(np.r_[-2:0.3:0.01, 0.7:2:0.01], 12_000).round(2)
# The score of "on" is relu(level), against 0.55.
NETWORK = "2,1,2,2", "1,1,2", "0", "-9", "9", "0,0", "1,1", "1", "0", "0", "1", "0.55", "0"
DESCRIPTION = 'period = 1\ndecisions = ["off", "on"]\nsignals = ["level"]\n[model]\n'


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def tank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tank")
    (folder / "tank.nnet").write_text(",\n".join(NETWORK) + ",\n")
    (folder / "tank.toml").write_text(DESCRIPTION + 'nnet = "tank.nnet"')
    (folder / "log.csv").write_text("time,level\n" + "".join(f"{at},{level}\n" for at, level in enumerate(LEVELS)))
    learn(folder / "tank.toml", folder / "log.csv").save(folder / "tank.stlw")
    return folder


def rulebook(cli, baseline, path, *options):
    cli("anchors", baseline, "--report", path, *options)
    return path.read_text()


def test_it_has_a_proof_of_each_rule_that_is_true_and_a_counter_example_to_each_other(tank, cli, tmp_path):
    rules = re.findall(r"^- .*\(a-.*(?:\n  .*)+", rulebook(cli, tank / "tank.stlw", tmp_path / "book.md"), re.MULTILINE)
    assert rules
    for rule in rules:
        side, edge = re.search(r"when level ([<>]) ([-\d.]+?)\.\*\*", rule).groups()
        is_true = float(edge) >= 0.55 if side == ">" else float(edge) <= 0.55
        assert ("**Proved**" in rule, "Counter-example, found by the verifier" in rule) == (is_true, not is_true)


def test_its_formulas_are_requirements_that_the_traffic_meets(tank, cli, tmp_path):
    for formula in re.findall(r"`(.+)`", rulebook(cli, tank / "tank.stlw", tmp_path / "book.md")):
        assert check(formula, tank / "log.csv", system=load_system(tank / "tank.toml"))["holds"].all()


def test_it_counts_the_changes_and_the_reversals(tank, cli, tmp_path):
    # Independent samples that are "on" with the chance p undo a change with the chance 1/2, whatever p is.
    text = rulebook(cli, tank / "tank.stlw", tmp_path / "book.md")
    assert float(re.search(r"\(([\d.]+) %\) only undo", text)[1]) == pytest.approx(50, abs=4)


def test_every_output_names_its_model_and_data(tank, cli, tmp_path):
    system, trace, baseline = tank / "tank.toml", tank / "log.csv", tank / "tank.stlw"
    cli("replay", system, trace, "--baseline", baseline, "--explain", 0, "--report", tmp_path / "report.html")
    outputs = (
        cli("anchors", baseline),
        cli("diff", system, system, trace),
        rulebook(cli, baseline, tmp_path / "book.html"),
        (tmp_path / "report.html").read_text(),
    )
    for output in outputs:
        assert all(sha256(file) in output for file in (system, trace, tank / "tank.nnet"))
        assert "precision 0.95" in output


def test_many_files_get_the_hash_of_their_sorted_hashes():
    (row,) = provenance_rows({"data": {name: name * 64 for name in "edcba"}})
    assert row == ("Data: 5 files", hashlib.sha256("".join(f"{c * 64}\n" for c in "abcde").encode()).hexdigest())


def test_a_baseline_of_an_earlier_release_says_not_recorded(cli, tmp_path):
    with tarfile.open(ROOT / "tests/golden/release_0_3_0/transmission.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert "| Model | not recorded |" in rulebook(cli, next(tmp_path.rglob("*.stlw")), tmp_path / "book.md")


def test_a_network_that_has_changed_since_proves_nothing(tank, cli, tmp_path):
    copy = shutil.copytree(tank, tmp_path / "copy")
    learn(copy / "tank.toml", copy / "log.csv").save(copy / "tank.stlw")
    (copy / "tank.nnet").write_text(",\n".join(NETWORK).replace("0.55", "0.6") + ",\n")
    assert "of the network" not in rulebook(cli, copy / "tank.stlw", tmp_path / "book.md")


def test_a_baseline_does_not_say_where_its_files_were(tank):
    assert tank.name.encode() not in (tank / "tank.stlw").read_bytes()


def test_its_system_is_found_in_the_working_folder(tank, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tank)
    assert "**Proved**" in rulebook(cli, shutil.copy(tank / "tank.stlw", tmp_path), tmp_path / "book.md")


def test_it_runs_no_code_that_a_baseline_names(tank, cli, tmp_path):
    (tmp_path / "model.py").write_text("open(__file__ + '.ran', 'w').close()\ndef decide(x): return x[:, 0] > 0.5")
    (tmp_path / "tank.toml").write_text(DESCRIPTION + 'python = "model:decide"')
    learn(tmp_path / "tank.toml", tank / "log.csv").save(tmp_path / "tank.stlw")
    (tmp_path / "model.py.ran").unlink()
    assert "when level >" in rulebook(cli, tmp_path / "tank.stlw", tmp_path / "book.md")
    assert not (tmp_path / "model.py.ran").exists()


def test_names_stay_text(tmp_path):
    name = "<b>x</b> *y* [z](u) `|` _w_"
    system = System(signals=[name], period=1, decisions=["<i>", "![a](b)"], model=lambda x: x[:, 0] > 0.5, name=name)
    learn(system, LEVELS[:, None]).write_rulebook(tmp_path / "book.html")
    page = (tmp_path / "book.html").read_text()
    assert "<td>&lt;b&gt;x&lt;/b&gt; *y* [z](u) `|` _w_</td>" in page
    assert not re.search(r"<(b|i|a|em|img)\b", page)


async def test_a_bundled_system_prints_on_four_pages(baseline, tmp_path):
    system = baseline.system
    Baseline(baseline, file=default_baseline_path(system)).write_rulebook(tmp_path / "book.html")
    async with async_playwright() as playwright:
        page = await (await playwright.chromium.launch(executable_path=program("chromium"))).new_page()
        await page.goto((tmp_path / "book.html").as_uri())
        pages = len(re.findall(rb"/Type /Page\b", await page.pdf(format="Letter")))
    assert 1 <= pages <= 4
