import pytest

from stlwatch import check
from stlwatch.errors import InputError
from stlwatch.monitor.inputs.formats import files
from stlwatch.monitor.inputs.tables import SkippedRowsWarning, read_table

FIRST = "time,a,b\ns,bar,l\n0,1,10\n1,2,20\n"


@pytest.fixture(params=[files.PIECE_BYTES, 30], ids=["whole", "in pieces"])
def checked(request, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE_BYTES", request.param)

    def run(text):
        (tmp_path / "t.csv").write_text(text)
        return check("a > 0", tmp_path / "t.csv", 1)

    return run


@pytest.mark.parametrize("again", ["time,a,b\ns,bar,l\n", "\n\ufeffTime, A, B\n", "#group,false,true\n"])
def test_a_repeated_header_is_skipped(checked, again):
    assert checked(FIRST + again + "2,3,30\n")["robustness"].to_list() == [1, 2, 3]


@pytest.mark.parametrize(
    "header",
    ["time,b,a", "time,a [kPa],b", "s,kPa,l", "when,code,level", "time,b", "b,time,c,a", "time,b,a,2", "# time,b,a"],
)
def test_another_header_is_refused_at_its_line(checked, header):
    with pytest.raises(InputError, match=r"t\.csv:5: another header"):
        checked(f"{FIRST}{header}\n2,30,3\n")


def test_rows_that_lose_a_column_are_refused_at_the_first(tmp_path):
    (tmp_path / "t.csv").write_text("time,a,b\n0,1,10\n1,2,20\n2,30\n3,40\n")
    with pytest.raises(InputError, match=r"t\.csv:4: .*fewer cells"):
        check("a > 0", tmp_path / "t.csv")


def test_a_column_that_falls_silent_is_no_change_of_layout(checked):
    assert checked(FIRST + "2,3,\n3,4,\n")["robustness"].to_list() == [1, 2, 3, 4]


@pytest.mark.parametrize("footer", ["Total,3,6", "Mean,2,1.5\nStd. dev.,3,0.5", "End of log,all fine,"])
def test_a_footer_gives_no_sample(checked, footer):
    assert checked(f"row,time,a\n1,0,1\n2,1,2\n{footer}\n")["robustness"].drop_nulls().to_list() == [1, 2]


def test_a_subtotal_among_the_samples_is_rejected(checked):
    assert checked("shift,time,a\nday,0,1\nTotal,1,9\nnight,1,2\n")["robustness"].drop_nulls().to_list() == [1, 2]


def test_a_summary_is_told_by_its_last_cell_too(checked):
    assert checked("time,a,note\n0,1,\n1,2,\n2,3,Total\n")["robustness"].to_list() == [1, 2, None]


ROWS = [f"unit {at},{kind},{at + 1}.5,{10 * at + 7}" for at, kind in enumerate(["max", "mean", "total"] * 3)]


def table(tmp_path, rows):
    (tmp_path / "t.csv").write_text("\n".join(["name,kind,size,>cost", *rows]))
    return read_table(tmp_path / "t.csv", skip=["name"])


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ([*ROWS, "Grand Total,,49.5,423"], "line 11"),
        ([*ROWS, ",Average,5.5,47", ",Max,9.5,87"], "lines 11, 12"),
        ([*ROWS, ",,49.5,423"], "line 11"),
        ([*ROWS, ",,5.5,47"], "line 11"),
        ([*ROWS[:2], "Total left,,4,24", *ROWS[2:]], "line 4"),
        ([*ROWS[:2], "Subtotal,both,4,24", *ROWS[2:]], "line 4"),
        ([*ROWS[:2], "name,kind,size,>cost", *ROWS[2:]], "line 4"),
    ],
)
def test_a_table_names_the_rows_that_it_leaves_out(tmp_path, rows, lines):
    with pytest.warns(SkippedRowsWarning, match=f"left out {lines},"):
        assert table(tmp_path, rows).goals[0].values.tolist() == list(range(7, 97, 10))


def test_a_symbol_that_is_spelled_as_a_summary_stays(tmp_path):
    assert len(table(tmp_path, ROWS)) == 9


def test_a_table_is_refused_where_its_columns_change_places(tmp_path):
    with pytest.raises(InputError, match=r"t\.csv:6"):
        table(tmp_path, [*ROWS[:4], "name,kind,>cost,size", *ROWS[4:]])


@pytest.mark.parametrize("later", [("1.250", "0.5"), ("2.75", "1.250"), ("1.250", "3.125")])
def test_a_decimal_mark_that_changes_part_way_is_refused_where_it_would_misread(tmp_path, later):
    rows = [f"{at};{value}" for at, value in enumerate(["1,5", "1,25", "2,5", *later])]
    (tmp_path / "t.csv").write_text("\n".join(["time;a", *rows]))
    with pytest.raises(InputError, match="decimal mark changes part-way"):
        check("a < 10", tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("cells", "values"),
    [(["999,5", "1.000,5", "1.001"], [999.5, 1000.5, 1001]), (["998", "999", "1.000"], [998, 999, 1000])],
)
def test_thousands_are_read_where_the_column_shows_that_they_are_grouped(tmp_path, cells, values):
    (tmp_path / "t.csv").write_text("time;a\n" + "".join(f"{at},5;{cell}\n" for at, cell in enumerate(cells)))
    assert check("a > 0", tmp_path / "t.csv")["robustness"].to_list() == values
