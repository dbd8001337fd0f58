"""Tables of orbital elements. A system's first row is its central body, of which only the mass counts."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._orbits import Elements, from_elements
from .._simulation import Simulation
from .body_columns import Wanted, bare, by_system, ids_in, radii_in, stated_by
from .data import Data
from .snapshots import Labels, Snapshot

_ANGLES = Elements._fields[2:]
# Case tells the mass from the mean anomaly, and the pericentre from the node.
_SPELLINGS = {
    "m": "m|(?i:mass)",
    "a": "(?i:a|sma|semi_?major_?axis)",
    "e": "(?i:e|ecc|eccentricity)",
    "inc": "(?i:i|inc|incl|inclination)",
    "Omega": "Omega|Ω|(?i:node)",
    "omega": "omega|ω|w|(?i:peri|argp)",
    "M": "M|(?i:ma|mean_?anomaly)",
    "radius": "(?i:r|radius)",
    **{name: f"(?i:{name})" for name in ("system", "id")},
}
# A name, and perhaps its unit.
_HEADING = re.compile(r"[^\W\d]\w*(?: ?[\[(][^])]*[])])?")


def _known_as(heading: str) -> str:
    name = re.sub(r"(?i)[_ ](deg|rad)\w*$", "", bare(heading))
    return next((known for known, pattern in _SPELLINGS.items() if re.fullmatch(pattern, name)), name)


def _are_elements(headings: list[str]) -> bool:
    names = {_known_as(heading) for heading in headings}
    return "a" in names and bool(names & {"m", "M", "e"}) and not {"x", "vx"} & set(map(str.lower, names))


def _headings(data: Data, chosen: list[str] | None) -> list[str]:
    """From --columns, a header or a comment."""
    table = data.table
    if chosen and table and len(chosen) == table.width:
        return [chosen[place] for place in table.signals]
    if chosen or not table:
        return chosen or []
    names = table.signal_names or []
    if names and (not table.commented or _are_elements(names)):
        units = [table.units[place] if table.units else "" for place in table.signals]
        return [f"{name} [{unit}]" if unit else name for name, unit in zip(names, units, strict=True)]
    for line in reversed(table.preamble.splitlines()):
        words = _HEADING.findall(line.rpartition(":")[2])
        known = sum(_known_as(word) in _SPELLINGS for word in words)
        fits = len(words) in (table.width, len(table.signals)) and "=" not in line
        if fits and _are_elements(words) and 2 * known > len(words):
            return [words[place] for place in table.signals] if len(words) == table.width else words
    return []


def has_elements(data: Data, chosen: list[str] | None) -> bool:
    return _are_elements(_headings(data, chosen))


def _in_radians(heading: str, values: NDArray[Any], angles: str | None) -> NDArray[Any]:
    stated = re.search(r"[\[(_ ]\s*(deg|rad|°)", heading, re.IGNORECASE)
    unit = angles or (stated[1].lower() if stated else "")
    if not unit and values.any():
        raise ValueError(f"it does not say whether {heading} is in degrees or radians; give --angles")
    return values if unit.startswith("rad") else values * (np.pi / 180)


def from_columns(data: Data, wanted: Wanted) -> Snapshot:
    headings = _headings(data, wanted.columns)
    names = [_known_as(heading) for heading in headings]
    if len(names) != data.values.shape[1]:
        raise ValueError(
            f"it has {data.values.shape[1]} columns of numbers, but {len(names)} names; give --columns"
        )
    for name in ["m", *names]:
        if name not in _SPELLINGS or names.count(name) != 1:
            count = {0: "no column", 1: "a column"}.get(names.count(name), "several columns")
            raise ValueError(
                f"it has {count} named {name}; a table of elements has m and a, and perhaps "
                "e inc Omega omega M radius system id, where case matters. M is the mean anomaly and omega "
                "the argument of pericentre: convert other angles, and rename columns with --columns"
            )
    values = by_system(np.asarray(data.values, float), names)
    options, time = stated_by(data, [each for each in headings if _known_as(each) not in _ANGLES])
    if (G := wanted.G or options.get("G", 1)) is None:
        raise ValueError("it names its units or a G that is not a plain number; give --G")
    if not values.size or np.nan_to_num(values[..., 0, names.index("a")]).any():
        raise ValueError("its first row must be the central body, with a mass and an a of 0")
    elements = {name: values[..., 1:, names.index(name)] for name in Elements._fields if name in names}
    for name in set(_ANGLES) & set(names):
        elements[name] = _in_radians(headings[names.index(name)], elements[name], wanted.angles)
    bodies = from_elements(values[..., names.index("m")], **elements, G=G, jacobi=False)
    options.pop("precision", None)
    labels = Labels(ids=ids_in(values, names), remarks=(*data.remarks, "from heliocentric elements"))
    return Snapshot(*bodies, time, options | radii_in(values, names, wanted), labels=labels)


def to_columns(bodies: Snapshot) -> dict[str, NDArray[Any]]:
    """By heading."""
    orbits = Simulation.from_snapshot(replace(bodies, labels=Labels()), device="cpu").elements()
    columns = {"m": bodies.masses}
    for name, values in orbits._asdict().items():
        with_central = np.insert(values, 0, 0, axis=-1)
        columns |= {f"{name}_deg": with_central * (180 / np.pi)} if name in _ANGLES else {name: with_central}
    return columns
