"""Bodies in a table, a tipsy file or a snapshot."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import arrays, snapshots, tables
from .data import Data, by_extension, reading
from .snapshots import Labels, Snapshot

COLUMNS = ["m", "x", "y", "z", "vx", "vy", "vz"]
_ALIASES = {"mass": "m", "softening": "eps"}
_PHYSICAL_UNITS = re.compile(
    r"\b(kg|km/s|m/s|k?pc|AU|M_?sun|solar mass(es)?|SI)\b|(?-i:\bG *=)", re.IGNORECASE
)
_STATED_G = re.compile(
    r"\bG *= *(?:\w+ *= *)*(\d+\.?\d*(?:[eE][+-]?\d+)?)(?: *$|[;)]|[.,](?!\d))", re.MULTILINE
)
# Of gas, dark and star particles: the words of each, which of those is the softening, and Gadget's type.
_TIPSY_KINDS = ((12, 9, 0), (9, 7, 1), (11, 9, 4))


def _softening(each: NDArray[Any]) -> dict[str, Any]:
    """A column of zeros is one that nobody filled in."""
    if not each.any():
        return {}
    return {"softening": float(each[0]) if np.all(each == each[0]) else each}


def _from_columns(values: NDArray[Any], table: tables.Table | None, chosen: list[str] | None) -> Snapshot:
    if values.ndim != 2:
        raise ValueError(f"a row must be {' '.join(COLUMNS)}, but it has {values.ndim} axes")
    if chosen and len(chosen) != values.shape[1]:
        raise ValueError(f"it has {values.shape[1]} columns of numbers, but --columns names {len(chosen)}")
    headed = (table.numeric_names if table else None) or []
    bare = [re.sub(r"\s*[(\[].*", "", name) for name in headed]
    names = [_ALIASES.get(name.lower(), name.lower()) for name in chosen or bare]
    if not set(COLUMNS) <= set(names):
        if chosen or set(COLUMNS) & set(names) or (names and table and not table.commented):
            absent = " ".join(name for name in COLUMNS if name not in names)
            raise ValueError(
                f"it has no column named {absent}; name them {' '.join(COLUMNS)}, or use --columns"
            )
        numbered = values.shape[1] == 8 and np.all(values[:, 0] == np.round(values[:, 0]))
        if values.shape[1] != 7 and not numbered:
            raise ValueError(
                f"a row must be {' '.join(COLUMNS)}, or a whole-numbered id and then those; or use --columns"
            )
        names = ["id"] * int(numbered) + COLUMNS
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise ValueError(f"it has two columns named {repeated[0]}; choose with --columns")
    ordered = values[:, [names.index(name) for name in COLUMNS]]
    options = _softening(values[:, names.index("eps")]) if "eps" in names else {}
    preamble = table.preamble if table else ""
    if stated := _STATED_G.search(preamble):
        options["G"] = float(stated[1])
    elif bare != headed or _PHYSICAL_UNITS.search(preamble):
        options["G"] = None
    return Snapshot(ordered[:, 1:4], ordered[:, 4:7], ordered[:, 0], 0.0, options)


def _read_table(path: Path, columns: list[str] | None) -> Snapshot:
    data = arrays.read(path)
    with reading(path):
        return _from_columns(data.values, data.table, columns)


def _read_counted_table(path: Path, columns: list[str] | None) -> Snapshot:
    """NEMO's: a line with the number of bodies and the time comes first."""
    with reading(path):
        first, _, rest = tables.read_text(path).strip().partition("\n")
        count, time = first.split()
        table = tables.parse(f"\n{rest}")
        if len(table.values) != int(count):
            raise ValueError(f"its first line counts {count} bodies, but it holds {len(table.values)}")
        bodies = _from_columns(table.values, table, columns)
        return Snapshot(bodies.positions, bodies.velocities, bodies.masses, float(time), bodies.options)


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
        return Snapshot(*bodies, float(time), _softening(values[:, 7]), labels=Labels(types))


def _write_table(path: Path, bodies: Snapshot) -> None:
    each = [softening] if np.ndim(softening := bodies.options.get("softening", 0)) else []
    values = np.column_stack([bodies.masses, bodies.positions, bodies.velocities, *each])
    if each and path.suffix.lower() == ".npy":
        values = values[:, :7]
    table = tables.Table(values, COLUMNS + ["eps"] * len(each))
    arrays.WRITERS[path.suffix.lower()](path, Data(values, table=table))


_TABLES = (*arrays.TEXT, ".npy")

WRITERS: dict[str, Callable[[Path, Snapshot], None]] = {
    **dict.fromkeys(_TABLES, _write_table),
    **dict.fromkeys(arrays.HDF5, snapshots.write),
}


def read(path: Path, columns: list[str] | None = None) -> Snapshot:
    """`columns` names those of a table."""
    of_tables = {**dict.fromkeys(_TABLES, _read_table), ".mpv": _read_counted_table}
    binary = {**dict.fromkeys((".tipsy", ".std"), _read_tipsy), **dict.fromkeys(arrays.HDF5, snapshots.read)}
    by_extension(path, of_tables | binary, "read")
    if path.suffix.lower() in of_tables:
        return of_tables[path.suffix.lower()](path, columns)
    if columns:
        raise ValueError(f"--columns is for tables, and {path} is not one")
    return binary[path.suffix.lower()](path)
