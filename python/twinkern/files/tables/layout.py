"""Settles from a table's first lines its delimiter, its columns, its header and where its rows begin."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from ..requests import Dialect
from .syntax import BLANK, COMMENT, MISSING, is_date, is_number, is_word, resembles_number, uncommented

_UNIT = re.compile(
    r"[(\[].*[)\]]|[-%°]?|\S+/\S+|[fpnuµμmcdhkMG]?([smgAVWKNJTFCSL]|Hz|Pa|pc|yr|rad|eV|Ohm|Ω|bar|mol)"
    r"|(?i:sec(onds?)?|min|h|days?|deg(rees?)?C?|°[CF]|dBm?|volts?|counts?|rpm|ppm|au|M_?sun|a\.u\.)"
)
# The t is in lower case, since T is a temperature.
TIME_NAME = re.compile(
    r"((elapsed|relative|absolute|unix|epoch|utc|local)[ _]?)?"
    r"((?-i:t)|time[ _]?(stamp)?s?|date([ _]?time)?|sec(ond)?s?|ms|millis|years?|zeit|temps|tiempo)"
    r"(\s*[(\[/].*|[ _]((in )?[mnuµ]?s(ec(ond)?s?)?|min|h|days?|utc))?",
    re.IGNORECASE,
)
_INDEX_NAME = re.compile(
    r"(sample|row|frame|step)([ _]?(index|number|no\.?|id|#))?|#|nr\.?|no\.", re.IGNORECASE
)
_LABEL_NAME = re.compile(r"|index|idx|id|column|Unnamed: 0", re.IGNORECASE)

csv.field_size_limit(2**31 - 1)


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    width: int = 0
    numeric: tuple[int, ...] = ()
    """Columns count from 0."""
    empty: tuple[int, ...] = ()
    """Those with no name and nothing in them, with which spreadsheets pad a table."""
    indices: tuple[int, ...] = ()
    """The numeric ones that only tell the time or number the rows."""
    labelled: tuple[bool, bool] = (False, False)
    """Whether rows begin and end with a label that has blanks in it, though blanks are the delimiter."""
    names: list[str] | None = None
    units: list[str] | None = None
    commented: bool = False
    """Whether the names come from a comment, which may only happen to have a word for each column."""
    titled: bool = False
    first_line: int = 1

    def split(self, text: str, first_line: int = 1) -> list[Row]:
        """Slowly, but with line numbers. `text` has no comments."""
        lines = text.split("\n")
        if self.delimiter == BLANK:
            return [Row(at, self._words(line)) for at, line in enumerate(lines, first_line) if line.strip()]
        reader = csv.reader((line + "\n" for line in lines), delimiter=self.delimiter, skipinitialspace=True)
        rows, done = [], 0
        for cells in reader:
            if lines[done].strip(" "):
                rows.append(Row(first_line + done, [cell.strip() for cell in cells]))
            done = reader.line_num
        return rows

    def _words(self, line: str) -> list[str]:
        words = [
            word.strip('"') for word in re.findall(r'"[^"]*"|\S+(?:\s+[(\[][^\d)\]][^)\]]*[)\]])?', line)
        ]
        before, after = self.labelled
        start = len(list(takewhile(is_word, words))) if before else 0
        end = start + self.width - before - after
        if not (before or after) or end > len(words) or not all(map(is_word, words[end : end + 1])):
            return words
        if all(map(is_word, words)) or (words[end:] and not after):
            return words
        return [" ".join(words[:start])] * before + words[start:end] + [" ".join(words[end:])] * after


def _commonest(values: list[int]) -> int:
    """Of those that are equally common, the last."""
    return Counter(reversed(values)).most_common(1)[0][0]


def _delimiter(lines: list[str], decimal: str | None) -> str:
    """The first that cuts most lines into cells with numbers. Commas may be decimal, so they come last."""
    numbered = [line for line in lines if re.search(r"\d|nan|inf", line, re.IGNORECASE)][-50:]
    for delimiter in ("\t", ";", "|", BLANK, ","):
        layout = Layout(delimiter)
        rows = [row.cells for line in numbered for row in layout.split(uncommented(line, delimiter))]
        test = all if delimiter == BLANK else any
        cut = [cells for cells in rows if len(cells) > 1 and test(map(is_number, cells))]
        if delimiter == "\t" and cut:
            # Tabs may only align columns that blanks separate.
            words = [" ".join(cells).split() for cells in cut]
            aligned = len(set(map(len, cut))) > 1 or not all(is_number(cell) for cell in cut[-1] if cell)
            if aligned and len(set(map(len, words))) == 1 and all(map(is_number, words[-1])):
                continue
        if 2 * len(cut) >= len(rows) > 0 and (delimiter != decimal or '"' in "".join(lines)):
            break
    else:
        delimiter = BLANK
    return "\t" if delimiter in ", " and _is_one_column(lines, delimiter, decimal) else delimiter


def _is_one_column(lines: list[str], delimiter: str, decimal: str | None) -> bool:
    """Whether the commas or blanks lie within numbers, as in 1,5 and 1 234."""
    body = list(takewhile(lambda line: not is_word(line), map(str.strip, reversed(lines))))
    numbers = [line for line in body if line not in MISSING]
    above = lines[: len(lines) - len(body)]
    cut = [line for line in numbers if delimiter in line]
    if not cut or any(is_number(cell) for line in above[-1:] for cell in line.split(delimiter)):
        return False
    headed = bool(above) and len(above[-1].split(delimiter)) == 1
    telling = len(cut) < len(body) or any(re.search(rf"^-0,|{delimiter}0\d+(,|$)", line) for line in cut)
    if headed and (telling or decimal):
        return True
    if headed or (telling and not above) or (delimiter == BLANK and "," in "".join(cut)):
        raise ValueError(
            f"{cut[-1]!r} may be one number or two; "
            f"give --delimiter {delimiter.replace(BLANK, 'blank')} for two, or --delimiter tab for one"
        )
    return False


def _with_labels(layout: Layout, rows: list[Row]) -> Layout:
    """Where blanks separate cells, labels such as Alpha Cen make rows of unequal length."""
    runs = []
    for _, cells in rows:
        start = len(list(takewhile(is_word, cells)))
        count = len(list(takewhile(lambda cell: not is_word(cell), cells[start:])))
        runs.append((start > 0, count, start + count < len(cells), len(cells)))
    count = _commonest([run[1] for run in runs])
    alike = [run for run in runs if run[1] == count]
    # A title has a number or two among its words as well.
    before, after = (
        sum(run[side] for run in alike) > (len(alike) / 2 if count < 3 or side == 0 else 0) for side in (0, 2)
    )
    if len({run[3] for run in alike}) == 1 or not (before or after):
        return layout
    return replace(layout, labelled=(before, after), width=count + before + after)


def _holds_numbers(cells: list[str]) -> bool:
    """Numbers among a few repeated words, such as ERR, are still numbers."""
    filled = [cell for cell in cells if cell not in MISSING]
    words = [cell for cell in filled if not resembles_number(cell)]
    return 2 * len(words) <= len(filled) or (len(words) < len(filled) and len(set(words)) <= len(words) / 2)


def _could_be_data(cells: list[str], layout: Layout) -> bool:
    if len(cells) == layout.width:
        mine = [cells[column] for column in layout.numeric]
        mistyped = layout.width == 1 and cells[0][:1].isdigit() and " " not in cells[0]
        return any(map(is_number, mine)) or (not any(map(is_word, cells)) and any(cells)) or mistyped
    numbers, words = sum(map(is_number, cells)), sum(map(is_word, cells))
    starts_alike = is_word(cells[0]) != (0 in layout.numeric)
    return numbers > 0 and (
        not words or (starts_alike and 2 * numbers >= max(len(layout.numeric), 2 * words))
    )


def _first_row(rows: list[Row], layout: Layout, lowest: int) -> int:
    """The place of the highest row that could be data, under any titles, settings and header."""

    def fits(cells: list[str]) -> bool:
        mine = [cells[column] for column in layout.numeric] if len(cells) == layout.width else []
        return any(map(is_number, mine)) and not any(map(is_word, mine))

    def is_setting(cells: list[str]) -> bool:
        return is_word(cells[0]) and len(layout.numeric) > 1 and not any(cells[2:])

    fitting = [place for place, row in enumerate(rows) if fits(row.cells)]
    first = next(
        (place for place in fitting if not is_setting(rows[place].cells)), min(fitting, default=lowest)
    )
    while first > 0 and (not any(cells := rows[first - 1].cells) or _could_be_data(cells, layout)):
        first -= 1
    return first


def _may_name_columns(rows: list[list[str]], layout: Layout) -> bool:
    """Whether a first row of numbers is as likely to be years, wavelengths or pandas's default names."""
    columns = [column for column in layout.numeric if rows[0][column]]
    if len(rows) < 2 or not columns or not all(re.fullmatch(r"\d+(\.0)?", rows[0][each]) for each in columns):
        return False
    table = [[_value(cells[column]) for column in columns] for cells in rows]
    first, steps = table[0], {high - low for low, high in pairwise(table[0])}
    even = [
        len(rows) > 2 and len({round(high - low, 9) for low, high in pairwise(values)}) == 1
        for values in zip(*table, strict=True)
    ]
    if min(steps, default=1) <= 0 or all(even):
        return False
    if [rows[0][column] for column in columns] == [str(number) for number in range(max(len(columns), 2))]:
        return len(columns) > 2 or not even[0]
    if len(columns) > 1 and not rows[0][0] and all(cells[0] for cells in rows[1:]):
        return True
    if len(columns) > 1 and all(1900 <= value < 2100 for value in first):
        return not any(all(1900 <= value < 2100 for value in values) for values in table[1:])
    apart = [
        not 2 * min(rest) - max(rest) <= value <= 2 * max(rest) - min(rest)
        for value, *rest in zip(*table, strict=True)
    ]
    fractions = all("." in cells[columns[0]] for cells in rows[1:])
    return (
        all(apart) and len(rows) > 2 and (len(columns) > 2 or first == [0]) and (fractions or len(rows) > 5)
    )


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return float("nan")


