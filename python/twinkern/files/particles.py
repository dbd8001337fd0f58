"""Bodies in a table, Horizons' output, a tipsy file or a snapshot."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import arrays, element_columns, flat, horizons, snapshots, tables
from .arrays import Writer
from .body_columns import COLUMNS, Wanted, from_columns, softening_of
from .data import Data
from .requests import Request, reading
from .snapshots import Labels, Snapshot
from .text import open_text, read_text

# For gas, dark and star particles: the floats in a record, the index of the softening, and Gadget's type.
_TIPSY_KINDS = ((12, 9, 0), (9, 7, 1), (11, 9, 4))
_TABLES = (*arrays.TEXT, ".npy")
_GADGET = (".gadget", ".gadget2")
FORMATS = dict.fromkeys((*_TABLES, ".mpv", ".data", ".tipsy", ".std", *arrays.HDF5, *_GADGET))


def _read_counted_table(path: Path, wanted: Wanted, request: Request) -> Snapshot:
    """NEMO's: a line with the number of bodies and the time comes first."""
    with reading(path), open_text(path) as file:
        number, first = next((number, line) for number, line in enumerate(file, 1) if line.strip())
        count, time = first.split()
        data = tables.read(path, replace(request, dialect=replace(request.dialect, skip=number)))
        if len(data.values) != int(count):
            raise ValueError(f"its first line counts {count} bodies, but it holds {len(data.values)}")
        return replace(from_columns(data, wanted), time=float(time))


def _read_blocks(path: Path) -> Snapshot:
    """NEMO's other text: the count, 3 and the time, and then all masses, all positions and all velocities."""
    with reading(path):
        numbers = np.array(read_text(path).split(), float)
        if len(numbers) < 3 or numbers[1] != 3 or len(numbers) != 3 + 7 * numbers[0]:
            raise ValueError(
                "it is not one of NEMO's snapshots in three dimensions; for a table give --format txt"
            )
        masses, vectors = np.split(numbers[3:], [int(numbers[0])])
        positions, velocities = vectors.reshape(2, -1, 3)
        return Snapshot(positions, velocities, masses, float(numbers[2]))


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
    """The settings that the seven columns do not hold, where they differ from the defaults."""
    stated = {
        "G": (bodies.options.get("G", 1), 1),
        "softening": (np.asarray(bodies.options.get("softening", 0)).tolist(), 0),
        "time": (bodies.time, 0),
        "precision": (bodies.positions.dtype.name, "float64"),
    }
    return {name: value for name, (value, usual) in stated.items() if value != usual}


def _vectors(bodies: Snapshot) -> dict[str, Any]:
    """By heading."""
    each = bodies.masses, *np.moveaxis(bodies.positions, -1, 0), *np.moveaxis(bodies.velocities, -1, 0)
    return dict(zip(COLUMNS, each, strict=True))


def _write_npy(file: IO[bytes], bodies: Snapshot) -> None:
    stated = _stated(bodies)
    if "radii" in bodies.options:
        stated["radii"] = np.asarray(bodies.options["radii"]).tolist()
    flat.write_npy(file, Data(np.stack([*_vectors(bodies).values()], axis=-1), bodies=stated or None))


def _write_table(
    file: IO[bytes],
    bodies: Snapshot,
    columns_of: Callable[[Snapshot], dict[str, Any]],
    delimiter: str,
    commented: bool = False,
) -> None:
    columns, stated = columns_of(bodies), _stated(bodies)
    if bodies.masses.ndim > 1:
        columns = {"system": np.arange(len(bodies.masses))[:, None], **columns}
    if isinstance(stated.get("softening"), list):
        columns["eps"] = stated.pop("softening")
    if "radii" in bodies.options:
        columns["radius"] = bodies.options["radii"]
    names = list(columns)
    comments = [f"# {name} = {value}" for name, value in stated.items()] + [
        f"# {' '.join(names)}"
    ] * commented
    table = tables.Table(range(len(names)), None if commented else names, width=len(names))
    values = np.column_stack(
        [np.broadcast_to(each, bodies.masses.shape).ravel() for each in columns.values()]
    )
    tables.write(file, Data(values, table=table), delimiter, comments)


def _table_writers(columns_of: Callable[[Snapshot], dict[str, Any]]) -> dict[str, Writer]:
    write = partial(_write_table, columns_of=columns_of)
    return {
        ".csv": Writer(tables.obstacle, partial(write, delimiter=",")),
        ".tsv": Writer(tables.obstacle, partial(write, delimiter="\t")),
        **dict.fromkeys(
            (".txt", ".dat"), Writer(tables.obstacle, partial(write, delimiter="\t", commented=True))
        ),
    }


WRITERS = {
    **_table_writers(_vectors),
    ".npy": Writer(flat.npy_obstacle, _write_npy),
    **dict.fromkeys(arrays.HDF5, snapshots.WRITER),
}
ELEMENT_WRITERS = _table_writers(element_columns.to_columns)


def _read_table(path: Path, wanted: Wanted, request: Request) -> Snapshot:
    with reading(path):
        if request.format != ".npy" and path.is_file() and horizons.is_horizons(path):
            return horizons.read(path)
    data = arrays.read(path, request)
    with reading(path):
        has_elements = data.values.ndim == 2 and element_columns.has_elements(data, wanted.columns)
        return element_columns.from_columns(data, wanted) if has_elements else from_columns(data, wanted)


def read(
    path: Path,
    columns: list[str] | None = None,
    request: Request | None = None,
    to_physical: bool = False,
    **of_table: Any,
) -> Snapshot:
    """`columns` names those of a table, and `of_table` holds the other fields of Wanted."""
    request, wanted = replace(request or Request(), all_numbers=True), Wanted(columns, **of_table)
    extension = arrays.format_of(path, request.format, FORMATS)
    if extension == ".mpv":
        return _read_counted_table(path, wanted, request)
    if extension in _TABLES:
        return _read_table(path, wanted, replace(request, format=extension))
    if columns:
        raise ValueError(f"--columns is for tables, and {path} is not one")
    if extension in (*arrays.HDF5, *_GADGET):
        return snapshots.read(path, to_physical, is_binary=extension in _GADGET)
    return _read_blocks(path) if extension == ".data" else _read_tipsy(path)
