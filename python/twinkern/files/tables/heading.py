"""Where a table's rows begin, and which line above them names the columns."""

import re
from dataclasses import replace
from itertools import pairwise

from .columns import INDEX_NAME, TIME_NAME
from .layout import Layout, Row
from .syntax import BLANK, is_date, is_number, is_word, value_of

_UNIT = re.compile(
    r"[(\[].*[)\]]|[-%°]?|\S+/\S+|[fpnuµμmcdhkMG]?([smgAVWKNJTFCSL]|Hz|Pa|pc|yr|rad|eV|Ohm|Ω|bar|mol)"
    r"|(?i:sec(onds?)?|min|h|days?|deg(rees?)?C?|°[CF]|dBm?|volts?|counts?|rpm|ppm|(?-i:TS|RN)|au|M_?sun|a\.u\.)"
)
# Never a column's name: an error code of a spreadsheet or an instrument, or a malformed number.
_BAD_VALUE = re.compile(r"#[^a-z]+|ERR(OR)?|ND|n\.d\.|\*+|[<>].*|(\D*\s)?\W*\d+[.,]\d+\W*")


def _could_be_data(cells: list[str], layout: Layout) -> bool:
    numbers, words = sum(map(is_number, cells)), sum(map(is_word, cells))
    if layout.width == 1 and _BAD_VALUE.fullmatch(" ".join(cells)):
        return True
    if len(cells) != layout.width:
        starts_alike = is_word(cells[0]) != (0 in layout.numeric)
        return numbers > 0 and (
            not words or (starts_alike and numbers >= max(len(layout.numeric) / 2, words))
        )
    mine = [cells[column] for column in layout.numeric]
    mistyped = layout.width == 1 and cells[0][:1].isdigit() and " " not in cells[0]
    dated = is_date(cells[0]) and 0 not in layout.numeric and any(cells[1:])
    return (
        not words or mistyped or dated or any(is_number(cell) or _BAD_VALUE.fullmatch(cell) for cell in mine)
    )


def first_row(rows: list[Row], layout: Layout, lowest: int) -> int:
    """The place of the highest row that could be data, under any titles, settings and header."""

    def fits(cells: list[str]) -> bool:
        mine = [cells[column] for column in layout.numeric] if len(cells) == layout.width else []
        return any(map(is_number, mine)) and not any(map(is_word, mine))

    def is_setting(cells: list[str]) -> bool:
        return is_word(cells[0]) and len(layout.numeric) > 1 and not any(cells[2:])

    def lacks_its_values(place: int) -> bool:
        """A date alone is a title, unless a whole header stands above it."""
        is_dated = len(cells := rows[place].cells) == layout.width and is_date(cells[0])
        return is_dated and any(len(row.cells) == layout.width and all(row.cells[1:]) for row in rows[:place])

    fitting = [place for place, row in enumerate(rows) if fits(row.cells)]
    first = next(
        (place for place in fitting if not is_setting(rows[place].cells)), min(fitting, default=lowest)
    )
    while first > 0 and (
        not any(cells := rows[first - 1].cells)
        or _could_be_data(cells, layout)
        or lacks_its_values(first - 1)
    ):
        first -= 1
    return first


def _may_name_columns(rows: list[list[str]], layout: Layout) -> bool:
    """Whether a first row of rising whole numbers may be pandas's default names, years or wavelengths."""
    columns = [column for column in layout.numeric if rows[0][column]]
    first, *rest = ([value_of(cells[column]) for column in columns] for cells in rows)
    if not all(value.is_integer() for value in first) or first != sorted(set(first)):
        return False
    downwards = list(zip(first, *rest, strict=True))
    even = [len(rest) > 1 and len({round(b - a, 9) for a, b in pairwise(each)}) == 1 for each in downwards]
    if all(even):
        return False
    if len(columns) > 1 and [rows[0][column] for column in columns] == [*map(str, range(len(columns)))]:
        return len(columns) > 2 or not even[0]
    if len(columns) > 1 and first[0] >= 1900 and first[-1] < 2100:
        return not any(min(values) >= 1900 and max(values) < 2100 for values in rest)
    is_apart = all(not 2 * min(low) - max(low) <= top <= 2 * max(low) - min(low) for top, *low in downwards)
    has_enough = len(rest) > (1 if all("." in cells[columns[0]] for cells in rows[1:]) else 4)
    return is_apart and has_enough and (len(columns) > 2 or first == [0])


def counts_rows(rows: list[list[str]], start: int) -> bool:
    return all(cells[0] == str(number) for number, cells in enumerate(rows, start))


def is_header(first: Row, rest: list[list[str]], layout: Layout) -> bool:
    """Whether a first row is a header, although it has numbers where the other rows do."""
    if len(cells := first.cells) != layout.width:
        return False
    words = [cells[column] for column in layout.numeric if is_word(cells[column])]
    if words and all(TIME_NAME.fullmatch(word) or INDEX_NAME.fullmatch(word) for word in words):
        return True
    has_corner = layout.width > 1 and not cells[0] and all(cells[1:]) and all(row[0] for row in rest)
    is_numbered = cells[1:] == [*map(str, range(layout.width - 1))] or counts_rows(rest, 0)
    if has_corner and is_numbered:
        return True  # As pandas writes its index.
    for column, cell in enumerate(cells):
        if not re.search(r"\d", cell) and all(is_date(row[column]) for row in rest):
            return True
    if words or has_corner or not any(cells) or _may_name_columns([cells, *rest], layout):
        shown = repr(words[0]) if words else f"{cells[-1]!r} at its end"
        raise ValueError(
            f"line {first.line} has {shown}, and may be a header or data; give --header or --no-header"
        )
    return False


def names_in(cells: list[str], layout: Layout) -> list[str] | None:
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


def with_header(layout: Layout, above: list[Row], comments: list[str], header: bool | None) -> Layout:
    for line, cells in above[: len(above) - bool(header)]:
        if sum(map(is_number, cells)) > sum(map(is_word, cells)):
            raise ValueError(f"line {line} could be data, but stands above the header; give --skip {line}")
    names = names_in(above[-1].cells, layout) if above and header is not False else None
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
        names = names_in(listed[0].cells, layout) if listed and header is not False else None
        names = None if not names or any(map(is_number, names)) else names
        return replace(layout, names=names, commented=bool(names), titled=bool(above))
    # Rows of units, and of remarks on some of the columns, may follow the names.
    stack, units = [names], None
    for row, below in zip(reversed(above[:-1]), reversed(above), strict=False):
        if row.line + 1 != below.line or not len(row.cells) == layout.width > 1 or not all(row.cells[1:]):
            break
        if is_units := all(map(_UNIT.fullmatch, stack[-1])):
            units = stack[-1]
        elif all(signals := [stack[-1][column] for column in layout.numeric if column]):
            if len(set(signals)) == len(signals):
                break
            raise ValueError(
                f"line {below.line} may be a header or data, as line {row.line} names the columns too; "
                f"correct it, or give --skip {row.line} if it is the header"
            )
        stack.append(row.cells)
        if is_units:
            break
    return replace(layout, names=stack[-1], units=units, titled=len(above) > len(stack))
