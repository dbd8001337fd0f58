"""Matrix Market files. A sparse one is made dense unless the request takes it as it is."""

import io
import json
import re
from pathlib import Path
from typing import IO

import numpy as np

from .data import MARKER, Data, in_noted_shape
from .requests import Request, check_holds
from .tables.writing import as_matrix
from .text import open_text, read_text


def _count_words(body: bytes) -> int:
    filled = np.frombuffer(b" " + body, np.uint8) > ord(" ")
    return int(np.count_nonzero(filled[1:] > filled[:-1]))


def read(path: Path, request: Request) -> Data:
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array

    request.check_fits(4 * path.stat().st_size)
    content = read_text(path).strip().encode() + b"\n"
    rows, columns, entries, layout, field, symmetry = mminfo(io.BytesIO(content))
    stays_sparse = request.sparse and layout == "coordinate"
    request.check_fits(8 * rows if stays_sparse else rows * columns * (16 if field == "complex" else 8))
    if layout == "array" and symmetry != "general":
        entries = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    words = {"complex": 2, "pattern": 0}.get(field, 1) + 2 * (layout == "coordinate")
    # SciPy reads a number up to a character that it does not know, ignores the rest of a line, and fills a
    # short triangle with zeros.
    body = re.sub(rb"(?m)^\s*%.*", b"", content).strip().partition(b"\n")[2]
    if entries > 1000:
        check_holds(len(body) + 1, 2 * words * entries)
    forbidden = rb"[^-+\d\s]" if "integer" in field or field == "pattern" else rb"(?i)[^-+\d\s.einfaty]"
    if odd := re.search(forbidden, body):
        raise ValueError(
            f"a number holds {odd[0].decode(errors='replace')!r}, which a {field} entry may not; "
            "write decimal points, and exponents with e"
        )
    if (found := _count_words(body)) != words * entries:
        lack = "fewer than" if found < words * entries else "more than"
        raise ValueError(f"it holds {lack} the {entries} {field} entries that its header calls for")
    matrix = mmread(io.BytesIO(content), spmatrix=False) if entries else coo_array((rows, columns))
    if not isinstance(matrix, np.ndarray):
        count = matrix.nnz
        matrix.sum_duplicates()
        if symmetry != "general" and matrix.nnz < count:
            raise ValueError(
                f"it is marked {symmetry} but gives an entry twice, or on both sides of the diagonal; "
                "keep one triangle, or mark it general"
            )
        if stays_sparse:
            return Data(matrix.tocsr())
        matrix = matrix.toarray()
    noted = re.search(rb"(?m)^%" + MARKER.encode() + rb" (\{.*\})", content)
    notes = json.loads(noted[1]) if noted else {}
    return Data(in_noted_shape(matrix, notes)).with_notes(notes)


def obstacle(path: Path) -> str | None:
    with open_text(path) as file:
        return None if file.read(14).lower() == "%%matrixmarket" else "something other than a matrix"


def write(file: IO[bytes], data: Data) -> None:
    from scipy.io import mmwrite

    if not data.values.size:
        raise ValueError("the result is empty, which a Matrix Market file cannot be; use .npy")
    values, notes = as_matrix(data.values), data.notes()
    # Readers take the digits for those of float64, and SciPy would write float16 as whole numbers.
    wide = {"b": np.int64, "f": np.float64, "c": np.complex128}.get(values.dtype.kind, np.int64)
    if values.dtype == np.uint64 and values.max() >= 2**63:
        raise ValueError("the result has integers of 2^63 or more, which this format cannot hold; use .npy")
    if notes or data.values.ndim != 2:
        notes["shape"] = data.values.shape
    mmwrite(file, values.astype(wide), f"{MARKER} {json.dumps(notes)}" if notes else "", symmetry="general")
