"""Which columns are signals, which tell the time or number the rows, and which are text."""

import re
from dataclasses import replace
from itertools import pairwise

from .layout import Layout
from .syntax import MISSING, resembles_number, value_of

# The t is in lower case, since T is a temperature.
TIME_NAME = re.compile(
    r"((elapsed|relative|absolute|unix|epoch|utc|local)[ _]?)?"
    r"((?-i:t)|time[ _]?(stamp)?s?|date([ _]?time)?|sec(ond)?s?|ms|millis|years?|zeit|temps|tiempo"
    r"|minutes?|hours?|days?|[bhm]?jd|datum)"
    r"(\s*[(\[/].*|[ _]((in )?[mnuµ]?s(ec(ond)?s?)?|min|h|days?|utc))?",
    re.IGNORECASE,
)
INDEX_NAME = re.compile(
    r"(sample|record|row|frame|step)([ _]?(index|number|no\.?|id|#))?|#|nr\.?|no\.", re.IGNORECASE
)
_LABEL_NAME = re.compile(r"|index|idx|id|column|Unnamed: 0", re.IGNORECASE)


def _holds_numbers(cells: list[str]) -> bool:
    """Numbers among a few repeated words, such as ERR, are still numbers."""
    filled = [cell for cell in cells if cell not in MISSING]
    words = [cell for cell in filled if not resembles_number(cell)]
    return 2 * len(words) <= len(filled) or (len(words) < len(filled) and len(set(words)) <= len(words) / 2)


def _is_index(name: str, cells: list[str]) -> bool:
    """Whether it is named as an index or a time, and its values are mostly monotonic."""
    if _LABEL_NAME.fullmatch(name) and (name or all(cell.isdigit() for cell in cells)):
        return True
    steps = [high - low for low, high in pairwise(map(value_of, cells))]
    in_order = min(sum(step < 0 for step in steps), sum(step > 0 for step in steps)) <= len(steps) / 5
    return bool(TIME_NAME.fullmatch(name) or INDEX_NAME.fullmatch(name) or not name) and in_order


def with_roles(layout: Layout, body: list[list[str]]) -> Layout:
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


def choose_columns(chosen: list[str], names: list[str] | None, count: int) -> list[int]:
    """By name, by number from 1, or by a range such as 2-9."""
    places: set[int] = set()
    for choice in chosen:
        named = [place for place, name in enumerate(names or ()) if name == choice.removeprefix("=")]
        span = re.fullmatch(r"@?(\d+)(?:-(\d+))?", choice)
        placed = (
            [*range(int(span[1]) - 1, int(span[2] or span[1]))]
            if span and int(span[2] or span[1]) <= count
            else []
        )
        if named and placed and named != placed:
            raise ValueError(
                f"--columns has {choice}, which is both a name and the position of another column; "
                f"give ={choice} for the name or @{choice} for the position"
            )
        if not named and min(placed, default=-1) < 0:
            listed = f", or any of {', '.join(names[:40])}" if names else ""
            raise ValueError(f"--columns has {choice!r}; give numbers from 1 to {count}{listed}")
        places.update(named or placed)
    return sorted(places)
