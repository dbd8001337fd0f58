"""Vector tables of JPL Horizons, one after another in a file, as bodies in solar masses, AU and days."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .snapshots import Labels, Snapshot
from .text import open_text, read_text

_KM_PER_AU = 149_597_870.7
_SECONDS_PER_DAY = 86_400
_SUN_GM = 132_712_440_041.93938  # In km^3/s^2, as Horizons states it.
_SUN = 10
# Of length and speed, to AU and AU a day.
_UNITS = {
    "AU-D": (1, 1),
    "KM-D": (1 / _KM_PER_AU,) * 2,
    "KM-S": (1 / _KM_PER_AU, _SECONDS_PER_DAY / _KM_PER_AU),
}
_GM = re.compile(
    r"(?<!Keplerian )\bGM\s*(?:,\s*km\^3/s\^2|\(km\^3/s\^2\))?\s*=\s*~?(\d+\.?\d*(?:[eE][-+]?\d+)?)"
)
_RECORD = re.compile(r"^\s*(\d+\.\d+)\s*[=,]\s*[AB]\.[DC]\.", re.MULTILINE)
_COORDINATE = re.compile(r"[-+]?\d\.\d+E[-+]\d+", re.IGNORECASE)


class _Target(NamedTuple):
    name: str
    number: int | None
    """Horizons' id, for a major body."""
    gm: float | None
    state: list[float]
    shared: dict[str, str]
    """What must be the same for all."""


def is_horizons(path: Path) -> bool:
    with open_text(path) as file:
        return "$$SOE" in file.read(1 << 16)


def _field(heading: str, name: str) -> str:
    found = re.search(rf"^\s*{name}\s*:([^{{\n]*)", heading, re.MULTILINE)
    return " ".join(found[1].split()) if found else ""


def _number_in(name: str) -> int | None:
    found = re.search(r"\((-?\d+)\)$", name)
    return int(found[1]) if found else None


def _target(text: str) -> _Target:
    heading, _, table = text.partition("$$SOE")
    name = _field(heading, "Target body name")
    if not name:
        raise ValueError("a table has no heading with its 'Target body name'; keep all of Horizons' output")
    kind, layout, units = (_field(heading, f"Output {each}") for each in ("type", "format", "units"))
    records = _RECORD.split(table)
    numbers = _COORDINATE.findall(records[2])[:6] if len(records) > 2 else []
    if kind != "GEOMETRIC cartesian states" or layout[:1] not in "234" or len(numbers) < 6:
        raise ValueError(
            f"the table of {name} is not of geometric positions and velocities; "
            "ask Horizons for a vector table of type 2, without corrections"
        )
    if units not in _UNITS:
        raise ValueError(f"the units of {name} are {units!r}; ask Horizons for one of {' '.join(_UNITS)}")
    gm = _GM.search(heading)
    shared = {
        "Julian date": str(float(records[1])),
        "centre": f"{_field(heading, 'Center body name')} {_field(heading, 'Center-site name')}".strip(),
        "frame": f"{_field(heading, 'Reference frame')} {_field(heading, 'Coordinate syste?m')}".strip(),
    }
    state = [float(number) * _UNITS[units][place // 3] for place, number in enumerate(numbers)]
    return _Target(name, _number_in(name), float(gm[1]) if gm else None, state, shared)


def read(path: Path) -> Snapshot:
    """From the first line of each table."""
    *tables, rest = read_text(path).split("$$EOE")
    if "$$SOE" in rest or any(table.count("$$SOE") != 1 for table in tables):
        raise ValueError("a table lacks its $$SOE or its $$EOE; keep all of Horizons' output")
    targets = [_target(table) for table in tables]
    first, remarks = targets[0], ["in solar masses, AU and days"]
    for target in targets:
        for what, value in target.shared.items():
            if value != first.shared[what]:
                raise ValueError(
                    f"the {what} of {target.name} is {value} but that of {first.name} is "
                    f"{first.shared[what]}; ask Horizons for the same"
                )
        is_major = target.number in (*range(1, _SUN + 1), *range(199, 1000, 100))
        if target.gm is None and is_major:
            raise ValueError(
                f"it gives no mass for {target.name}; ask Horizons for the object's data, "
                "or add a line 'GM = ...' in km^3/s^2 above its table"
            )
    centre = _number_in(first.shared["centre"].removesuffix(" BODY CENTER"))
    if centre not in [target.number for target in targets]:
        if centre == _SUN:
            targets.insert(0, _Target("Sun", _SUN, _SUN_GM, [0.0] * 6, {}))
            remarks.append("with the Sun added as body 0")
        elif centre is None or centre > _SUN:
            raise ValueError(
                f"its centre is {first.shared['centre']}, which has no table; "
                "ask Horizons for the barycentre, @0"
            )
    if massless := [target.name for target in targets if target.gm is None]:
        remarks.append(f"no mass for {', '.join(massless[:3])}{' and others' * (len(massless) > 3)}")
    states = np.array([target.state for target in targets])
    masses = np.array([(target.gm or 0) / _SUN_GM for target in targets])
    G = _SUN_GM * _SECONDS_PER_DAY**2 / (_KM_PER_AU * _KM_PER_AU * _KM_PER_AU)
    time = float(first.shared["Julian date"])
    return Snapshot(
        states[:, :3],
        states[:, 3:],
        masses,
        time,
        {"G": G},
        labels=Labels(remarks=tuple(remarks), is_dated=True),
    )
