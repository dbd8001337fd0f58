"""A table's numbers as an array, and the rest of it for the output."""

from __future__ import annotations

import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TextIO

import numpy as np
from numpy.typing import NDArray

from ..._stored import Stored, pieces_of
from ..data import CHANNEL, MARKER, TIME, Data
from ..flat import FlatFile
from ..requests import Dialect, Request, check_fits
from ..text import open_text
from .columns import TIME_NAME, choose_columns
from .dates import seconds_of
from .layout import Layout
from .sniffing import sniff
from .syntax import COMMENT, is_number

if TYPE_CHECKING:
    from .cells import Block

NOTES = f"# {MARKER} "
STATED_RATE = re.compile(
    r"^[#%][ \w]*sampl\w* ?(?:rate|freq\w*) *[=:] *(\d+\.?\d*(?:e[-+]\d+)?) *(k?)Hz *$",
    re.IGNORECASE | re.MULTILINE,
)
_SAMPLED_CHARACTERS, _FEWEST_SAMPLED, _MOST_SAMPLED = 1 << 15, 6, 1000
_TOTAL = re.compile(
    r"((grand )?totals?|sum(me|a)?|somme|gesamt|all|mean|average|avg|mittel(wert)?|moyenne|media):?",
    re.IGNORECASE,
)
_STATED_MISSING = re.compile(
    r"\b(?:(?:_?fill|missing)[ _]?(?:values?|flag|code)|no[ _]?data(?:[ _]value)?)\s*[=:,;]?\s*"
    r"(-\d+\.?\d*(?:e[-+]?\d+)?|\d\.?\d*e\+?\d+|9{2,}\.?\d*)\W*$",
    re.IGNORECASE | re.MULTILINE,
)
_LAST_ROWS = 8


@dataclass(frozen=True)
class Table:
    """All of a table but its array: the names, the preamble and the other columns."""

    signals: Sequence[int]
    """The places of the array's columns among all."""
    names: list[str] | None = None
    """The names of all columns."""
    others: Callable[[], Iterator[Any]] | None = None
    """Yields the cells of the other columns, as Arrow strings row after row, a block at a time."""
    width: int = 0
    units: list[str] | None = None
    times: Callable[[], NDArray[Any]] | None = None
    """Reads the column of times."""
    commented: bool = False
    preamble: str = ""
    """All that stands above the numbers."""
    dates: Callable[[], NDArray[Any] | None] | None = None
    """Reads as seconds the columns of text that are named as dates or times."""

    @property
    def signal_names(self) -> list[str] | None:
        return self.names and [self.names[column] for column in self.signals]

    @staticmethod
    def labelled(title: str, labels: list[str], name: str) -> Table:
        """For one column of results, with a label before each."""
        from .cells import strings

        return Table([1], [title, name], lambda: iter([strings(labels)]), 2)

    def beside(self, name: str) -> Table:
        """For one column of results, after the columns that were set aside."""
        count = self.width - len(self.signals)
        kept = self.names and [each for place, each in enumerate(self.names) if place not in self.signals]
        return Table(
            [count], None if kept is None else [*kept, name], self.others, count + 1, times=self.times
        )


def _sample(file: TextIO, dialect: Dialect) -> tuple[str, str]:
    """The lines to skip, and enough of those that follow to detect the layout."""
    skipped = "".join(line for _, line in zip(range(dialect.skip), file, strict=False))
    lines, filled, characters = [], [], 0
    for line in file:
        lines.append(line)
        if line.strip() and not COMMENT.match(line):
            filled.append(len(lines) - 1)
            characters += len(line)
        count = len(filled) - (dialect.footer or 0)
        if count >= _MOST_SAMPLED or (count >= _FEWEST_SAMPLED and characters >= _SAMPLED_CHARACTERS):
            break
    written = [place for place, line in enumerate(lines) if line.strip()]
    return skipped, "".join(lines[: min(written[-dialect.footer :], default=0)] if dialect.footer else lines)


def _ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Splits the next block on another core while this one is converted."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


