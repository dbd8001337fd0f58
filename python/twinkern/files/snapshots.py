"""Bodies in Gadget-style HDF5, with a simulation's whole state if twinkern wrote them. See docs/nbody.md."""

import hashlib
import io
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .data import check_fits, reading

FORMAT_VERSION = 1
_TYPES = 6
_G_IN_CGS = 6.6743e-8  # CODATA 2018
_UNITS = ("UnitLength_in_cm", "UnitMass_in_g", "UnitVelocity_in_cm_per_s")
_SWIFT_UNITS = ("Unit length in cgs (U_L)", "Unit mass in cgs (U_M)", "Unit time in cgs (U_t)")


@dataclass(frozen=True)
class Labels:
    """What a file says of its bodies that a run does not need, and its output keeps."""

    counts: list[int] | None = None
    """Of each of Gadget's types, in the order of the bodies."""
    ids: NDArray[Any] | None = None
    units: dict[str, float] = field(default_factory=dict)
    run: str = ""
    """Tells which run of the command a checkpoint belongs to."""


@dataclass(frozen=True)
class Snapshot:
    positions: NDArray[Any]
    velocities: NDArray[Any]
    masses: NDArray[Any]
    time: float = 0.0
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of Simulation. G is None if the file has units that do not tell it."""
    clock: dict[str, Any] | None = None
    history: NDArray[Any] | None = None
    labels: Labels = field(default_factory=Labels)


def _digest(state: Snapshot) -> str:
    digest = hashlib.sha256()
    for values in (state.positions, state.velocities, state.masses, state.time):
        digest.update(np.ascontiguousarray(values, "<f8").tobytes())
    return digest.hexdigest()[:16]


def write(path: Path, state: Snapshot) -> None:
    import h5py

    labels, total = state.labels, len(state.masses)
    counts = np.array(labels.counts or [0, total, 0, 0, 0, 0], np.uint32)
    options = dict(state.options)
    bodies = {
        "Coordinates": state.positions,
        "Velocities": state.velocities,
        "Masses": state.masses,
        "ParticleIDs": np.arange(total, dtype=np.uint64) if labels.ids is None else labels.ids,
    }
    if np.ndim(options.get("softening", 0)):
        bodies["Softenings"] = options.pop("softening")
    # Readers divide by the size of the box, so it is one that would hold the bodies.
    box = 2 * float(np.abs(state.positions).max(initial=0)) or 1.0
    # HDF5 can crash the process after a write has failed, so it writes to memory.
    with h5py.File(image := io.BytesIO(), "w", libver=("v110", "latest")) as file:
        file.create_group("Header").attrs.update(
            NumPart_ThisFile=counts,
            NumPart_Total=counts,
            NumPart_Total_HighWord=np.zeros_like(counts),
            MassTable=np.zeros(len(counts)),
            Time=state.time,
            BoxSize=box,
            NumFilesPerSnapshot=1,
            **{"Redshift": 0.0, "Omega0": 0.0, "OmegaLambda": 0.0, "HubbleParam": 1.0},
            **labels.units,
        )
        for kind, (count, end) in enumerate(zip(counts.tolist(), np.cumsum(counts).tolist(), strict=True)):
            for name, values in bodies.items() if count or (kind, total) == (1, 0) else ():
                file.create_dataset(
                    f"PartType{kind}/{name}", data=values[end - count : end], fletcher32=count > 0
                )
        own = file.create_group("twinkern")
        own.attrs["format_version"] = FORMAT_VERSION
        own.attrs["run"] = labels.run
        own.create_group("options").attrs.update(options)
        if state.clock is not None and state.history is not None:
            own.attrs["bodies"] = _digest(state)
            own.create_group("clock").attrs.update(state.clock)
            own.create_dataset("history", data=state.history, fletcher32=state.history.size > 0)
    path.write_bytes(image.getbuffer())


def _plain(attributes: Any) -> dict[str, Any]:
    return {
        name: value.item() if np.size(value) == 1 and hasattr(value, "item") else value
        for name, value in attributes.items()
    }


def _units(file: Any) -> tuple[dict[str, float], dict[str, Any]]:
    """In Gadget's names, and the G that follows from them."""
    stated = {}
    for group in ("Header", "Parameters", "Units"):
        stated.update(_plain(file[group].attrs) if group in file else {})
    if all(name in stated for name in _SWIFT_UNITS):
        length, mass, time = (stated[name] for name in _SWIFT_UNITS)
        stated.update(zip(_UNITS, (length, mass, length / time), strict=True))
    if all(name in stated for name in _UNITS):
        length, mass, speed = (float(stated[name]) for name in _UNITS)
        G = stated.get("GravityConstantInternal") or _G_IN_CGS * mass / length / speed**2
        return dict(zip(_UNITS, (length, mass, speed), strict=True)), {"G": float(G)}
    names = [
        *file,
        *stated,
        *(name for group in _body_groups(file).values() for name in group["Coordinates"].attrs),
    ]
    return {}, {"G": None} if any(word in name.lower() for name in names for word in ("unit", "cgs")) else {}


