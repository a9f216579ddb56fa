import json
from xml.etree import ElementTree

import numpy as np
import pytest

from helpers.toml_systems import described
from stlwatch.cli.main import main

PRESSURE, FLOW = np.random.default_rng(0).uniform(0, 10, (2, 12_000)).round(3)
WRONG = (FLOW > 8) & (PRESSURE < 6)
MODEL = '[model]\npython = "model:decide"\n[requirements]\nsafe = "pressure < 9.99"\n'


def pump(folder, top):
    return described(folder, MODEL, code=f"def decide(x): return x[:, 0] >= {top}")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gates")
    said = np.where((PRESSURE >= 6) | WRONG, "trip", "run")
    rows = (f"{at / 10},{p},{f},{d}\n" for at, (p, f, d) in enumerate(zip(PRESSURE, FLOW, said, strict=True)))
    (folder / "log.csv").write_text("time,pressure,flow,decision\n" + "".join(rows))
    return pump(folder / "old", 6), pump(folder / "new", 7), folder / "log.csv"


@pytest.fixture
def run(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return exit.value.code, *capsys.readouterr()

    return call


def test_a_diff_past_its_limit_exits_with_3_and_writes_junit(files, run, tmp_path):
    differing = ((PRESSURE >= 6) & (PRESSURE < 7)).sum()
    limits = f"in-traffic:{differing},in-traffic:{differing - 1},in-traffic:50%,rule"
    code, out, _ = run("diff", *files, "--fail-on", limits, "--junit", tmp_path / "junit.xml")
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert code == 3
    assert f"FAILED in-traffic:{differing - 1}: {differing:,} of 12,000 windows" in out
    assert [[part.tag for part in case] for case in cases] == [[], ["failure"], [], ["skipped"]]


def test_a_replay_says_which_limits_failed_and_where_the_mismatches_are(files, run, tmp_path):
    limits = f"mismatch:{WRONG.sum()},mismatches:1%,violation,unknown,rejected,drift"
    events = tmp_path / "events.jsonl"
    code, out, _ = run("replay", files[0], files[2], "--explain", 0, "--fail-on", limits, "--json", "--events", events)
    status, at = json.loads(out), WRONG.argmax()
    mismatch = next(event for event in map(json.loads, events.read_text().splitlines()) if event["type"] == "mismatch")
    assert code == 3
    assert [gate["outcome"] == "passed" for gate in status["gates"]] == [True, False, False, True, True, False]
    assert mismatch["signals"] == {"pressure": PRESSURE[at], "flow": FLOW[at]}
    assert set(status["mismatch_rules"][0]["formula"].split(" and ")) == {
        "once[0,0](flow > 8)",
        "once[0,0](pressure < 6)",
    }


def test_a_job_that_can_judge_nothing_does_not_pass(files, run):
    assert run("diff", files[0], files[0], files[2], "--fail-on", "rule")[0] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fail-on", "drfit"], "choose from drift"),
        (["--fail-on", "mismatch:0.5"], "a whole count or a percentage"),
        (["--fail-on", "mismatch:0,5%"], "a decimal point"),
        (["--fail-on", "mismatch:101%"], "a whole count or a percentage"),
        (["--fail-on", ""], "choose from drift"),
        (["--junit", "junit.xml"], "give some with --fail-on"),
    ],
)
def test_a_bad_limit_is_refused(files, cli, options, message):
    assert message in cli("replay", files[0], files[2], *options, fails=True)


def test_junit_does_not_overwrite_the_trace(files, cli):
    assert "a path of its own" in cli("diff", *files, "--fail-on", "rule", "--junit", files[2], fails=True)
