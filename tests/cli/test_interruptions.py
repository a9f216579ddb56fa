import os
import stat
from pathlib import Path

import pytest

from stlwatch.cli.common.outputs import JsonLinesSink
from stlwatch.monitor.inputs.formats import writers

SIMULATE = ["simulate", "transmission", "--streams", 2, "--out"]
REPLAY = ["replay", "transmission", "t.csv", "--explain", "none"]


@pytest.fixture(autouse=True)
def trace(cli, cars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli(*SIMULATE, "t.csv")


def interrupting(function):
    def interrupted(*arguments):
        function(*arguments)
        raise KeyboardInterrupt

    return interrupted


@pytest.mark.parametrize("command", [SIMULATE, [*REPLAY, "--events"]])
def test_ctrl_c_leaves_the_earlier_file_and_no_other(cli, monkeypatch, command):
    Path("out").write_text("earlier")
    monkeypatch.setattr(writers, "write_frame", interrupting(writers.write_frame))
    monkeypatch.setattr(JsonLinesSink, "write", interrupting(JsonLinesSink.write))
    cli(*command, "out", fails=True)
    assert Path("out").read_text() == "earlier"
    assert sorted(os.listdir()) == ["out", "t.csv"]


def test_a_replaced_file_keeps_its_link_and_its_permissions(cli):
    Path("private").touch(0o600)
    Path("link").symlink_to("private")
    cli(*SIMULATE, "link")
    assert Path("private").read_text().count("\n") == 120
    assert stat.S_IMODE(Path("private").stat().st_mode) == 0o600


def test_a_pipe_is_written_and_not_replaced(cli):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    cli(*SIMULATE, "pipe")
    assert os.read(reader, 1 << 16).count(b"\n") == 120
    os.close(reader)


READERS = [["query", "run"], ["status", "run"], ["accept", "--state", "run", "--out", "b.stlw"]]


def test_an_interrupted_replays_folder_is_called_unfinished(cli, monkeypatch):
    monkeypatch.setattr(JsonLinesSink, "write", interrupting(JsonLinesSink.write))
    cli(*REPLAY, "--state", "run", "--events", "e", fails=True)
    for command in [*READERS, [*REPLAY, "--state", "run"]]:
        assert "run is unfinished" in cli(*command, fails=True)


def test_a_database_cut_to_nothing_is_not_called_empty_of_events(cli):
    cli(*REPLAY, "--state", "run")
    Path("run/stlwatch.db").write_bytes(b"")
    for command in READERS:
        assert "run is unfinished or damaged" in cli(*command, fails=True)
