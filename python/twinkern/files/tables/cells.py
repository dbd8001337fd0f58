"""Splits a table's rows into cells with Arrow, a block of lines at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TextIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from ..requests import Dialect
from .layout import Layout
from .syntax import BLANK, uncommented

Cells: TypeAlias = Any
"""An Arrow array of strings."""

_BLOCK_CHARACTERS = 1 << 18
_EMPTY_LINE = re.compile(r"\d *\n *\n\s*[-+.\d]")

# Arrow's own allocator keeps tens of megabytes that it has freed.
pa.set_memory_pool(pa.system_memory_pool())


def strings(texts: Sequence[str]) -> Cells:
    """`pyarrow.array` would import pandas, which takes longer than reading most tables."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def to_arrow(values: NDArray[Any]) -> Any:
    flat = np.ascontiguousarray(values).reshape(-1)
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), flat.size, [None, pa.py_buffer(flat)])


@dataclass(frozen=True)
class Block:
    cells: Cells
    """Row after row."""
    layout: Layout
    text: str
    first_line: int
    kept: NDArray[Any] | None = None
    """Which of the text's rows it has, if not all."""

    def __len__(self) -> int:
        return len(self.cells) // self.layout.width

    def columns(self, columns: Sequence[int]) -> Cells:
        if len(columns) == self.layout.width:
            return self.cells
        places = np.arange(0, len(self.cells), self.layout.width)[:, None] + np.array(columns, np.int64)
        return self.cells.take(to_arrow(places))

    def rows(self, rows: NDArray[Any]) -> "Block":
        places = rows[:, None] * self.layout.width + np.arange(self.layout.width)
        return replace(self, cells=self.cells.take(to_arrow(places)), kept=rows)

    def line_of(self, row: int) -> int:
        return self.layout.split(self.text, self.first_line)[
            row if self.kept is None else self.kept[row]
        ].line


def _unclosed_quote(text: str, delimiter: str) -> int | None:
    """The offset of the first cell with unbalanced quotation marks, where a parser would join rows."""
    if '"' not in text or delimiter == BLANK:
        return None
    cut = f"\\x{ord(delimiter):02x}\n"
    cells = rf'^(?:(?: *"(?:[^"]|"")*" *| *[^"{cut} ][^{cut}]*| *)[{cut}])*'
    if pc.match_substring_regex(whole := strings([text]), cells + "$")[0].as_py():
        return None
    return len(pc.extract_regex(whole, f"(?P<sound>{cells})")[0]["sound"].as_py())


def _texts(file: TextIO, layout: Layout, footer: int) -> Iterator[tuple[int, int, str, str]]:
    """Runs of whole rows: the first line's number, their count, and the text with and without comments."""
    for _ in islice(file, layout.first_line - 1):
        pass
    line, held = layout.first_line, ""
    while True:
        text = held + (more := file.read(_BLOCK_CHARACTERS) + file.readline())
        text += "\n" * (not text.endswith("\n"))
        end = len(text)
        for _ in range(footer):
            end = text[:end].rstrip().rfind("\n") + 1
        bare = uncommented(text[:end], layout.delimiter)
        if (bad_cell := _unclosed_quote(bare, layout.delimiter)) is not None:
            if more and len(bare) - bad_cell < _BLOCK_CHARACTERS:
                held = text
                continue
            line += bare.count("\n", 0, bad_cell)
            raise ValueError(f"line {line} has a quotation mark that is not closed properly")
        yield line, (count := text.count("\n", 0, end)), text[:end], bare
        if not more:
            return
        line, held = line + count, text[end:]


