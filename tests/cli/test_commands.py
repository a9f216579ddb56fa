import gzip
import io
import json
import shutil
import sqlite3
import subprocess
import sys
import tomllib
import zipfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from helpers.support import ROOT, fresh_windows, holds
from stlwatch.cli.main import main
from stlwatch.monitor.storage import archive
from stlwatch.monitor.storage.baseline_files import default_baseline_path

pytestmark = pytest.mark.usefixtures("cars")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replayed(cli, *arguments):
    return [json.loads(line) for line in cli("replay", *arguments, "--events", "-").splitlines()]


def test_the_demo_shows_anchors_and_then_drift(cli):
    printed = " ".join(cli("demo").split())
    healthy, faulty = printed.split("has a fault")
    assert "became gear" in healthy
    assert "Known anchor" in healthy
    assert "no drift: the signals behave" in healthy
    assert "speed reads as if multiplied by 1.61" in faulty


def test_the_acas_xu_demo_runs(cli, drones):
    assert "it reports drift:" in cli("demo", "acas-xu")


def test_every_format_replays_to_the_same_events(cli):
    runs = []
    for name in ("a.jsonl", "a.csv", "a.parquet"):
        cli("simulate", "transmission", "--streams", 40, "--decisions", "--out", name)
        runs.append(replayed(cli, "transmission", name, "--explain", 5))
    assert runs[0] == runs[1] == runs[2]
    assert Counter(event["type"] for event in runs[0]).keys() == {"decision", "uncovered", "explanation"}


def test_searches_are_capped_spread_and_the_same_with_two_workers(cli, drones):
    cli("simulate", "acas-xu", "--streams", 60, "--out", "a.jsonl")
    one, two = (replayed(cli, "acas-xu", "a.jsonl", "--explain", 20, "--workers", count) for count in (1, 2))
    assert one == two
    decisions = Counter(event["decision"] for event in one if event["type"] == "explanation")
    assert decisions == dict.fromkeys(drones.system.decisions, 4)


def test_anchors_learned_early_in_a_replay_watch_the_rest(cli, cars):
    fault = ("--fault", "heavy-foot", "--fault-from-stream", 500)
    cli("simulate", "transmission", "--streams", 1500, *fault, "--out", "a.jsonl")
    events = replayed(cli, "transmission", "a.jsonl", "--explain", 200)
    learned = {event["anchor"] for event in events if event["type"] == "explanation"}
    (drift,) = [event for event in events if event["type"] == "drift"]
    assert drift["time"] > 500
    assert learned & {name for event in events if event["type"] == "drift_updated" for name in event["anchors"]}


def test_files_of_format_1_still_open(cli, tmp_path):
    zipfile.ZipFile(ROOT / "tests" / "golden" / "format1.zip").extractall(tmp_path)
    (baseline,) = (tmp_path / "state").glob("baseline-*")
    for name, command in {"anchors": ("anchors", baseline), "events": ("query", "state", "--limit", 1000)}.items():
        then, now = json.loads((tmp_path / f"{name}.json").read_text()), json.loads(cli(*command, "--json"))
        assert all(old.items() <= new.items() for old, new in zip(then, now, strict=True))
    status = json.loads(cli("status", "state", "--json"))
    assert (status["samples"], status["drift"]["state"]) == (1800, "drift")
    decision = json.loads(cli("query", "state", "--type", "decision", "--json"))[0]
    assert json.loads(cli("explain", decision["id"], "--state", "state", "--json"))["status"] == "certified"
    cli("accept", "--state", "state", "--out", "new")


def test_a_stored_decision_gets_the_explanation_that_it_had_live(cli, drones):
    cli("simulate", "acas-xu", "--streams", 10, "--out", "a.jsonl")
    cli("replay", "acas-xu", "a.jsonl", "--explain", 3, "--state", "run", "--budget", 12)
    live = json.loads(cli("query", "--state", "run", "--type", "explanation", "--limit", 1, "--json"))[0]
    later = json.loads(cli("explain", live["decision_id"], "--state", "run", "--json", "--plot", "w.svg"))
    assert later.pop("seconds") > 0 and later == live
    assert live["summary"].split("\n")[0] in cli("query", "run", "--type", "explanation")
    assert "why it holds" in cli("status", "run")
    assert "earlier run" in cli("replay", "acas-xu", "a.jsonl", "--state", "run", fails=True)


