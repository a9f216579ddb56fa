import pytest

from stlwatch import check
from stlwatch.errors import InputError
from stlwatch.monitor.inputs.formats import files


@pytest.fixture(params=[files.PIECE_BYTES, 50], ids=["whole", "in pieces"])
def checked(request, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE_BYTES", request.param)

    def run(*days, header="Date,time,a", row="{date},{second},1"):
        rows = [row.format(date=date, second=second) for date, seconds in days for second in seconds]
        (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
        return check("historically[0,1](a > 0)", tmp_path / "t.csv", 1)

    return run


@pytest.mark.parametrize(
    "layout", [{}, {"header": "Date,time,signal,value", "row": "{date},{second},a,1"}], ids=["wide", "long"]
)
def test_no_window_joins_two_days_whose_seconds_happen_to_follow_on(checked, layout):
    table = checked(("2027-01-04", (10, 11, 12)), ("2027-01-07", (13, 14, 15)), **layout)
    assert table["time"].to_list() == [10, 11, 12, 259_213, 259_214, 259_215]
    assert table["holds"].to_list() == [None, True, True] * 2


def test_seconds_of_the_day_go_on_past_midnight(checked):
    table = checked(("31/01/2027", (86_398, 86_399)), ("01/02/2027", (0, 1)))
    assert table["time"].to_list() == [86_398, 86_399, 86_400, 86_401]


@pytest.mark.parametrize("start", [0, 1_800_000_000])
def test_a_counter_that_runs_through_midnight_is_kept(checked, start):
    table = checked(("2027-01-04", (start, start + 1)), ("2027-01-05", (start + 2, start + 3)))
    assert table["time"].to_list() == [start + step for step in range(4)]


def test_streams_of_one_day_each_keep_their_seconds(checked):
    table = checked(
        ("04/01/27", (0, 1)), ("07/01/27", (0, 1)), header="stream,Date,time,a", row="{date},{date},{second},1"
    )
    assert table["time"].to_list() == [0, 1, 0, 1]


def test_a_date_that_changes_and_could_be_read_in_two_ways_is_refused(checked):
    with pytest.raises(InputError, match="the date changes"):
        checked(("01/02/2027", (0, 1)), ("02/02/2027", (0, 1)))
