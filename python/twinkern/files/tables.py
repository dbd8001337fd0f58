"""Tables of numbers in text, as spreadsheets, instruments and people save them."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_NUMBER_LIKE = re.compile(r"[^\w]{0,3}\d[\d\s.,']*[^\w]{0,2}")
# A spreadsheet's error in the first cell is no comment.
_COMMENT = re.compile(r"\s*(?!#N/A|#[A-Z/0]+[!?]|#+[,;\t])[#%]")
_TRAILING_COMMENT = re.compile(r"^([\d\s.,;eE+-]*\d\.?)\s+#\s.*")
_DATE = re.compile(r"\d{1,4}\.\d\d?\.\d{1,4}")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-%1°]?|\S+/\S+|[fpnuµμmcdhkMG]?([smgAVWKNJTFCSL]|Hz|Pa|pc|yr|rad|eV|Ohm|Ω|bar|mol)"
    r"|(?i:sec(onds?)?|min|h|days?|deg(rees?)?C?|°[CF]|dBm?|volts?|counts?|rpm|ppm|au|M_?sun|a\.u\.)"
)
_SAMPLED_ROWS = 200

Row = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True)
class Table:
    values: NDArray[Any]
    """The numeric columns."""
    names: list[str] | None = None
    """Of all columns."""
    text: dict[int, list[str]] = field(default_factory=dict)
    """The other columns, by position."""
    commented: bool = False
    """Whether the names come from a comment, which may only happen to have a word for each column."""
    preamble: str = ""
    """All that stands above the numbers."""

    @property
    def numeric_names(self) -> list[str] | None:
        return self.names and [name for column, name in enumerate(self.names) if column not in self.text]


def _split(lines: list[tuple[int, str]], delimiter: str, strict: bool = False) -> list[Row]:
    """Leaves out rows with no cell filled."""
    if delimiter == " ":
        return [(number, [cell.strip('"') for cell in line.split()]) for number, line in lines]
    reader = csv.reader(
        (line for _, line in lines), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    rows: list[Row] = []
    start = 0
    try:
        for cells in reader:
            rows.append((lines[start][0], [cell.strip().replace("\u2212", "-") for cell in cells]))
            start = reader.line_num
    except csv.Error:
        raise ValueError(f"line {lines[start][0]} has a quotation mark that is not closed properly") from None
    return [row for row in rows if any(row[1])]


def _delimiter(lines: list[tuple[int, str]]) -> str:
    """The first that cuts most lines into cells with numbers. Commas may be decimal, so they come last."""

    def is_number(cell: str) -> bool:
        return bool(_NUMBER.fullmatch(cell)) and not cell.endswith(",")

    sample = [line for line in lines[-_SAMPLED_ROWS:] if re.search(r"\d", line[1])]
    for delimiter, test in (("\t", any), (";", any), (" ", all), (",", any)):
        rows = [cells for line in sample for _, cells in _split([line], delimiter)]
        if 2 * sum(len(cells) > 1 and test(map(is_number, cells)) for cells in rows) >= len(rows) > 0:
            return delimiter
    return " "


def _check_marks(rows: list[Row], columns: list[int], delimiter: str) -> None:
    """Refuses numbers whose point or comma could be either a decimal mark or a thousands separator."""
    marked = {
        mark: [
            (number, cells[column]) for number, cells in rows for column in columns if mark in cells[column]
        ]
        for mark in ".,"
    }
    if marked["."] and marked[","]:
        number, cell = min(marked.values(), key=len)[0]
        raise ValueError(
            f"line {number} has {cell!r}, but other numbers use another decimal mark; use one throughout"
        )
    unusual = marked["." if delimiter == ";" else ","]
    if unusual and all(re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell) for _, cell in unusual):
        number, cell = unusual[0]
        raise ValueError(
            f"line {number} has {cell!r}, which may be thousands or a fraction; "
            "save it with commas between cells and decimal points"
        )


def _parse(rows: list[Row], columns: list[int]) -> NDArray[Any]:
    cells = [row[column] for _, row in rows for column in columns]
    for position, cell in enumerate(cells):
        if not _NUMBER.fullmatch(cell):
            if cell.lower() not in _MISSING:
                line = rows[position // len(columns)][0]
                raise ValueError(
                    f"line {line} has {cell!r} in a column of numbers; correct it or leave it empty"
                )
            cells[position] = "nan"
    values = np.array([float(cell.replace(",", ".")) for cell in cells])
    # Whole numbers too long for float64 keep their digits.
    if (
        np.any(np.abs(values) >= 2**53)
        and np.all(np.abs(values) < 2**63)
        and all(cell.lstrip("+-").isdigit() for cell in cells)
    ):
        values = np.array([int(cell) for cell in cells], np.int64)
    return values.reshape(len(rows), len(columns))


def _is_numeric(cell: str) -> bool:
    """Also true of a number that is written in a way which will be refused."""
    return bool(_NUMBER.fullmatch(cell) or (_NUMBER_LIKE.fullmatch(cell) and not _DATE.fullmatch(cell)))


def _layout(rows: list[Row]) -> tuple[int, list[int]]:
    """How many columns most rows with numbers have, and which of them hold numbers."""
    with_numbers = [cells for _, cells in reversed(rows) if any(map(_NUMBER.fullmatch, cells))]
    if not with_numbers:
        raise ValueError("it holds no rows of numbers")
    width = Counter(map(len, with_numbers[:_SAMPLED_ROWS])).most_common(1)[0][0]

    def holds_numbers(column: int) -> bool:
        filled = (
            cells[column]
            for cells in with_numbers
            if len(cells) == width and cells[column].lower() not in _MISSING
        )
        sample = list(islice(filled, _SAMPLED_ROWS))
        return 2 * sum(map(_is_numeric, sample)) >= len(sample)

    return width, [column for column in range(width) if holds_numbers(column)]


def _is_header_of_numbers(rows: list[Row], width: int, columns: list[int]) -> bool:
    """Whether a first row that has no word above its numbers names the columns all the same."""
    first, *rest = (cells for _, cells in rows[:_SAMPLED_ROWS])
    rest = [cells for cells in rest if len(cells) == width]
    if len(first) != width or not rest:
        return False

    def are_years(cells: list[str]) -> bool:
        years = [cells[column] for column in columns]
        return (
            len(years) > 1
            and years == sorted(set(years))
            and all(re.fullmatch(r"(19|20)\d\d", each) for each in years)
        )

    def heads_dates(column: int) -> bool:
        return not re.search(r"\d", first[column]) and all(
            re.match(r"\d+[-/.:]\d", cells[column]) for cells in rest
        )

    return "Na" in first or any(
        heads_dates(column) or (are_years(first) and not any(map(are_years, rest)))
        for column in range(width)
        if column not in columns
    )


def _first_data_row(rows: list[Row], width: int, columns: list[int]) -> int:
    def kinds(cells: list[str]) -> set[bool]:
        """Whether each filled cell is a number, among those that should be."""
        wanted = [cells[column] for column in columns] if len(cells) == width else cells
        return {_is_numeric(cell) for cell in wanted if cell.lower() not in _MISSING}

    first = next((index for index, (_, cells) in enumerate(rows) if kinds(cells) == {True}), len(rows))
    # pandas numbers the columns that have no names, and leaves the cell above its index empty.
    if width > 1 and first < len(rows) and rows[first][1] == ["", *map(str, range(width - 1))]:
        return first + 1

    def may_be_data(cells: list[str]) -> bool:
        mistyped = width == 1 and cells[0][:1].isdigit()
        return len(cells) == width and (kinds(cells) != {False} or mistyped)

    # Straight above the data, a row with some numbers, or only gaps, is neither a title nor a header.
    while first > 0 and may_be_data(rows[first - 1][1]):
        first -= 1
    headed = first > 0 and len(rows[first - 1][1]) == width
    return first + (not headed and first < len(rows) and _is_header_of_numbers(rows[first:], width, columns))


def _check_comments(comments: list[tuple[int, str]], delimiter: str, width: int, columns: list[int]) -> None:
    """Where rows start with a label, that may start with # or %."""
    labelled = [line for line in comments if re.match(r"\s*.\S", line[1])] if 0 not in columns else []
    for number, cells in (row for line in labelled for row in _split([line], delimiter)):
        if len(cells) == width and all(_NUMBER.fullmatch(cells[column]) for column in columns):
            raise ValueError(
                f"line {number} may be a comment or a row; "
                f"put {cells[0]!r} in double quotes, or a blank after its first character"
            )


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raw = ", or give --dtype and --shape if it is raw binary" * (path.suffix.lower() == ".dat")
        raise ValueError(f"it is not UTF-8 text; save it as UTF-8{raw}") from None


