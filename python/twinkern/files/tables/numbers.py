"""Converts cells to numbers with Arrow, having detected which mark is the decimal one."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .cells import Cells, strings
from .syntax import BLANK, GROUP_MARKS, MISSING

_PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_OTHER = {".": ",", ",": "."}


class CellError(Exception):
    def __init__(self, place: int, complaint: str) -> None:
        self.place, self.complaint = place, complaint


def _first(flags: Any) -> int | None:
    places = pc.indices_nonzero(flags)
    return int(places[0].as_py()) if len(places) else None


def _find(cells: Cells, pattern: str) -> int | None:
    return _first(pc.match_substring_regex(cells, pattern))


class Numbers:
    """For the blocks of one table, in order."""

    def __init__(self, delimiter: str, decimal: str | None) -> None:
        self.decimal, self._delimiter = decimal, delimiter
        self._has_thousands = decimal is not None
        self._effort = 0

    def _detect_decimal(self, cells: Cells) -> None:
        """1,234 alone does not tell; 1,5 and 0,234 and 1.234,5 and 1.234.567 do."""
        marks = [mark for mark in ".," if pc.any(pc.match_substring(cells, mark)).as_py()]
        either = pc.match_substring_regex(cells, r"^[-+\x{2212}]?[1-9]\d{0,2}[.,]\d{3},?$")
        unambiguous, found = pc.invert(either), {}
        for mark in marks:
            other = _OTHER[mark]
            as_decimal = pc.match_substring_regex(cells, rf"^[^{mark}\pL]*[{mark}]\d*([eEdD]\S*\d)?,?$")
            stray_comma = pc.match_substring_regex(cells, r"\.\d*,$") if mark == "," else either
            if (place := _first(pc.and_not(pc.and_(as_decimal, unambiguous), stray_comma))) is not None:
                found[mark] = place
            elif (place := _find(cells, rf"^[-+]?\d{{1,3}}([{mark}]\d{{3}}){{2,}}$")) is not None:
                found.setdefault(other, place)
        if len(found) == 2:
            raise CellError(max(found.values()), ", but other numbers use another decimal mark; use one")
        usual = "," if self._delimiter == ";" else "."
        if not found and (place := _first(either)) is not None and marks != [usual]:
            raise CellError(place, ", which may be thousands or a fraction; give --decimal , or --decimal .")
        self.decimal = next(iter(found), usual if marks == [usual] else None)

    def _without_thousands(self, cells: Cells) -> Cells:
        decimal = self.decimal or "."
        other = _OTHER[decimal]
        marks = f"[{GROUP_MARKS}{other}]"
        grouped = pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?$")
        self._has_thousands = self._has_thousands or _find(cells, rf"[{other}]\d{{3}}[.,]\d") is not None
        if not self._has_thousands and (place := _find(cells, rf"^[-+]?\d*[{other}]\d+$")) is not None:
            raise CellError(place, ", but other numbers use another decimal mark; use one, or give --decimal")
        return pc.if_else(grouped, pc.replace_substring_regex(cells, marks, ""), cells)

    def _normalised(self, cells: Cells, effort: int) -> Cells:
        """Rewrites numbers in Arrow's syntax. A higher `effort` handles rarer spellings, and is slower."""
        if effort >= 1:
            cells = pc.if_else(pc.is_in(cells, strings(MISSING)), strings(["nan"])[0], cells)
        if effort >= 2:
            for written, plain in (("\u2212", "-"), ("D", "e"), ("d", "e")):
                cells = pc.replace_substring(cells, written, plain)
        if effort >= 3:
            if self._delimiter == BLANK:
                cells = pc.replace_substring_regex(cells, r"(\.\d+(?:[eE].*)?),$", r"\1")
            # Fortran drops the letter before an exponent of three digits.
            cells = pc.replace_substring_regex(cells, r"(\.\d+)([-+]\d{3})$", r"\1e\2")
            cells = self._without_thousands(cells)
        if self.decimal == ",":
            # A point becomes a comma, which Arrow refuses.
            _, offsets, characters = cells.buffers()
            swapped = pa.py_buffer(characters.to_pybytes().translate(bytes.maketrans(b".,", b",.")))
            cells = pa.StringArray.from_buffers(len(cells), offsets, swapped, offset=cells.offset)
        return cells

    def convert(self, cells: Cells, text: str, dtype: Any = np.float64) -> NDArray[Any]:
        if self.decimal is None and (
            "." in text or ("," in text and (self._delimiter != "," or '"' in text))
        ):
            self._detect_decimal(cells)
        for self._effort in range(self._effort, 4):  # noqa: B020
            plain = self._normalised(cells, self._effort)
            with suppress(pa.ArrowInvalid):
                if dtype is not np.float64:
                    plain = pc.ascii_ltrim(plain, "+")
                return np.from_dlpack(pc.cast(plain, pa.from_numpy_dtype(dtype)))
        raise CellError(
            _first(pc.invert(pc.match_substring_regex(plain, _PLAIN))) or 0,
            " in a column of numbers; correct it, or check --columns, --decimal and --skip",
        )
