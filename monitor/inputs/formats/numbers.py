"""Numbers as people write them: with either decimal mark, and perhaps grouped thousands."""

import polars as pl

from stlwatch.errors import InputError

MISSING = ["?", "na", "n/a", "#n/a", "nan", "null", "-"]
GROUP_MARKS = "[ '’\u00a0\u202f]"  # noqa: RUF001


def with_comma(cells: pl.Series) -> pl.Series:
    """The numbers that have one."""
    return cells.filter(cells.str.contains(r"^[-+−]?[\d. '’\u00a0\u202f]*\d,\d[\d,.]*([eE][-+]?\d+)?$"))  # noqa: RUF001


def decimal_mark(cells: pl.Series, source: str) -> str:
    """The mark that the cells use. "1,234" could be read either way, so something else must settle it."""
    if (doubtful := with_comma(cells)).is_empty():
        return "."

    commas, points = (len(_settling(cells, mark)) for mark in ",.")
    if not commas and not points:
        raise InputError(
            f'{source}: in "{doubtful[0]}" the comma could be a decimal mark or group thousands; '
            "save the numbers with a decimal point and no grouping"
        )
    return "," if commas > points else "."


class MarkCheck:
    """Follows one column, piece by piece, and refuses a number such as "1.234" whose mark may have changed meaning."""

    def __init__(self, mark: str, source: str) -> None:
        self._mark, self._other, self._source = mark, "." if mark == "," else ",", source
        self._fraction: str | None = None
        self._is_grouped = False

    def check(self, cells: pl.Series) -> None:
        mark, other = self._mark, self._other
        self._fraction = self._fraction or next(iter(cells.filter(cells.str.contains(mark, literal=True))), None)
        cells = cells.filter(cells.str.contains(other, literal=True))
        self._is_grouped |= bool(cells.str.contains(rf"\d[{other}]\d{{3}}[.,]\d").any())
        if (doubtful := cells.filter(_could_be_grouped(cells, other))).is_empty():
            return
        # A program that groups thousands does so in fractions too, so "1,5" and "1.234" alone suggest two programs.
        if shown := next(iter(_settling(cells, other)), None if self._is_grouped else self._fraction):
            raise InputError(
                f'{self._source}: beside "{shown[:40]}", "{doubtful[0][:40]}" could be read in two ways, as when the '
                "decimal mark changes part-way; save all the numbers with one mark and no grouping"
            )


def _could_be_grouped(cells: pl.Series, mark: str) -> pl.Series:
    return cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+$")


def _settling(cells: pl.Series, mark: str) -> pl.Series:
    """Those in which it can only be a decimal mark."""
    return cells.filter(cells.str.contains(rf"\d[{mark}]\d+([eE][-+]?\d+)?$") & ~_could_be_grouped(cells, mark))


def to_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Null where a cell is not a number."""
    numbers = cells.cast(pl.Float64, strict=False)
    if mark == "." and numbers.null_count() == cells.null_count():
        return numbers
    group = f"(?:{GROUP_MARKS}|[{'.' if mark == ',' else ','}])"
    text = pl.first().str.replace("\u2212", "-", literal=True)
    grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
    text = pl.when(grouped).then(text.str.replace_all(group, "")).otherwise(text)
    return cells.to_frame().select(text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)).to_series()