def read(path: Path) -> Table:
    return parse(read_text(path))


def parse(text: str, chosen: list[str] | None = None) -> Table:
    """`chosen` names the columns that are to be numbers; the others are kept as text."""
    numbered = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines = [
        (number, _TRAILING_COMMENT.sub(r"\1", line) if "#" in line else line)
        for number, line in numbered
        if not _COMMENT.match(line)
    ]
    delimiter = _delimiter(lines)
    if delimiter == " ":
        # A comma after a number with a point can only be a separator.
        lines = [(number, re.sub(r"(\.\d+),(?=\s)", r"\1", line)) for number, line in lines]
    rows = _split(lines, delimiter, strict=True)
    width, columns = _layout(rows)
    _check_comments([line for line in numbered if _COMMENT.match(line[1])], delimiter, width, columns)
    first = _first_data_row(rows, width, columns)
    above, rows = rows[:first], rows[first:]
    heading = [(number, line) for number, line in numbered[:_SAMPLED_ROWS] if rows and number < rows[0][0]]
    if delimiter == "," and width <= 2 and _has_decimal_commas(above, rows):
        table = _assemble(above, [(number, [",".join(cells)]) for number, cells in rows], 1, [0], ";", chosen)
    elif above or not heading:
        table = _assemble(above, rows, width, columns, delimiter, chosen)
    else:
        # A header may be written as the last comment, where units stay with the name before them.
        number, comment = heading[-1]
        header = _split([(number, re.sub(r"\s+(?=[(\[])", "", comment.strip().lstrip("#%")))], delimiter)
        table = replace(_assemble(header, rows, width, columns, delimiter, chosen), commented=True)
    return replace(table, preamble="\n".join(line for _, line in heading))