@dataclass(frozen=True)
class _Source:
    opener: Callable[[], TextIO]
    layout: Layout
    dialect: Dialect
    missing: float | None = None
    """The number that stands for a missing value."""

    def numbers(
        self, columns: Sequence[int], dtype: Any = np.float64
    ) -> Iterator[tuple[Block, NDArray[Any]]]:
        from .cells import blocks
        from .numbers import CellError, Numbers

        numbers = Numbers(self.layout.delimiter, self.dialect.decimal)
        padding = [column for column in self.layout.empty if column not in columns]
        for block in _ahead(blocks(self.opener, self.layout, self.dialect)):
            cells = block.columns(columns)
            try:
                values = numbers.convert(cells, block.text, dtype)
                yield (
                    block,
                    values if self.missing is None else np.where(values == self.missing, np.nan, values),
                )
            except CellError as error:
                line = block.line_of(error.place // len(columns))
                raise ValueError(f"line {line} has {cells[error.place].as_py()!r}{error.complaint}") from None
            if padding and (spare := block.columns(padding)).buffers()[2].size:
                row = next(place for place, cell in enumerate(spare.to_pylist()) if cell) // len(padding)
                raise ValueError(
                    f"line {block.line_of(row)} fills a column that begins empty; choose with --columns"
                )

    def column(self, column: int) -> NDArray[Any]:
        return np.concatenate([values for _, values in self.numbers([column])])

    def seconds(self, columns: Sequence[int]) -> NDArray[Any] | None:
        """Of one column, or of a date and the time of day beside it."""
        cells = [cell for block in self.texts(columns) for cell in block.to_pylist()]
        rows = (cells[start : start + len(columns)] for start in range(0, len(cells), len(columns)))
        return seconds_of([" ".join(sorted(row, key=lambda cell: ":" in cell)).strip() for row in rows])

    def texts(self, columns: Sequence[int]) -> Iterator[Any]:
        """Numbers among them keep their digits, but take the decimal point of the output."""
        import pyarrow.compute as pc

        from .cells import blocks

        for block in blocks(self.opener, self.layout, self.dialect):
            cells = block.columns(columns)
            if self.dialect.decimal != "." and set(columns) & set(self.layout.numeric):
                cells = pc.replace_substring_regex(cells, r"^([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)$", r"\1.\2")
            yield cells


def _gather(
    source: _Source, columns: Sequence[int], request: Request, dtype: Any
) -> tuple[Any, list[list[str]]]:
    """The array, and the cells of its last few rows. One that would pass the cap goes to a temporary file."""
    held, size, width = bytearray(), 0, source.layout.width
    ends: list[Any] = []
    spool: IO[bytes] | None = None
    for block, values in source.numbers(columns, dtype):
        held += values.data
        size, ends = size + values.size, [*ends[-1:], block.cells[-_LAST_ROWS * width :]]
        if spool or (request.most_bytes and request.stored_above and len(held) > request.most_bytes / 4):
            spool = spool or tempfile.TemporaryFile()  # noqa: SIM115
            spool.write(held)
            held = bytearray()
        elif size > 1 << 24:
            check_fits("it", 2 * len(held))
    shape = size // len(columns), len(columns)
    cells = [cell for end in ends for cell in end.to_pylist()]
    last = [cells[start : start + width] for start in range(0, len(cells), width)][-_LAST_ROWS:]
    if spool is None:
        return np.frombuffer(held, dtype).reshape(shape), last
    spool.flush()

    def opened(spool: IO[bytes] = spool) -> FlatFile:
        return FlatFile(Path(f"/proc/{os.getpid()}/fd/{spool.fileno()}"), np.dtype(dtype), shape, 0)

    return Stored(opened), last


def _has_long_integers(values: Any) -> bool:
    pieces = (values[index] for index in pieces_of(values, 1 << 20))
    return any(piece.max() >= 2**53 or piece.min() <= -(2**53) for piece in pieces)


def _check_no_totals(values: Any, last: list[list[str]], layout: Layout) -> None:
    """Refuses a row of totals or means among the `last`. One without a label must match the sum exactly."""
    labels = [each for each in range(layout.width) if each not in layout.numeric + layout.empty]
    for count in range(min(len(last), values.shape[0] - 2), 0, -1) if labels else ():
        label, above = last[-count][labels[0]], values.shape[0] - count
        is_bare = count == 1 and not label and all(cells[labels[0]] for cells in last[:-1])
        if not _TOTAL.fullmatch(label) and not is_bare:
            continue
        for column in range(min(values.shape[1], 20)):
            total, figure = np.nansum(values[:above, column]), values[above, column]
            expected = (total, total / above) if label else (total,)
            if figure and any(
                math.isclose(each, figure, rel_tol=0.02 if label else 1e-9) for each in expected
            ):
                raise ValueError(
                    f"the row {label!r} near its end seems to sum up those above; "
                    f"give --skip 0,{count} to leave out it and what follows, or --skip 0,0 to keep them"
                )


def parse(opener: Callable[[], TextIO], request: Request) -> tuple[Data, Layout]:
    with opener() as file:
        skipped, sample = _sample(file, request.dialect)
    noted = re.search(rf"^{NOTES}(\{{.*\}})", skipped + sample, re.MULTILINE)
    notes = json.loads(noted[1]) if noted else {}
    given = {name: value for name, value in vars(request.dialect).items() if value is not None}
    dialect = Dialect(**notes.get("dialect", {}) | given)
    if "empty" in notes:
        table = Table(range(notes["empty"][1]), preamble=sample)
        return Data(np.empty(notes["empty"]), table=table).with_notes(notes), Layout(",")
    layout = sniff("\n" * dialect.skip + sample, dialect)
    preamble = "\n".join((skipped + sample).split("\n")[: layout.first_line - 1])
    _check_comments(sample, layout, dialect.skip)

    missing = None if request.as_stored else _STATED_MISSING.search(preamble)
    source, names = _Source(opener, layout, dialect, float(missing[1]) if missing else None), layout.names
    signals = [each for each in layout.numeric if request.all_numbers or each not in layout.indices]
    if request.columns:
        signals = choose_columns(request.columns, names, layout.width)
        source = replace(source, layout=replace(layout, empty=(), numeric=layout.numeric + layout.empty))
    elif notes.get("width") == layout.width:
        signals = notes["signals"]
    if not signals:
        raise ValueError("it holds no column of numbers")
    values, last = _gather(source, signals, request, np.float64)
    # Whole numbers too long for float64 keep their digits.
    is_whole = all(re.fullmatch(r"[-+]?\d+", last[-1][column]) for column in signals)
    for dtype in (np.int64, np.uint64) if is_whole and not missing and _has_long_integers(values) else ():
        with suppress(ValueError):
            values = _gather(source, signals, request, dtype)[0]
            break
    if dialect.footer is None:
        _check_no_totals(values, last, layout)

    others = sorted(set(range(layout.width)) - set(signals))
    timed = [each for each in others if names and each in layout.indices and TIME_NAME.fullmatch(names[each])]
    texts = [each for each in others if each not in layout.numeric + layout.empty]
    dated = [each for each in texts if names and TIME_NAME.fullmatch(names[each])][:2]
    table = Table(
        signals,
        names,
        partial(source.texts, others) if others else None,
        layout.width,
        layout.units,
        partial(source.column, timed[0]) if timed else None,
        layout.commented,
        re.sub(f"(?m)^{NOTES}.*", "", preamble),
        partial(source.seconds, dated) if dated else None,
    )
    rate = STATED_RATE.search(preamble)
    data = Data(values, table=table, sample_rate=float(rate[1]) * (1000 if rate[2] else 1) if rate else None)
    # Columns with names are channels. Without, the table may as well be an image or a matrix.
    if (
        rate
        or timed
        or (names and not layout.commented and not all(map(is_number, table.signal_names or ())))
    ):
        time = replace(TIME, name=names[timed[0]]) if names and timed else TIME
        data = replace(data, axes=(time, replace(CHANNEL, labels=table.signal_names)))
    if aside := [(names and names[each]) or str(each + 1) for each in others if each not in layout.empty]:
        data = data.remarking(f"columns set aside: {', '.join(aside[:20])}{' and more' * (len(aside) > 20)}")
    return data.remarking(*[f"{missing[1]} is NaN"] if missing else ()).with_notes(notes), layout


def _check_comments(sample: str, layout: Layout, skipped: int) -> None:
    """Refuses a line that may be a comment, or a row whose label starts with # or %."""
    for line, text in enumerate(sample.split("\n"), 1 + skipped) if 0 not in layout.numeric else ():
        if COMMENT.match(text) and text.strip()[1:2].strip():
            cells = layout.split(text)[0].cells
            if len(cells) == layout.width and all(is_number(cells[column]) for column in layout.numeric):
                raise ValueError(
                    f"line {line} may be a comment or a row; "
                    f"put {cells[0]!r} in double quotes, or a blank after its first character"
                )


def read(path: Path, request: Request | None = None) -> Data:
    with open_text(path) as file:
        return parse(partial(path.open, encoding=file.encoding), request or Request())[0]


def obstacle(path: Path) -> str | None:
    with open_text(path) as file:
        opener = partial(path.open, encoding=file.encoding)
    layout = parse(opener, Request(most_bytes=1 << 24))[1]
    return "other text above its table" if layout.titled else None