def _is_header(first: Row, rest: list[list[str]], layout: Layout) -> bool:
    """Of a first row that has numbers where the others do."""
    if len(cells := first.cells) != layout.width:
        return False
    words = [cells[column] for column in layout.numeric if is_word(cells[column])]
    if words and all(TIME_NAME.fullmatch(word) or _INDEX_NAME.fullmatch(word) for word in words):
        return True
    if layout.width > 1 and cells == ["", *map(str, range(layout.width - 1))] and all(row[0] for row in rest):
        return True  # As pandas writes an index and columns with no names.
    for column, cell in enumerate(cells):
        if not re.search(r"\d", cell) and all(is_date(row[column]) for row in rest):
            return True
    if words or not any(cells) or _may_name_columns([cells, *rest], layout):
        shown = repr(words[0]) if words else f"{cells[layout.numeric[0]]!r} and so on"
        raise ValueError(
            f"line {first.line} has {shown}, and may be a header or data; give --header or --no-header"
        )
    return False


def _names_in(cells: list[str], layout: Layout) -> list[str] | None:
    """A header may leave out the columns that are not numbers."""
    if layout.width > 2 and not any(cells[1:]):
        return None  # A title, padded by a spreadsheet.
    if len(cells) >= layout.width and not any(cells[layout.width :]):
        return cells[: layout.width]
    named = dict(zip(layout.numeric, cells, strict=False))
    return (
        [named.get(column, "") for column in range(layout.width)]
        if len(cells) == len(layout.numeric)
        else None
    )