def _has_decimal_commas(above: list[Row], rows: list[Row]) -> bool:
    """Whether two columns of whole numbers are really one of fractions."""
    lines = [(number, ",".join(cells)) for number, cells in rows]
    if (above and len(above[-1][1]) > 1) or not all(
        re.fullmatch(r"[+-]?\d+(,\d+([eE][+-]?\d+)?)?", line) for _, line in lines
    ):
        return False
    # Two columns of whole numbers have no leading zeros, no negative zero, and no row of one.
    telling = [(number, line) for number, line in lines if re.fullmatch(r"-0,.*|.*,0\d+|[^,]*", line)]
    if above and telling:
        return True
    for number, line in [each for each in (lines if above else telling) if "," in each[1]]:
        raise ValueError(
            f"line {number} has {line!r}, which may be one number or two; "
            "name both columns, or use decimal points"
        )
    return False


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if _NUMBER.fullmatch(cell) else cell


def choose_columns(chosen: list[str], names: list[str] | None, count: int) -> list[int]:
    """By name, by number from 1, or by a range such as 2-9."""
    places: set[int] = set()
    for choice in chosen:
        if names and choice in names:
            places.update(place for place, name in enumerate(names) if name == choice)
        elif (span := re.fullmatch(r"(\d+)(?:-(\d+))?", choice)) and 1 <= int(span[1]) <= int(
            span[2] or span[1]
        ) <= count:
            places.update(range(int(span[1]) - 1, int(span[2] or span[1])))
        else:
            named = f", or any of {', '.join(names)}" if names else ""
            raise ValueError(f"--columns has {choice!r}; give numbers from 1 to {count}{named}")
    return sorted(places)


def _assemble(
    above: list[Row],
    rows: list[Row],
    width: int,
    columns: list[int],
    delimiter: str,
    chosen: list[str] | None,
) -> Table:
    for number, cells in rows:
        if len(cells) != width:
            raise ValueError(f"line {number} has {len(cells)} cells where the others have {width}")
    names = above[-1][1] if above and len(above[-1][1]) == width else None
    # A row of units may follow the names.
    if names and width > 1 and len(above) > 1 and above[-2][0] + 1 == above[-1][0]:
        higher = above[-2][1]
        names = higher if len(higher) == width and all(higher) and all(map(_UNIT.fullmatch, names)) else names

    # Spreadsheets pad a table with columns that hold nothing.
    kept = [
        column
        for column in range(width)
        if (names and names[column]) or any(cells[column] for _, cells in rows)
    ]
    numeric = columns = [column for column in columns if column in kept]
    if chosen:
        columns = [
            kept[place]
            for place in choose_columns(chosen, names and [names[column] for column in kept], len(kept))
        ]
    if not rows or not columns:
        raise ValueError("it holds no column of numbers")
    _check_marks(rows, columns, delimiter)
    text = {
        place: [_with_point(cells[column]) if column in numeric else cells[column] for _, cells in rows]
        for place, column in enumerate(kept)
        if column not in columns
    }
    return Table(_parse(rows, columns), names and [names[column] for column in kept], text)


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running text as a formula."""
    return (
        f"'{cell}"
        if cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(cell)
        else cell
    )


def write(path: Path, table: Table, comments: Sequence[str] = ()) -> None:
    """Numbers get the fewest digits that read back to the same bits."""
    columns = [column.astype(str).tolist() for column in table.values.T]
    for position, cells in sorted(table.text.items()):
        columns.insert(position, [_as_text(cell) for cell in cells])
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(
            file, delimiter="," if path.suffix.lower() == ".csv" else "\t", lineterminator="\n"
        )
        file.writelines(f"{comment}\n" for comment in comments)
        if table.names:
            writer.writerow(map(_as_text, table.names))
        writer.writerows(zip(*columns, strict=True))
