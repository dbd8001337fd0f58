"""Which column of a table of bodies is which, and what its heading says of G, the softening and the time."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .data import Data
from .snapshots import Labels, Snapshot

COLUMNS = ["m", "x", "y", "z", "vx", "vy", "vz"]
_SPELLINGS = {
    "m": "m|mass(es)?",
    "radius": "radius|radii",
    "eps": "eps(ilon)?|soft(ening)?",
    **{axis: f"(r|q|pos(ition)?)?_?{axis}|{axis}_?(0|pos)|[rqx]_?{at}" for at, axis in enumerate("xyz", 1)},
    **{
        f"v{axis}": f"(v|vel(ocity)?)_?{axis}0?|{axis}_?(dot|vel)|{short}|v_?{'xyz'.index(axis) + 1}"
        for axis, short in zip("xyz", "uvw", strict=True)
    },
}
_VECTORS = {"pos(itions?)?": "x y z", "vel(ocity|ocities)?": "vx vy vz"}
_PHYSICAL_UNITS = re.compile(
    r"\b(kg|grams?|[kc]m|m/s|(kilo|centi)?met(re|er)s|[kM]?pc|(kilo|mega)?parsecs?|AU|[kMG]?yr|years|days|seconds"
    r"|M_?sun|(solar|earth|jupiter) mass(es)?|SI|cgs)\b"
    r"|(?<!body )(?<!code )(?<!non )(?<!natural )(?<!dimensionless )\bunits\b",
    re.IGNORECASE,
)
_VALUE = re.compile(
    r"(?:\w+ *= *)*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?)"
    r"(?:\s*$|\s*[;)(]|[.,](?!\d)|\s+\w+ *=)"
)
# What stands before each value.
_KEYS = {
    "G": r"(?:\bG(?:_?const\w*)?|(?i:gravitational constant))(?:\s*[=:]\s*| +(?=\.?\d))",
    "softening": r"(?i:\b(?:softening|eps(?:ilon)?)(?:[ _](?:length|radius|parameter))?)"
    r"(?:\s*[=:]\s*| +(?=\.?\d))",
    # Not a crossing time, "until t = 3" or a time of day.
    "time": r"(?:^[#%\s]*|[\d,;]\s*|(?i:\b(?:at|snapshot|current|simulation))\s+)(?:t|(?i:time))\s*[=:]\s*"
    r"(?=[-+]?\.?\d)(?!\d+[-:/.]\d+[-:/.]|\d+:)",
}


@dataclass(frozen=True)
class Wanted:
    """The command's options for reading a table of bodies."""

    columns: list[str] | None = None
    G: float | None = None
    angles: str | None = None
    radii: bool = False


def softening_of(each: NDArray[Any]) -> dict[str, Any]:
    """The softening option for a column of softenings. All zeros count as not given."""
    if not each.any():
        return {}
    return {"softening": float(each.flat[0]) if np.all(each == each.flat[0]) else each}


def bare(name: str) -> str:
    """Without its unit."""
    return re.sub(r"\s*[(\[].*|(?<=.)_(kg|g|k?ms?|cms?|k?pc|au|msun)\w*", "", name, flags=re.IGNORECASE)


def _known_as(name: str) -> str:
    spelt = (known for known, pattern in _SPELLINGS.items() if re.fullmatch(pattern, name, re.IGNORECASE))
    return next(spelt, name.lower())


def _words(line: str) -> list[str]:
    """Without units, settings such as M = 1, and the numbers of a legend."""
    line = re.sub(
        r"\[.*?]|\([^,]*?\)|\w+ *=|\bcolumns?\b|\b\d\S*?(?=[\s:,.]|$)", " ", line, flags=re.IGNORECASE
    )
    if re.fullmatch(r"[\W]*([rxvm]\W+){2}[rxvm]\W*", line):
        line = re.sub("[rx]", "pos", line).replace("v", "vel")
    for pattern, components in _VECTORS.items():
        line = re.sub(rf"\b{pattern}\b", components, line, flags=re.IGNORECASE)
    return [_known_as(bare(word)) for word in re.findall(r"[^\W\d]\w*", line)]


def _order_in(preamble: str, width: int) -> list[str] | None:
    """The columns' names, if the heading lists them. A heading that only hints at an order is refused."""
    lines = [(line, _words(line)) for line in preamble.splitlines()]
    for _, words in [*reversed(lines), ("", _words(preamble))]:
        if len(words) == width and set(COLUMNS) <= set(words):
            return words
    mentioned: list[str] = []
    for line, words in lines:
        mentioned += [word for word in words if word in COLUMNS and word not in mentioned]
        misplaced = len(words) == width == 7 and any(
            name in words and words.index(name) != COLUMNS.index(name) for name in "mx"
        )
        if misplaced or (len(mentioned) > 2 and mentioned != sorted(mentioned, key=COLUMNS.index)):
            raise ValueError(f"the line {line.strip()!r} may give the order of the columns; use --columns")
    return None


