"""Bodies in a table, or in a checkpoint."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from . import arrays, checkpoints, tables
from .checkpoints import Checkpoint

COLUMNS = ["m", "x", "y", "z", "vx", "vy", "vz"]


def _read_table(path: Path) -> Checkpoint:
    data = arrays.read(path)
    values = data.values
    names = (data.table.numeric_names if data.table else None) or []
    bare = [re.sub(r"\s*[(\[].*", "", name) for name in names]
    named = ["m" if name.lower() == "mass" else name.lower() for name in bare]
    # With units in its header, a file has no default for G.
    options = {"G": None} if bare != names else {}
    if set(COLUMNS) <= set(named):
        values = values[:, [named.index(name) for name in COLUMNS]]
    elif set(COLUMNS) & set(named) or (names and data.table and not data.table.commented):
        absent = " ".join(name for name in COLUMNS if name not in named)
        raise ValueError(
            f"cannot read {path}: it has no column named {absent}; name them {' '.join(COLUMNS)}"
        )
    elif values.ndim == 2 and values.shape[1] == 8 and np.all(values[:, 0] == np.round(values[:, 0])):
        values = values[:, 1:]
    elif values.ndim != 2 or values.shape[1] != 7:
        raise ValueError(
            f"cannot read {path}: a row must be {' '.join(COLUMNS)}, or a whole-numbered id and then those"
        )
    return Checkpoint(values[:, 1:4], values[:, 4:7], values[:, 0], 0.0, options)


def _write_table(path: Path, bodies: Checkpoint) -> None:
    values = np.column_stack([bodies.masses, bodies.positions, bodies.velocities])
    arrays.by_extension(path, arrays.WRITERS, "write")(
        path, arrays.Data(values, table=tables.Table(values, COLUMNS))
    )


_TABLES = (*arrays.TEXT, ".npy")
_HDF5 = (".h5", ".hdf5")

WRITERS: dict[str, Callable[[Path, Checkpoint], None]] = {
    **dict.fromkeys(_TABLES, _write_table),
    **dict.fromkeys(_HDF5, checkpoints.write),
}


def read(path: Path) -> Checkpoint:
    readers = {**dict.fromkeys(_TABLES, _read_table), **dict.fromkeys(_HDF5, checkpoints.read)}
    return arrays.by_extension(path, readers, "read")(path)