def _with_header(layout: Layout, above: list[Row], comments: list[str], header: bool | None) -> Layout:
    for line, cells in above[: len(above) - bool(header)]:
        if sum(map(is_number, cells)) > sum(map(is_word, cells)):
            raise ValueError(f"line {line} could be data, but stands above the header; give --skip {line}")
    names = _names_in(above[-1].cells, layout) if above and header is not False else None
    if above and not names and header is None:
        line, cells = above[-1]
        if layout.delimiter != BLANK and 1 < len(cells) < layout.width and all(cells):
            raise ValueError(
                f"line {line} names {len(cells)} columns, but the rows have {layout.width}; "
                f"give --skip {line} if it is a title"
            )
    if names is None:
        # The header may be the last comment that is not a rule.
        comment = next((line for line in reversed(comments) if re.search(r"\w", line)), "")
        listed = layout.split(re.sub(r"^[#%\s]+(columns? *[:=] *)?", "", comment, flags=re.IGNORECASE))
        names = _names_in(listed[0].cells, layout) if listed and header is not False else None
        names = None if not names or any(map(is_number, names)) else names
        return replace(layout, names=names, commented=bool(names), titled=bool(above))
    higher = above[-2].cells if len(above) > 1 and above[-2].line + 1 == above[-1].line else []
    if len(higher) == layout.width > 1 and all(higher[1:]) and all(map(_UNIT.fullmatch, names)):
        return replace(layout, names=higher, units=names, titled=len(above) > 2)
    return replace(layout, names=names, titled=len(above) > 1)


