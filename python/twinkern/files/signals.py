"""Signals and matrices: WAV, tables of text, and Matrix Market."""

import re
import struct
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import tables
from .data import Data, Request, check_holds

_MEMORY_PER_BYTE_OF_TEXT = 30
_STATED_RATE = re.compile(
    r"^[#%][ \w]*sampl\w* ?(?:rate|freq\w*) *[=:] *(\d+\.?\d*) *(k?)Hz *$", re.IGNORECASE | re.MULTILINE
)


def read_wav(path: Path, request: Request) -> Data:
    from scipy.io import wavfile

    request.check_fits(path.stat().st_size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)
        warnings.filterwarnings("error", "Reached EOF prematurely")
        rate, values = wavfile.read(path)
    # SciPy shifts 24-bit samples to the top of 32 bits, and does not say that it has.
    if values.dtype.kind == "i" and values.itemsize == 4:
        with path.open("rb") as file:
            header = file.read(max(path.stat().st_size - 3 * values.size, 0) or 1 << 16)
        channels, frame_bytes = struct.unpack_from(
            f"{'>' if header.startswith(b'RIFX') else '<'}H8xH", header, header.index(b"fmt ") + 10
        )
        values = values >> 8 * (4 - frame_bytes // channels)
    return Data(values, time_axis=0, sample_rate=rate)


def read_matrix_market(path: Path, request: Request) -> Data:
    from scipy.io import mminfo, mmread

    rows, columns, entries, layout, field, symmetry = mminfo(path)
    request.check_fits(rows * columns * (16 if field == "complex" else 8))
    check_holds(
        path.stat().st_size, entries * (4 if layout == "coordinate" else 2 if symmetry == "general" else 0.5)
    )
    # SciPy reads a number up to a character that it does not know, and fills a short triangle with zeros.
    body = re.sub(rb"(?m)^\s*%.*", b"", path.read_bytes())
    if odd := re.search(rb"[,dD]", body):
        raise ValueError(f"a number holds {odd[0].decode()!r}; write decimal points, and exponents with e")
    if layout == "array" and symmetry != "general":
        triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
        if len(body.split()) - 2 < triangle * (2 if field == "complex" else 1):
            raise ValueError(
                f"it holds fewer than the {triangle} entries of its triangle; it may be cut short"
            )
    matrix = mmread(path, spmatrix=False)
    return Data(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def read_table(path: Path, request: Request) -> Data:
    request.check_fits(_MEMORY_PER_BYTE_OF_TEXT * path.stat().st_size)
    table = tables.parse(tables.read_text(path), request.columns)
    rate = _STATED_RATE.search(table.preamble)
    skipped = [table.names[column] if table.names else str(column + 1) for column in table.text]
    return Data(
        table.values,
        time_axis=0,
        sample_rate=float(rate[1]) * (1000 if rate[2] else 1) if rate else None,
        table=table,
        note=f"columns set aside: {', '.join(skipped)}" if skipped else None,
    )


def write_wav(path: Path, data: Data) -> None:
    from scipy.io import wavfile

    if data.sample_rate is None:
        raise ValueError("a WAV file needs a sample rate, which this result lacks; use another format")
    if (
        data.sample_rate != int(data.sample_rate)
        or data.values.ndim not in (1, 2)
        or data.values.dtype.kind != "f"
    ):
        raise ValueError(
            "a WAV file holds columns of real samples at a whole number of hertz; use another format"
        )
    frames = np.moveaxis(data.values, data.time_axis, 0)
    if frames[:1].nbytes >= 2**16:
        raise ValueError(f"a WAV file cannot hold {frames.shape[1]} channels; check --axis")
    wavfile.write(path, int(data.sample_rate), frames)


def _as_matrix(values: NDArray[Any]) -> NDArray[Any]:
    if values.ndim > 2:
        raise ValueError(f"the result has {values.ndim} axes and this format holds two; use .npy")
    return values if values.ndim == 2 else values.reshape(-1, 1)


def write_matrix_market(path: Path, data: Data) -> None:
    from scipy.io import mmwrite

    with path.open("wb") as file:
        mmwrite(file, _as_matrix(data.values), symmetry="general")


def write_table(path: Path, data: Data) -> None:
    if data.values.dtype.kind == "c":
        raise ValueError("the result is complex, which a table cannot hold; use .npy or .mtx")
    values = _as_matrix(data.values)
    table = tables.Table(values) if data.table is None else replace(data.table, values=values)
    stated = _STATED_RATE.search(table.preamble)
    rate = stated[0] if stated else data.sample_rate and f"# Sample Rate = {data.sample_rate:.15g} Hz"
    tables.write(path, table, [rate] if rate else [])
