"""Writes a table so that it reads back to the same values and meaning."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..data import Data
from ..requests import Request
from .reading import NOTES, STATED_RATE, Table, parse
from .syntax import NUMBER

_BLOCK_CELLS = 1 << 15


def as_matrix(values: Any) -> Any:
    if values.ndim > 2:
        raise ValueError(f"the result has {values.ndim} axes and this format holds two; use .npy")
    return values if values.ndim == 2 else np.reshape(values[()], (-1, 1))


def _digits(values: NDArray[Any]) -> Any:
    """The fewest that give the same value in float64, which is what readers of text use."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from .cells import strings, to_arrow

    if values.dtype.kind != "f":
        return pc.cast(to_arrow(values.astype("u1") if values.dtype.kind == "b" else values), pa.string())
    digits = pc.cast(to_arrow(values.astype(np.float64)), pa.string())
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(digits, "-"))
    return pc.if_else(is_whole, pc.binary_join_element_wise(digits, *strings([".0", ""])), digits)


def _as_text(cells: Any, delimiter: str) -> Any:
    """Quoted where needed, and with an apostrophe before what a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    is_number = pc.match_substring_regex(
        cells, f"^(?:{NUMBER.pattern})$".replace(r"\u2212", ""), ignore_case=True
    )
    cells = pc.if_else(is_number, cells, pc.replace_substring_regex(cells, r"^([-=+@\t\r])", r"'\1"))
    quoted = pc.replace_substring_regex(pc.replace_substring(cells, '"', '""'), r"(?s)^(.+)$", r'"\1"')
    return pc.if_else(pc.match_substring_regex(cells, f'["\n#{delimiter}]|^%'), quoted, cells)


def _lines(cells: Any, width: int, delimiter: str) -> bytes:
    import pyarrow as pa
    import pyarrow.compute as pc

    from .cells import strings, to_arrow

    for count, joint in ((width, delimiter), (len(cells) // width, "\n")):
        starts = to_arrow(np.arange(0, len(cells) + 1, count, dtype=np.int32))
        cells = pc.binary_join(pa.ListArray.from_arrays(starts, cells), strings([joint])[0])
    return bytes(cells[0].as_buffer()) + b"\n"


def _rows(values: Any, table: Table, delimiter: str) -> Iterator[bytes]:
    import pyarrow as pa

    from .cells import to_arrow

    count, width = values.shape
    if table.others is None:
        step = max(_BLOCK_CELLS // width, 1)
        for start in range(0, count, step):
            yield _lines(_digits(values[start : start + step]), width, delimiter)
        return
    is_signal, start = np.isin(np.arange(table.width), table.signals), 0
    for others in table.others():
        rows = len(others) // (table.width - width)
        if (start := start + rows) > count:
            break
        places = np.empty((rows, table.width), np.int64)
        places[:, is_signal] = np.arange(rows * width).reshape(rows, -1)
        places[:, ~is_signal] = np.arange(rows * width, places.size).reshape(rows, -1)
        cells = pa.concat_arrays([_digits(values[start - rows : start]), _as_text(others, delimiter)])
        yield _lines(cells.take(to_arrow(places)), table.width, delimiter)
    if start != count:
        raise ValueError("its input has changed meanwhile; run this again")


def _notes(start: str, data: Data, table: Table, rows: int, delimiter: str) -> dict[str, Any]:
    """The metadata that a reader could not infer from the `start` of the file. Usually there is none."""
    wanted = data.notes()
    if data.table and data.table.names:
        wanted.pop("axes", None)
    try:
        found, layout = parse(lambda: io.StringIO(start), Request())
        assert found.table is not None
        names_agree = (found.table.names is None or layout.commented) == (table.names is None)
        if names_agree and found.values.shape[0] == rows and set(found.table.signals) >= set(table.signals):
            return {name: value for name, value in wanted.items() if found.notes().get(name) != value}
    except ValueError:
        pass
    dialect = {"delimiter": delimiter, "decimal": ".", "header": bool(table.names), "footer": 0}
    places = {"width": table.width, "signals": [*table.signals]} if table.names or table.others else {}
    return {**wanted, "dialect": dialect, **places}


def write(file: IO[bytes], data: Data, delimiter: str = "\t", comments: Sequence[str] = ()) -> None:
    from .cells import strings

    if data.values.dtype.kind == "c":
        raise ValueError("the result is complex, which a table cannot hold; use .npy or .mtx")
    values = as_matrix(data.values)
    width = values.shape[1]
    labels = data.axes[1].labels if data.find("channel") == [1] and data.find("time") == [0] else None
    table = data.table or Table(range(width), labels and list(map(str, labels)), width=width)
    if data.sample_rate:
        stated = STATED_RATE.search(table.preamble)
        comments = [*comments, stated[0] if stated else f"# Sample Rate = {data.sample_rate:.15g} Hz"]
    heading = "".join(f"{comment}\n" for comment in comments).encode()
    for row in (table.names, table.units):
        heading += _lines(_as_text(strings(row), delimiter), len(row), delimiter) if row else b""

    blocks = _rows(values, table, delimiter) if values.size else iter(())
    first = next(blocks, b"")
    if values.size:
        rows = len(next(table.others())) // (table.width - width) if table.others else first.count(b"\n")
        notes = _notes((heading + first).decode(), replace(data, values=values), table, rows, delimiter)
    else:
        notes = {**data.notes(), "empty": values.shape}
    file.write(f"{NOTES}{json.dumps(notes)}\n".encode() if notes else b"")
    file.writelines(chain([heading, first], blocks))