def _is_index(name: str, cells: list[str]) -> bool:
    """By its name, if its values bear that out by running one way."""
    if _LABEL_NAME.fullmatch(name) and (name or all(cell.isdigit() for cell in cells)):
        return True
    steps = [high - low for low, high in pairwise(map(_value, cells))]
    in_order = min(sum(step < 0 for step in steps), sum(step > 0 for step in steps)) <= len(steps) / 5
    return bool(TIME_NAME.fullmatch(name) or _INDEX_NAME.fullmatch(name) or not name) and in_order


def _with_roles(layout: Layout, body: list[list[str]]) -> Layout:
    columns = list(zip(*body, strict=True)) or [()] * layout.width
    names = layout.names or [""] * layout.width
    empty = tuple(each for each in range(layout.width) if not names[each] and not any(columns[each]))
    numeric = tuple(
        each for each in range(layout.width) if each not in empty and _holds_numbers([*columns[each]])
    )
    indices = tuple(
        each
        for each in (numeric if layout.names else ())
        if (names[each] or each == 0) and _is_index(names[each], [*columns[each]])
    )
    return replace(layout, numeric=numeric, empty=empty, indices=indices if indices != numeric else ())


def _last_run(rows: list[Row]) -> list[Row]:
    """Of rows with numbers. They tell what a row is like, and so which of the lines above are rows."""
    filled = (row for row in reversed(rows) if any(cell not in MISSING for cell in row.cells))
    for has_numbers, run in groupby(filled, lambda row: any(map(resembles_number, row.cells))):
        if has_numbers:
            return list(run)[::-1]
    raise ValueError("it holds no rows of numbers")


def settle(sample: str, dialect: Dialect) -> Layout:
    """`sample` is the start of the file, with any lines that are to be skipped left empty."""
    lines = [line for line in COMMENT.sub("", sample).split("\n") if line.strip()]
    stated = re.fullmatch(r'"?sep=(.)"?', lines[0]) if lines else None
    delimiter = dialect.delimiter or (stated[1] if stated else _delimiter(lines, dialect.decimal))
    layout, text = Layout(delimiter), uncommented(sample, delimiter)
    rows = layout.split(text)[bool(stated) :]
    if delimiter == BLANK and (layout := _with_labels(layout, _last_run(rows))).width:
        rows = layout.split(text)
    run = [row.cells for row in _last_run(rows)]
    width = _commonest(list(map(len, run)))
    lower = [cells for cells in run if len(cells) == width]
    layout = _with_roles(replace(layout, width=width), lower[len(lower) > 1 :])
    if not layout.numeric:
        raise ValueError("it holds no column of numbers")
    first = _first_row(rows, layout, rows.index(_last_run(rows)[0]))
    headed = first > 0 and _names_in(rows[first - 1].cells, layout)
    if headed and dialect.header is False:
        first -= 1
    elif not headed and dialect.header is not False:
        rest = [cells for _, cells in rows[first + 1 :] if len(cells) == width]
        if rest and (dialect.header or _is_header(rows[first], rest, layout)):
            first, dialect = first + 1, replace(dialect, header=True)
    heading = "\n".join(sample.split("\n")[: rows[first].line - 1])
    above = [row for row in rows[:first] if any(row.cells)]
    layout = _with_header(layout, above, COMMENT.findall(heading), dialect.header)
    body = [cells for _, cells in rows[first:] if len(cells) == width]
    return replace(_with_roles(layout, body), first_line=rows[first].line)
