import json

import numpy as np
import pytest

import stlwatch
from stlwatch.api.rules import Rules
from stlwatch.explainer.regions.ranges import range_score
from stlwatch.explainer.regions.table import Scale, domination
from stlwatch.monitor.inputs.tables import read_table


@pytest.fixture(scope="module")
def auto93(data):
    return read_table(data("tables/auto93.csv"))


def with_cylinders(table, count):
    column = table.inputs[0]
    return column.values == column.symbols.index(count)


def test_auto93_has_the_published_means(auto93):
    for rows, size, means in (
        (np.ones(398, bool), 398, (2970.42, 15.57, 23.84)),
        (with_cylinders(auto93, "4"), 204, (2308.13, 16.60, 29.51)),
        (with_cylinders(auto93, "8"), 103, (4114.72, 12.96, 14.95)),
    ):
        assert rows.sum() == size
        assert list(auto93.mean_goals(np.flatnonzero(rows)).values()) == pytest.approx(means, abs=0.005)


def test_better_and_the_range_score_have_the_originals_values(auto93):
    best, worst = Scale(auto93.goals)(np.array([[2030.09, 17.05, 40.29], [4665.00, 11.88, 10.00]]))
    directions = np.array(auto93.directions)
    assert (domination(best, worst, directions), domination(worst, best, directions)) == pytest.approx(
        (1.2260, 0.8197), abs=2e-4
    )
    wanted, four = auto93.goals[2].values >= 40, with_cylinders(auto93, "4")
    b, r = four[wanted].mean(), four[~wanted].mean()
    assert (wanted.sum(), b, r, range_score(b, r)) == pytest.approx((36, 0.9444, 0.4696, 0.6308), abs=1e-4)


def test_auto93_gives_the_published_lesson_on_any_seed(auto93):
    runs = [Rules(auto93, seed=seed) for seed in range(60)]

    def median(pick):
        return np.median([list(pick(run).goals.values()) for run in runs], axis=0)

    assert {len(run.leaves) for run in runs} == {16}
    assert {str(run.worst.rules[0].condition) for run in runs} == {"cylinders = 8"}
    assert {run.worst.rules[0].rows for run in runs} == {103}
    assert {run.best.rules[0].condition.column for run in runs} <= {"horsepower", "displacement", "model"}
    assert median(lambda run: run.best_leaf) == pytest.approx([2043, 18.4, 37.6], rel=0.05)
    weight, _, mpg = median(lambda run: run.worst_leaf)
    assert weight > 4100 and mpg < 15
    weight, _, mpg = median(lambda run: run.best.rules[0])
    assert weight < 2680 and mpg > 28


def test_from_the_best_car_the_thing_to_watch_is_eight_cylinders(auto93):
    found = Rules(auto93, cluster_on="inputs")
    hazard = found.watch(int(found.best_leaf.members[0]), to_worst=True)[0]
    assert (str(hazard.condition), hazard.met) == ("cylinders = 8", False)
    assert found.plan(int(found.best_leaf.members[0])) == []


@pytest.fixture
def oven(tmp_path):
    """Quality is high only between 150 and 200 degrees. Nothing else matters."""
    rng = np.random.default_rng(0)
    heat = rng.integers(100, 300, 2000)
    rows = zip(
        heat, rng.choice(["a", "b"], 2000), 10 * ((heat > 150) & (heat <= 200)) + rng.random(2000).round(2), strict=True
    )
    path = tmp_path / "oven.csv"
    path.write_text("heat,line,quality\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    return path


def test_advice_follows_a_planted_effect(oven):
    found = stlwatch.rules(oven, maximise="Quality")
    change = found.plan({"heat": 280, "line": "A"}, changeable=["heat"], to_best=True)[0]
    assert 150 < change.proposed <= 200 and change.current == 280 and change.expected["quality"] > 8
    for row in range(20):
        safe = found.safe_ranges(row)["heat"]
        for hazard in found.watch(row):
            assert hazard.condition.column != "heat" or not hazard.condition.matches(np.array(safe)).any()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace("\n", "\r\n"),
        lambda text: "\ufeffOven runs, 2026\n\n" + text.replace("\n", "\n\n", 5) + ",,\n",
        lambda text: '"' + text.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
        lambda text: text.replace("quality\n", "quality\n[C],,(m2)\n") + "Source: the lab\n",
        lambda text: text.replace("heat,line,quality", "$heat,line,>quality"),
    ],
)
def test_a_table_saved_another_way_gives_the_same_rules(cli, oven, resave):
    expected = cli("rules", oven, "--maximise", "quality", "--row", 3, "--json")
    oven.write_bytes(resave(oven.read_text()).encode())
    assert cli("rules", oven, "--maximise", "quality", "--row", 3, "--json") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,4\n", "no column is a goal"),
        ("$a,>b\n1,2\nx,4\n", r't.csv:3: "a" is \'x\', not a number'),
        ("$a,>b\n1,2\n1,2,3\n2,2\n", "t.csv:3: more cells"),
        ("$a;>b\n1,234;2\n2,500;4\n", "decimal mark or group thousands"),
        ("$a,a,>b\n1,2,3\n1,2,3\n", "two columns"),
        ("$a,>b\n1,?\n2,?\n", "has no values"),
        ("$a,>b\n1,2\nlow,high\n3,4\n", "t.csv:3: .*not a number"),
        ("", "no header"),
    ],
)
def test_a_bad_table_is_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(stlwatch.StlwatchError, match=message):
        stlwatch.rules(tmp_path / "t.csv")


def test_no_row_is_left_out_in_silence(tmp_path):
    (tmp_path / "t.csv").write_text("id,>b,c\n#1,2,\nx,NA,red\nSecond shift\ny,4,red\nSource: the lab\n")
    with pytest.warns(UserWarning, match="left out lines 4, 6,"):
        assert len(read_table(tmp_path / "t.csv")) == 3


@pytest.mark.parametrize("name", ["auto93", "nasa93dem", "ss-a"])
def test_the_command_accounts_for_every_row(cli, data, name):
    path = data(f"tables/{name}.csv")
    report, rows = json.loads(cli("rules", path, "--json")), len(path.read_text().splitlines()) - 1
    assert sum(leaf["rows"] for leaf in report["leaves"]) == rows
    for side in ("best", "worst"):
        assert {"column", "rows", "goals"} <= set(report[side][0])
        assert sum(rule["rows"] for rule in report[side]) + report[f"{side}_otherwise"]["rows"] == rows
    assert "<- best" in cli("rules", path, "--row", 1)