def test_a_case_is_logged_and_its_search_drawn_growing(cli, tmp_path):
    result = json.loads(cli("explain", "--case", "thermostat", "--json", "--dag", "dag.gif", "--log-steps"))
    assert (result["status"], result["formula"]) == ("certified", "once[0,1](temperature > 20)")
    with Image.open(tmp_path / "dag.gif") as picture:
        first = np.asarray(picture.convert("L")) < 250
        picture.seek(picture.n_frames - 1)
        assert picture.n_frames > 4 and (np.asarray(picture.convert("L")) < 250).sum() > 2 * first.sum()


def test_a_rule_is_scored_as_a_fresh_fleet_would(cli, transmission):
    rule = "historically[0,1](speed > 45) and once[0,0](throttle < 0.5)"
    score = json.loads(cli("score", "transmission", rule, "--decision", 4, "--previous", 3, "--json"))
    windows, decisions, previous = fresh_windows(transmission, 4000, seed=3)
    matched = holds(rule, transmission.signals, windows) & (previous == "3")
    assert score["precision"] == pytest.approx((decisions[matched] == "4").mean(), abs=0.03)
    assert score["coverage"] == pytest.approx(matched.mean(), rel=0.1)


def test_a_users_system_is_learned_replayed_and_accepted(cli, tmp_path):
    pump = ROOT / "examples" / "pump" / "pump.toml"
    for name, *options in (("healthy.csv",), ("worn.csv", "--worn")):
        subprocess.run([sys.executable, pump.with_name("record.py"), name, *options], check=True)
    cli("learn", pump, "--from", "healthy.csv", "--out", "old.stlw", "--budget", 4)
    anchors = json.loads(cli("anchors", "old.stlw", "--json"))
    assert {anchor["decision"] for anchor in anchors} == {"run", "trip"} and "bar" in cli("anchors", "old.stlw")
    cli("learn", pump, "--from", "healthy.csv", "--out", "few.stlw", "--budget", 4, "--anchors", 2)
    assert len(json.loads(cli("anchors", "few.stlw", "--json"))) == 2 < len(anchors)
    old = (tmp_path / "old.stlw").read_bytes()

    def state(baseline, *options):
        printed = cli("replay", pump, "worn.csv", "--baseline", baseline, "--explain", "none", "--json", *options)
        return json.loads(printed)["drift"]["state"]

    assert state("old.stlw", "--state", "run") == "drift"
    assert "never replaced" in cli("accept", "--state", "run", "--out", "old.stlw", fails=True)
    cli("accept", "--state", "run", "--out", "new.stlw")
    assert state("new.stlw") == "no-drift" and (tmp_path / "old.stlw").read_bytes() == old


def test_a_baseline_of_another_model_or_format_is_refused(cli, transmission, tmp_path):
    cli("simulate", "transmission", "--streams", 2, "--out", "a.jsonl")
    stored = archive.from_bytes(default_baseline_path(transmission).read_bytes())
    stored["traffic"]["decisions"][::3] = 0
    for message in ("another model", "upgrade stlwatch"):
        (tmp_path / "b").write_bytes(archive.to_bytes(stored))
        assert message in cli("replay", "transmission", "a.jsonl", "--baseline", "b", fails=True)
        stored["manifest"]["format"] = 99
    cli("replay", "transmission", "a.jsonl", "--state", "run")
    sqlite3.connect(tmp_path / "run" / "stlwatch.db").execute("PRAGMA user_version = 99").connection.close()
    assert "format 99" in cli("query", "run", fails=True)


