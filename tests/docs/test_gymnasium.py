import os
import re

import pytest

from helpers.support import ROOT

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorials/gymnasium.md").read_text(), re.DOTALL)


def test_the_monitoring_code_is_at_most_ten_lines():
    assert len([line for line in BLOCKS[1].splitlines() if line.strip()]) <= 10


def test_the_tutorial_explains_a_decision_reports_the_longer_pole_and_writes_no_file(tmp_path, monkeypatch, capsys):
    pytest.importorskip("gymnasium")
    monkeypatch.chdir(tmp_path)
    exec(BLOCKS[0] + BLOCKS[1], names := {})
    assert "explanation [run-100" in capsys.readouterr().out
    events = names["events"]
    first_longer = next(at for at, event in enumerate(events) if event.stream == "run-110")
    assert not events[:first_longer].of_type("drift")
    assert events.of_type("drift")[0].signals[0] in ("spin", "speed")

    exec(BLOCKS[2], names)
    assert names["monitor"].status().requirements["not-saturated"]["fails"] > 0
    assert not os.listdir()
