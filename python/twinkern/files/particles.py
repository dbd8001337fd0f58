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
    r"\b(kg|grams?|[kc]m|m/s|(kilo|centi)?met(re|er)s|[kM]?pc|(kilo|mega)?parsecs?|AU|[kMG]?yr|years|days|seconds"
    r"|M_?sun|(solar|earth|jupiter) mass(es)?|SI|cgs)\b|(?-i:\bG *[=:])"
    r"|(?<!body )(?<!code )(?<!non )(?<!natural )(?<!dimensionless )\bunits\b",
    re.IGNORECASE,
)
_NUMBER = r"(\d+\.?\d*(?:[eE][+-]?\d+)?)(?: *$|[;)]|[.,](?!\d))"
_STATED_G = re.compile(r"\bG *[=:] *(?:\w+ *= *)*" + _NUMBER, re.MULTILINE)
_STATED_SOFTENING = re.compile(r"^[#%] *softening *[=:] *" + _NUMBER, re.MULTILINE)
# Of gas, dark and star particles: the words of each, which of those is the softening, and Gadget's type.
_TIPSY_KINDS = ((12, 9, 0), (9, 7, 1), (11, 9, 4))


def _softening(each: NDArray[Any]) -> dict[str, Any]:
    """A column of zeros is one that nobody filled in."""
    if not each.any():
        return {}
    return {"softening": float(each[0]) if np.all(each == each[0]) else each}


def _bare(name: str) -> str:
    """Without its unit."""
    return re.sub(r"\s*[(\[].*|(?<=.)_(kg|g|k?ms?|cms?|k?pc|au|msun)\w*", "", name, flags=re.IGNORECASE)


def _known_as(name: str) -> str:
    return _ALIASES.get(name.lower(), name.lower())


def _order_in(preamble: str, width: int) -> list[str] | None:
    """Of the columns, if any line above the numbers lists them otherwise than as usual."""
    for line in preamble.splitlines():
        words = [_known_as(_bare(word)) for word in re.findall(r"\w+", re.sub(r"\[.*?]", "", line))]
        listed = [word for word in words if word in (*COLUMNS, "id", "eps")]
        if set(COLUMNS) <= set(listed) and len(listed) == len(set(listed)) == width:
            return listed
        if set(COLUMNS) <= set(listed) and " ".join(COLUMNS) not in " ".join(listed):
            raise ValueError(f"the line {line.strip()!r} may give the order of the columns; use --columns")
    return None


def _from_columns(values: NDArray[Any], table: tables.Table | None, chosen: list[str] | None) -> Snapshot:
    if values.ndim != 2:
        raise ValueError(f"a row must be {' '.join(COLUMNS)}, but it has {values.ndim} axes")
    if chosen and len(chosen) != values.shape[1]:
        raise ValueError(f"it has {values.shape[1]} columns of numbers, but --columns names {len(chosen)}")
    headed = (table.numeric_names if table else None) or []
    bare = [_bare(name) for name in headed]
    names = [_known_as(name) for name in chosen or bare]
    preamble = table.preamble if table else ""
    if not chosen and not set(COLUMNS) <= set(names):
        names = _order_in(preamble, values.shape[1]) or names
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
    if not options and (stated := _STATED_SOFTENING.search(preamble)):
        options["softening"] = float(stated[1])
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
    values = np.column_stack([bodies.masses, bodies.positions, bodies.velocities])
    if path.suffix.lower() == ".npy":
        return arrays.WRITERS[".npy"](path, Data(values))
    G, softening = bodies.options.get("G", 1), bodies.options.get("softening", 0)
    names, comments = COLUMNS, [f"# G = {G}"] if G != 1 else []
    if np.ndim(softening):
        values, names = np.column_stack([values, softening]), [*COLUMNS, "eps"]
    elif softening:
        comments.append(f"# softening = {softening}")
    if path.suffix.lower() in (".csv", ".tsv"):
        return tables.write(path, tables.Table(values, names), comments)
    return tables.write(path, tables.Table(values), [*comments, f"# {' '.join(names)}"])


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