def test_users_text_stays_text(cli, tmp_path):
    name = "'); DROP TABLE events; --\x1b[2J[bold]"
    (tmp_path / "a.jsonl").write_text(json.dumps({"stream": name, "time": 0, "rpm": 0, "speed": 99, "throttle": 0}))
    cli("replay", "transmission", "a.jsonl", "--state", "run")
    assert json.loads(cli("query", "run", "--stream", name, "--json"))[0]["stream"] == name
    assert "\x1b" not in (printed := cli("query", "run")) and "[bold]" in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("replay boat a.jsonl", "no system is named"),
        ("replay transmission absent.csv", "absent.csv: No such file"),
        ("replay transmission .", "has no records"),
        ("replay transmission empty.jsonl", "no records"),
        ("replay transmission junk.jsonl", "junk.jsonl:1: not valid JSON"),
        ("replay transmission a.jsonl --explain some", "--explain"),
        ("replay transmission a.jsonl --engine fast", "--engine"),
        ("replay transmission a.jsonl --precision 95", "--precision"),
        ("replay transmission a.jsonl --column speed", "NAME=VALUE"),
        ("replay transmission a.jsonl --events a.jsonl", "overwritten"),
        ("replay transmission a.jsonl --baseline a.jsonl", "not a baseline"),
        ("replay transmission a.jsonl --bogus", "--bogus"),
        ("replay junk.toml a.jsonl", "not TOML"),
        ("simulate transmission", "--out"),
        ("simulate transmission --streams 0 --out b.jsonl", "--streams"),
        ("simulate transmission --streams x --out b.jsonl", "--streams"),
        ("simulate transmission --fault rust --out b.jsonl", "trailer"),
        ("simulate transmission --out no/b.jsonl", "folder does not exist"),
        ("simulate transmission --fault-share 0.5 --out b.jsonl", "need a --fault"),
        ("simulate transmission --start 1.8e18 --out b.jsonl", "--start in seconds"),
        ("simulate transmission --kafka localhost", "HOST:PORT"),
        ("simulate transmission --kafka 127.0.0.1:1", "is the broker running"),
        ("serve transmission --kafka host:99999", "HOST:PORT"),
        ("serve transmission --kafka 127.0.0.1:1 --topic a/b", "cannot name a topic"),
        ("learn transmission --from a.jsonl --out b", "record at least"),
        ("query --url 127.0.0.1:1", "no service answers"),
        ("query --url http://[bad", "not an address"),
        ("query --state .", "not a state folder"),
        ("explain --case alarm9", "alarm1"),
        ("explain --case passing --plot p.doc", ".png"),
        ("explain --case passing --plot p.svg --dag p.svg", "same file"),
        ("score transmission gear>1 --decision 1", "no signal is named"),
        ("score transmission once[0,9](rpm>1) --decision 1", "looks past"),
    ],
)
def test_bad_input_gives_one_line(cli, tmp_path, command, message):
    cli("simulate", "transmission", "--streams", 1, "--steps", 5, "--out", "a.jsonl")
    for name, text in (("empty.jsonl", ""), ("junk.jsonl", "junk"), ("junk.toml", "junk")):
        (tmp_path / name).write_text(text)
    (line,) = cli(*command.split(), fails=True).splitlines()
    assert line.startswith("stlwatch: ") and message in line


def test_a_simulation_is_written_in_the_form_that_its_name_says(cli, tmp_path):
    simulate = ("simulate", "transmission", "--streams", 2, "--steps", 3, "--out")
    for name in ("a.jsonl", "a.csv", "a.CSV.gz", "a.tsv"):
        cli(*simulate, name)
    assert cli(*simulate, "-") == (tmp_path / "a.jsonl").read_text() and not (tmp_path / "-").exists()
    assert gzip.decompress((tmp_path / "a.CSV.gz").read_bytes()) == (tmp_path / "a.csv").read_bytes()
    assert (tmp_path / "a.tsv").read_text().startswith("stream\ttime\trpm")


def test_a_simulation_spares_its_systems_file_and_needs_a_simulator(cli, tmp_path):
    shutil.copytree(ROOT / "examples" / "pump", tmp_path / "pump")
    assert "overwritten" in cli("simulate", "pump/simulated.toml", "--out", "pump/simulated.toml", fails=True)
    assert "no simulator" in cli("simulate", "pump/pump.toml", "--fault", "list", fails=True)


def test_the_wheel_holds_every_module_under_one_name(tmp_path):
    subprocess.run([sys.executable, "-m", "uv", "build", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
    packed = {name for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist() if ".dist-info" not in name}
    for package in ("monitor", "explainer", "simulators", "networks"):
        sources = [path for path in (ROOT / package).rglob("*") if path.suffix in (".py", ".json")]
        assert {f"stlwatch/{path.relative_to(ROOT)}" for path in sources} <= packed
    assert {name.split("/")[0] for name in packed} == {"stlwatch"}


def test_the_version_is_the_projects(cli):
    assert (
        cli("--version") == f"stlwatch {tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']['version']}\n"
    )


def test_text_that_the_locale_lacks_is_escaped(cli, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("stream,time,x\n\u6e29,0,1\n\u6e29,1,5\n", encoding="utf-8")
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    with pytest.raises(SystemExit):
        main(["check", "x < 2", str(tmp_path / "t.csv")])
    assert b"\\u6e29" in output.buffer.getvalue()
