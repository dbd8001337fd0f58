"""Detects from a table's first lines the parts of its dialect and layout that the user has not given."""

import re
from collections import Counter
from dataclasses import replace
from itertools import groupby, takewhile

from ..requests import Dialect
from .columns import with_roles
from .heading import counts_rows, first_row, is_header, names_in, with_header
from .layout import Layout, Row
from .syntax import BLANK, COMMENT, MISSING, is_number, is_word, resembles_number, uncommented


def _commonest(values: list[int]) -> int:
    """The commonest value. A tie goes to the last."""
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
    unambiguous = len(cut) < len(body) or any(re.search(rf"^-0,|{delimiter}0\d+(,|$)", line) for line in cut)
    if headed and (unambiguous or decimal):
        return True
    if headed or (unambiguous and not above) or (delimiter == BLANK and "," in "".join(cut)):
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


def _last_run(rows: list[Row]) -> list[Row]:
    """The last run of rows with numbers. It is the pattern by which the lines above are judged."""
    filled = (row for row in reversed(rows) if any(cell not in MISSING for cell in row.cells))
    for has_numbers, run in groupby(filled, lambda row: any(map(resembles_number, row.cells))):
        if has_numbers:
            return list(run)[::-1]
    raise ValueError("it holds no rows of numbers")


def sniff(sample: str, dialect: Dialect) -> Layout:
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
    layout = with_roles(replace(layout, width=width), lower[len(lower) > 1 :])
    if not layout.numeric:
        raise ValueError("it holds no column of numbers")
    first = first_row(rows, layout, rows.index(_last_run(rows)[0]))
    # R leaves out the name of its column of row numbers.
    line, cells = rows[max(first - 1, 0)]
    if (
        first
        and 1 < len(cells) == width - 1
        and dialect.header is not False
        and counts_rows([row.cells for row in rows[first:]], 1)
    ):
        if delimiter == BLANK and not dialect.header and '"' not in sample.split("\n")[line - 1]:
            raise ValueError(
                f"line {line} may be a title, or name all columns but the first; give --header or --no-header"
            )
        rows[first - 1] = Row(line, ["", *cells])
    headed = first > 0 and names_in(rows[first - 1].cells, layout)
    if headed and dialect.header is False:
        first -= 1
    elif not headed and dialect.header is not False:
        rest = [cells for _, cells in rows[first + 1 :] if len(cells) == width]
        if rest and (dialect.header or is_header(rows[first], rest, layout)):
            first, dialect = first + 1, replace(dialect, header=True)
    heading = "\n".join(sample.split("\n")[: rows[first].line - 1])
    above = [row for row in rows[:first] if any(row.cells)]
    layout = with_header(layout, above, COMMENT.findall(heading), dialect.header)
    body = [cells for _, cells in rows[first:] if len(cells) == width]
    return replace(with_roles(layout, body), first_line=rows[first].line)
