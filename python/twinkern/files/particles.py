"""Bodies in a table, a tipsy file or a snapshot."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import arrays, flat, snapshots, tables
from .arrays import Writer
from .body_columns import COLUMNS, from_columns, softening_of
from .data import Data
from .requests import Request, reading
from .snapshots import Labels, Snapshot
from .text import open_text

# Of gas, dark and star particles: the words of each, which of those is the softening, and Gadget's type.
_TIPSY_KINDS = ((12, 9, 0), (9, 7, 1), (11, 9, 4))
_TABLES = (*arrays.TEXT, ".npy")
FORMATS = dict.fromkeys((*_TABLES, ".mpv", ".tipsy", ".std", *arrays.HDF5))


def _read_counted_table(path: Path, columns: list[str] | None, request: Request) -> Snapshot:
    """NEMO's: a line with the number of bodies and the time comes first."""
    with reading(path), open_text(path) as file:
        number, first = next((number, line) for number, line in enumerate(file, 1) if line.strip())
        count, time = first.split()
        data = tables.read(path, replace(request, dialect=replace(request.dialect, skip=number)))
        if len(data.values) != int(count):
            raise ValueError(f"its first line counts {count} bodies, but it holds {len(data.values)}")
        return replace(from_columns(data, columns), time=float(time))


def _read_tipsy(path: Path) -> Snapshot:
    with reading(path):
        size = path.stat().st_size
        for order in "><":
            header = np.fromfile(path, f"{order}f8,{order}u4,{order}u4,(3,){order}u4", 1)
            if len(header) and header[0][2] == 3:
                break
        else:
            raise ValueError("it lacks the header of a tipsy file in three dimensions")
        time, total, _, counts = header[0]
        needed = 4 * sum(
            int(count) * words for count, (words, _, _) in zip(counts, _TIPSY_KINDS, strict=True)
        )
        if total != counts.sum() or size - needed not in (28, 32):
            raise ValueError(
                f"its header counts {total} bodies, which take {needed + 32} bytes, but it has {size}"
            )
        parts, start, types = [], size - needed, [0] * 6
        for count, (words, softening, kind) in zip(counts.tolist(), _TIPSY_KINDS, strict=True):
            rows = np.fromfile(path, f"{order}f4", count * words, offset=start).reshape(count, words)
            parts.append(rows[:, [*range(7), softening]].astype(np.float32))
            start, types[kind] = start + rows.nbytes, count
        values = np.concatenate(parts)
        bodies = values[:, 1:4], values[:, 4:7], values[:, 0]
        return Snapshot(*bodies, float(time), softening_of(values[:, 7]), labels=Labels(types))


def _stated(bodies: Snapshot) -> dict[str, Any]:
    """What the seven columns do not hold, unless it goes without saying."""
    stated = {
        "G": (bodies.options.get("G", 1), 1),
        "softening": (np.asarray(bodies.options.get("softening", 0)).tolist(), 0),
        "time": (bodies.time, 0),
        "precision": (bodies.positions.dtype.name, "float64"),
    }
    return {name: value for name, (value, usual) in stated.items() if value != usual}


def _columns(bodies: Snapshot) -> list[Any]:
    return [bodies.masses, bodies.positions, bodies.velocities]


def _write_npy(file: IO[bytes], bodies: Snapshot) -> None:
    flat.write_npy(file, Data(np.column_stack(_columns(bodies)), bodies=_stated(bodies) or None))


def _write_table(file: IO[bytes], bodies: Snapshot, delimiter: str, commented: bool = False) -> None:
    names, columns, stated = COLUMNS, _columns(bodies), _stated(bodies)
    if isinstance(stated.get("softening"), list):
        names, columns = [*names, "eps"], [*columns, stated.pop("softening")]
    comments = [f"# {name} = {value}" for name, value in stated.items()] + [
        f"# {' '.join(names)}"
    ] * commented
    table = tables.Table(range(len(names)), None if commented else names, width=len(names))
    tables.write(file, Data(np.column_stack(columns), table=table), delimiter, comments)


WRITERS = {
    ".csv": Writer(tables.obstacle, partial(_write_table, delimiter=",")),
    ".tsv": Writer(tables.obstacle, partial(_write_table, delimiter="\t")),
    **dict.fromkeys(
        (".txt", ".dat"), Writer(tables.obstacle, partial(_write_table, delimiter="\t", commented=True))
    ),
    ".npy": Writer(flat.npy_obstacle, _write_npy),
    **dict.fromkeys(arrays.HDF5, snapshots.WRITER),
}


def read(
    path: Path, columns: list[str] | None = None, request: Request | None = None, to_physical: bool = False
) -> Snapshot:
    """`columns` names those of a table."""
    request = replace(request or Request(), all_numbers=True)
    extension = arrays.format_of(path, request.format, FORMATS)
    if extension == ".mpv":
        return _read_counted_table(path, columns, request)
    if extension in _TABLES:
        data = arrays.read(path, replace(request, format=extension))
        with reading(path):
            return from_columns(data, columns)
    if columns:
        raise ValueError(f"--columns is for tables, and {path} is not one")
    return snapshots.read(path, to_physical) if extension in arrays.HDF5 else _read_tipsy(path)