def _body_groups(file: Any) -> dict[int, Any]:
    kinds = sorted(
        int(name[8:]) for name in file if name.startswith("PartType") and "Coordinates" in file[name]
    )
    return {kind: file[f"PartType{kind}"] for kind in kinds}


def _read_bodies(file: Any) -> Snapshot:
    groups = _body_groups(file)
    if "Header" not in file or not groups:
        raise ValueError("it lacks the Header and PartType groups of a Gadget-style snapshot")
    header = _plain(file["Header"].attrs)
    if header.get("NumFilesPerSnapshot", 1) > 1:
        raise ValueError(f"it is one of {header['NumFilesPerSnapshot']} files of a snapshot; join them first")
    counts = [
        len(groups[kind]["Coordinates"]) if kind in groups else 0
        for kind in range(max(_TYPES, max(groups) + 1))
    ]
    claimed = np.ravel(header.get("NumPart_ThisFile", counts)).tolist()
    if sum(claimed) != sum(counts):
        raise ValueError(f"its header counts {sum(claimed)} bodies, but it holds {sum(counts)}")
    check_fits(f"{sum(counts)} bodies", 128 * sum(counts))

    def column(kind: int, name: str) -> NDArray[Any]:
        if name in groups[kind]:
            if len(values := groups[kind][name][()]) != counts[kind]:
                raise ValueError(f"PartType{kind} has {counts[kind]} Coordinates but {len(values)} {name}")
            return np.asarray(values)
        if (
            name == "Masses"
            and kind < len(table := np.ravel(header.get("MassTable", [])))
            and table[kind] > 0
        ):
            return np.full(counts[kind], table[kind])
        raise ValueError(f"PartType{kind} has no {name}")

    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([column(kind, name) for kind in groups if counts[kind] or not sum(counts)])

    def optional(name: str) -> NDArray[Any] | None:
        return joined(name) if all(name in group for group in groups.values()) else None

    units, options = _units(file)
    if (softenings := optional("Softenings")) is not None:
        options["softening"] = softenings
    arrays = joined("Coordinates"), joined("Velocities"), joined("Masses")
    return Snapshot(
        *arrays, float(header.get("Time", 0)), options, labels=Labels(counts, optional("ParticleIDs"), units)
    )


def read(path: Path) -> Snapshot:
    import h5py

    with reading(path), path.open("rb") as stream, h5py.File(stream) as file:
        if "twinkern" not in file:
            return _read_bodies(file)
        own = file["twinkern"]
        if (version := own.attrs["format_version"]) > FORMAT_VERSION:
            raise ValueError(
                f"its format is version {version} and this twinkern reads {FORMAT_VERSION}; upgrade twinkern"
            )
        state = _read_bodies(file)
        options = {**state.options, **_plain(own["options"].attrs)}
        state = replace(state, options=options, labels=replace(state.labels, run=own.attrs["run"]))
        # Bodies that someone has edited start afresh.
        if own.attrs.get("bodies") != _digest(state):
            return state
        return replace(state, clock=_plain(own["clock"].attrs), history=own["history"][()])


def read_checkpoint(path: Path) -> Snapshot:
    state = read(path)
    if state.options.get("G", 1) is None:
        raise ValueError(
            f"cannot read {path}: it has units that do not tell G; make a Simulation of its arrays"
        )
    return state