def _split_quoted(text: str, layout: Layout) -> Cells:
    names, cut = list(map(str, range(layout.width))), re.escape(layout.delimiter)
    if ' "' in text or " \n" in text:
        text = re.sub(rf'(?<![^{cut}\n]) *("[^"]*(?:""[^"]*)*")|(?<![^\n]) +(?=\n)', r"\1", text)
    table = pa.csv.read_csv(
        pa.py_buffer(encoded := text.encode()),
        pa.csv.ReadOptions(use_threads=False, block_size=len(encoded) + 1, column_names=names),
        pa.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    by_columns = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
    return by_columns.take(to_arrow(np.arange(len(by_columns)).reshape(layout.width, -1).T))


def _split(text: str, layout: Layout) -> Cells | None:
    """None if the rows are uneven, or need the slow way."""
    by_blanks = layout.delimiter == BLANK
    if by_blanks and ('"' in text or any(layout.labelled) or not text.isascii()):
        return None
    if '"' in text:
        try:
            return _split_quoted(text, layout)
        except pa.ArrowInvalid:
            return None
    lines = pc.split_pattern(strings([text]), "\n").flatten()
    if by_blanks or " " in text:
        lines = pc.ascii_trim(lines, " \t" if by_blanks else " ")
    lines = lines.filter(pc.cast(pc.binary_length(lines), pa.bool_()))
    if layout.width == 1 and not any(cut in text for cut in (" \t" if by_blanks else layout.delimiter)):
        return lines
    rows = pc.ascii_split_whitespace(lines) if by_blanks else pc.split_pattern(lines, layout.delimiter)
    return rows.flatten() if np.all(np.diff(np.from_dlpack(rows.offsets)) == layout.width) else None


def _split_slowly(text: str, layout: Layout, first_line: int) -> Cells:
    rows = layout.split(text, first_line)
    for line, cells in rows:
        if any(cells) and (len(cells) < layout.width or any(cells[layout.width :])):
            raise ValueError(
                f"line {line} has {len(cells)} cells where the others have {layout.width}; "
                "correct it, or check --delimiter and --skip"
            )
    return strings([cell for _, cells in rows for cell in (cells + [""] * layout.width)[: layout.width]])


def blocks(opener: Callable[[], TextIO], layout: Layout, dialect: Dialect) -> Iterator[Block]:
    """A row of empty cells is a missing sample. It is dropped at the end, or if other rows have labels."""
    has_labels = layout.indices or len(layout.numeric) + len(layout.empty) < layout.width
    waiting, before = 0, ""
    with opener() as file:
        for line, count, commented, text in _texts(file, layout, dialect.footer or 0):
            if layout.width == 1 and dialect.delimiter not in (None, BLANK):
                text = uncommented(re.sub(r"(?m)^ *\n", '""\n', commented), layout.delimiter)
            cells = _split(text, layout) or _split_slowly(text, layout, line)
            if layout.width == 1 and not dialect.delimiter:
                if len(cells) < count or before[-2:].isspace():
                    _check_no_gap(before, commented, line)
                before = (before + commented[-80:])[-80:]
            if not len(cells):
                continue
            if layout.delimiter != BLANK and (" " in text or not text.isascii()):
                cells = pc.utf8_trim_whitespace(cells)
            block = Block(cells, layout, text, line)
            ends = np.frombuffer(cells.buffers()[1], np.int32)[cells.offset :][: len(cells) + 1]
            filled = np.flatnonzero(np.diff(ends[:: layout.width]))
            if not len(filled):
                waiting += 0 if has_labels else len(block)
                continue
            if waiting:
                yield replace(block, cells=strings([""] * (waiting * layout.width)))
            kept = filled if has_labels else np.arange(filled[-1] + 1)
            waiting = 0 if has_labels else len(block) - len(kept)
            yield block if len(kept) == len(block) else block.rows(kept)


def _check_no_gap(before: str, text: str, first_line: int) -> None:
    """A spreadsheet saves an empty cell of a single column as an empty line."""
    joined = before + text
    # Where every line is followed by an empty one, the line ends have only been doubled.
    if (gap := _EMPTY_LINE.search(joined)) and re.search(r"\S *\n *\S", joined):
        line = first_line + joined.count("\n", 0, gap.start()) - before.count("\n") + 1
        raise ValueError(
            f"line {line} is empty, and may be a missing value; "
            "give --delimiter tab if it is, or --delimiter blank to skip it"
        )