def _starts_with_ids(values: NDArray[Any]) -> bool:
    """Whether eight columns are an id and the usual seven, and not the seven and a softening or radius."""
    first = values[:, 0]
    if np.any(first != np.round(first)) or np.any(values[:, 1] < 0):
        return False
    counts = np.all(np.diff(first) == 1) and (first[0] == 0 or len(first) >= 10)
    distinct = len(np.unique(first)) == len(first)
    return bool(np.any(first < 0) or (len(first) > 1 and counts) or (distinct and np.any(values[:, 7] < 0)))


def _names(data: Data, chosen: list[str] | None) -> list[str]:
    table, width = data.table, data.values.shape[-1]
    if chosen and table and len(chosen) == table.width:
        chosen = [chosen[column] for column in table.signals]
    if chosen and len(chosen) != width:
        raise ValueError(f"it has {width} columns of numbers, but --columns names {len(chosen)}")
    names = [_known_as(bare(name)) for name in chosen or (table and table.signal_names) or []]
    if not chosen and table and not set(COLUMNS) <= set(names):
        names = _order_in(table.preamble, width) or ([] if table.commented else names)
    if names and (absent := [name for name in COLUMNS if name not in names]):
        raise ValueError(
            f"it has no column named {' '.join(absent)}; name them {' '.join(COLUMNS)}, or use --columns"
        )
    if not names and width != 7 and not (data.values.shape[1:] == (8,) and _starts_with_ids(data.values)):
        raise ValueError(
            f"a row must be {' '.join(COLUMNS)}, or those after what is plainly an id; "
            "to name the columns, use --columns"
        )
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise ValueError(f"it has two columns named {repeated[0]}; choose with --columns")
    return names or ["id"] * (width - 7) + COLUMNS


def _stated_in(preamble: str) -> dict[str, Any]:
    """A value is None if it is mentioned but is not one plain number."""
    stated: dict[str, Any] = {}
    for name, key in _KEYS.items():
        found = [_VALUE.match(rest) for rest in re.findall(f"{key}(?=(.*))", preamble, re.MULTILINE)]
        if values := {each and float(each[1].lower().replace("d", "e")) for each in found}:
            stated[name] = values.pop() if len(values) == 1 else None
    if re.search(r"^# precision = float32", preamble, re.MULTILINE):
        stated["precision"] = "float32"
    return stated


def stated_by(data: Data, headings: list[str]) -> tuple[dict[str, Any], float]:
    """The options and the time. `headings` are those whose units would bear on G."""
    preamble = data.table.preamble if data.table else ""
    options = dict(data.bodies or _stated_in(preamble))
    if isinstance(options.get("softening"), list):
        options["softening"] = np.array(options["softening"])
    if "G" not in options and (list(map(bare, headings)) != headings or _PHYSICAL_UNITS.search(preamble)):
        options["G"] = None
    time = options.pop("time", 0.0)
    return options, math.nan if time is None else time


def by_system(values: NDArray[Any], names: list[str]) -> NDArray[Any]:
    """With a first axis for the systems, if a column numbers them."""
    if "system" not in names or values.ndim > 2 or not len(values):
        return values
    numbers = values[:, names.index("system")]
    groups = np.split(values, np.flatnonzero(np.diff(numbers)) + 1)
    if len(groups) != len(np.unique(numbers)) or len({len(group) for group in groups}) > 1:
        raise ValueError("each system must have as many rows as the others, one after another")
    return np.stack(groups)


def radii_in(values: NDArray[Any], names: list[str], wanted: Wanted) -> dict[str, Any]:
    return {"radii": values[..., names.index("radius")]} if wanted.radii and "radius" in names else {}


def ids_in(values: NDArray[Any], names: list[str]) -> NDArray[np.uint64] | None:
    """The column `id` of one system, if it holds distinct whole numbers."""
    if "id" not in names or values.ndim != 2:
        return None
    ids = values[:, names.index("id")]
    are_ids = np.all(ids == np.abs(np.round(ids))) and len(np.unique(ids)) == len(ids)
    return ids.astype(np.uint64) if are_ids else None


def from_columns(data: Data, wanted: Wanted) -> Snapshot:
    if data.values.ndim not in (2, 3):
        raise ValueError(f"a row must be {' '.join(COLUMNS)}, but it has {data.values.ndim} axes")
    names = _names(data, wanted.columns)
    values = by_system(data.values, names)
    ordered = values[..., [names.index(name) for name in COLUMNS]]
    options, time = stated_by(data, (data.table and data.table.signal_names) or [])
    options |= softening_of(values[..., names.index("eps")]) if "eps" in names else {}
    if (radii := options.pop("radii", None)) is not None and wanted.radii:
        options["radii"] = np.array(radii)
    options |= radii_in(values, names, wanted)
    unused = [
        name for name in names if name not in (*COLUMNS, "eps", "id", "system", *["radius"] * wanted.radii)
    ]
    remarks = (*data.remarks, *[f"columns not used: {', '.join(unused)}"] * bool(unused))
    labels = Labels(ids=ids_in(values, names), remarks=remarks)
    motion = ordered[..., 1:].astype(options.pop("precision", ordered.dtype), copy=False)
    return Snapshot(motion[..., :3], motion[..., 3:], ordered[..., 0], time, options, labels=labels)
