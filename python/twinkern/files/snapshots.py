"""Bodies in Gadget-style HDF5, with a simulation's whole state if twinkern wrote them. See docs/nbody.md."""

import hashlib
import io
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .._orbits import Event
from . import cosmology, gadget, hdf5
from .arrays import Writer
from .attributes import plain
from .outputs import Output
from .requests import check_fits, reading

# Format 2 only adds to format 1, so one reader serves both.
FORMAT_VERSION = 2
# Options with a value for each body, and their datasets.
_COLUMNS = {"softening": "Softenings", "radii": "Radii"}
_EVENT = np.dtype(list(zip(Event._fields, ("S9", "<f8", "<i8", "<i8", "<i8", "<f8"), strict=True)))
_TYPES = 6
_G_IN_CGS = 6.6743e-8  # CODATA 2018
_UNITS = ("UnitLength_in_cm", "UnitMass_in_g", "UnitVelocity_in_cm_per_s")
_SWIFT_UNITS = ("Unit length in cgs (U_L)", "Unit mass in cgs (U_M)", "Unit time in cgs (U_t)")
# AREPO stores the radius of its spline kernel, which is 2.8 times the Plummer length of equal depth.
_SPLINE_TO_PLUMMER = 2.8
_OWN_PATHS = re.compile(
    r"Header|twinkern(/(options|clock|history|systems|events))?"
    r"|PartType\d+(/(Coordinates|Velocities|Masses|ParticleIDs|Softenings|Radii))?"
)


@dataclass(frozen=True)
class Labels:
    """What a file says of its bodies that a run does not need, and its output keeps."""

    counts: list[int] | None = None
    """How many bodies have each of Gadget's particle types. The bodies are in that order."""
    ids: NDArray[Any] | None = None
    units: dict[str, float] = field(default_factory=dict)
    run: str = ""
    """Tells which run of the command a checkpoint belongs to."""
    every: int = 0
    """The steps between that run's numbered snapshots, if it wrote any."""
    remarks: tuple[str, ...] = ()
    """For the summary."""
    is_dated: bool = False
    """Whether the time is a Julian date."""


@dataclass(frozen=True)
class Snapshot:
    positions: NDArray[Any]
    velocities: NDArray[Any]
    masses: NDArray[Any]
    time: float = 0.0
    """NaN if the file only hints at it."""
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of Simulation. G and the softening are None if the file only hints at them."""
    clock: dict[str, Any] | None = None
    history: NDArray[Any] | None = None
    labels: Labels = field(default_factory=Labels)
    systems: NDArray[Any] | None = None
    """A row of integrator state for each system, in place of `history`. Both are ignored without `clock`."""
    events: list[Event] = field(default_factory=list)

    def without_removed(self) -> "Snapshot":
        """A single system without its removed bodies and, if there were any, without its integrator state."""
        kept = ~(np.isnan(self.positions).all(axis=-1) & (self.masses == 0))
        if kept.all() or kept.ndim > 1:
            return self
        options = {name: value[kept] if np.ndim(value) else value for name, value in self.options.items()}
        ids = np.arange(len(kept), dtype=np.uint64) if self.labels.ids is None else self.labels.ids
        parts = np.split(kept, np.cumsum(self.labels.counts)[:-1]) if self.labels.counts else []
        labels = replace(self.labels, counts=[int(part.sum()) for part in parts] or None, ids=ids[kept])
        bodies = self.positions[kept], self.velocities[kept], self.masses[kept]
        return Snapshot(*bodies, self.time, options, labels=labels)


def _digest(state: Snapshot) -> str:
    digest = hashlib.sha256()
    for values in (state.positions, state.velocities, state.masses, state.time):
        digest.update(np.ascontiguousarray(values, "<f8").tobytes())
    return digest.hexdigest()[:16]


def write(stream: IO[bytes], state: Snapshot) -> None:
    import h5py

    labels, total = state.labels, state.masses.size
    counts = np.array(labels.counts or [0, total, 0, 0, 0, 0], np.uint32)
    options = dict(state.options)
    bodies = {
        "Coordinates": state.positions.reshape(-1, 3),
        "Velocities": state.velocities.reshape(-1, 3),
        "Masses": state.masses.ravel(),
        "ParticleIDs": np.arange(total, dtype=np.uint64) if labels.ids is None else labels.ids,
    }
    for option, name in _COLUMNS.items():
        if np.ndim(options.get(option, 0)):
            bodies[name] = np.broadcast_to(options.pop(option), state.masses.shape).ravel()
    # Readers divide by the size of the box, so it is one that would hold the bodies.
    box = 2 * float(np.abs(state.positions).max(initial=0, where=np.isfinite(state.positions))) or 1.0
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
            **{"Redshift": 0.0, "Omega0": 0.0, "OmegaLambda": 0.0, "HubbleParam": 1.0} | labels.units,
        )
        for kind, (count, end) in enumerate(zip(counts.tolist(), np.cumsum(counts).tolist(), strict=True)):
            for name, values in bodies.items() if count or (kind, total) == (1, 0) else ():
                file.create_dataset(
                    f"PartType{kind}/{name}", data=values[end - count : end], fletcher32=count > 0
                )
        own = file.create_group("twinkern")
        own.attrs["format_version"] = FORMAT_VERSION
        if state.masses.ndim > 1:
            own.attrs["shape"] = state.masses.shape
        own.attrs.update(run=labels.run, every=labels.every)
        own.create_group("options").attrs.update(options)
        if state.clock is not None and state.history is not None:
            own.attrs["bodies"] = _digest(state)
            own.create_group("clock").attrs.update(state.clock)
            own.create_dataset("history", data=state.history, fletcher32=state.history.size > 0)
            if state.systems is not None:
                for name, values in (("systems", state.systems), ("events", np.array(state.events, _EVENT))):
                    own.create_dataset(name, data=values, fletcher32=values.size > 0)
    stream.write(image.getbuffer())


def obstacle(path: Path) -> str | None:
    import h5py

    with h5py.File(path) as file:
        names = hdf5.links(file)
        others = [name for name in names if not _OWN_PATHS.fullmatch(name)] + list(file.attrs)
        return (
            others[0]
            if others
            else None
            if "twinkern" in names or not names
            else "another program's snapshot"
        )


WRITER = Writer(obstacle, write)


def output(path: Path, overwrite: bool = False) -> Output:
    """For a checkpoint under any name."""
    return Output(path, overwrite, {"": WRITER})


def _plain(attributes: Any) -> dict[str, Any]:
    return {name: plain(value) for name, value in attributes.items()}


def _units(file: Any, stated: dict[str, Any]) -> tuple[tuple[float, float, float] | None, bool]:
    """The units of length, mass and speed in cgs, and whether the file mentions units at all."""
    if all(name in stated for name in _SWIFT_UNITS):
        length, mass, time = (float(stated[name]) for name in _SWIFT_UNITS)
        return (length, mass, length / time), True
    if all(name in stated for name in _UNITS):
        length, mass, speed = (float(stated[name]) for name in _UNITS)
        return (length, mass, speed), True
    names = [
        *file,
        *stated,
        *(name for group in _body_groups(file).values() for name in group["Coordinates"].attrs),
    ]
    return None, any(word in name.lower() for name in names for word in ("unit", "cgs"))


def _body_groups(file: Any) -> dict[int, Any]:
    kinds = sorted(
        int(name[8:]) for name in file if name.startswith("PartType") and "Coordinates" in file[name]
    )
    return {kind: file[f"PartType{kind}"] for kind in kinds}


def _read_bodies(file: Any, to_physical: bool = False) -> Snapshot:
    groups = _body_groups(file)
    if "Header" not in file or not groups:
        raise ValueError("it lacks the Header and PartType groups of a Gadget-style snapshot")
    header = _plain(file["Header"].attrs)
    counts = [
        len(groups[kind]["Coordinates"]) if kind in groups else 0
        for kind in range(max(_TYPES, max(groups) + 1))
    ]
    claimed = np.ravel(header.get("NumPart_ThisFile", counts)).tolist()
    if sum(claimed) != sum(counts) and not gadget.is_virtual(file):
        raise ValueError(f"its header counts {sum(claimed)} bodies, but it holds {sum(counts)}")
    check_fits(f"{sum(counts)} bodies", 128 * sum(counts))

    def column(kind: int, name: str) -> NDArray[Any]:
        # SWIFT's black holes gravitate with their dynamical masses.
        name = "DynamicalMasses" if name == "Masses" and "DynamicalMasses" in groups[kind] else name
        if name in groups[kind]:
            if len(values := hdf5.checked(groups[kind][name])[()]) != counts[kind]:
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

    stated: dict[str, Any] = {}
    for group in ("Cosmology", "Header", "Parameters", "Units"):
        stated.update(_plain(file[group].attrs) if group in file else {})
    units, has_units = _units(file, stated)
    is_swift = _SWIFT_UNITS[0] in stated or "SWIFT" in str(header.get("Code")) or "Cosmological run" in stated
    positions, velocities, masses = joined("Coordinates"), joined("Velocities"), joined("Masses")
    time, softenings = float(header.get("Time", 0)), optional("Softenings")
    if softenings is not None and not is_swift and _is_arepo(file, header):
        softenings = softenings / _SPLINE_TO_PLUMMER
    # Units such as kpc/h keep their h, so the output needs it too.
    kept = {"HubbleParam": stated["HubbleParam"]} if stated.get("HubbleParam", 0) > 0 else {}
    if cosmology.is_comoving(stated):
        if not to_physical:
            raise ValueError(
                "it is a cosmological snapshot in comoving coordinates; give --to-physical to convert it"
            )
        units = units or cosmology.usual_units(stated, masses.sum(dtype=float))
        positions, velocities, masses, stretch = cosmology.to_physical(
            stated, units, is_swift, positions, velocities, masses
        )
        time, softenings, kept = 0.0, None if softenings is None else softenings * stretch, {}

    options: dict[str, Any] = {"G": None} if has_units else {}
    if units is not None:
        length, mass, speed = units
        options["G"] = float(stated.get("GravityConstantInternal") or _G_IN_CGS * mass / length / speed**2)
        kept.update(zip(_UNITS, units, strict=True))
    if softenings is not None or any("Softenings" in group for group in groups.values()):
        options["softening"] = softenings
    elif any("softening" in name.lower() for name in stated):
        options["softening"] = None
    if "twinkern" in file and (radii := optional("Radii")) is not None:
        options["radii"] = radii
    labels = Labels(counts, optional("ParticleIDs"), kept)
    return Snapshot(positions, velocities, masses, time, options, labels=labels)


def _is_arepo(file: Any, header: dict[str, Any]) -> bool:
    marks = {
        "Config",
        "Parameters",
        "Git_commit",
        "Composition_vector_length",
        "Flag_DoublePrecision",
        "to_cgs",
    }
    said = (name for group in _body_groups(file).values() for name in group["Coordinates"].attrs)
    return "twinkern" not in file and bool(marks & {*file, *header, *said})


def _as_ensemble(state: Snapshot, shape: tuple[int, ...]) -> Snapshot:
    return replace(
        state,
        positions=state.positions.reshape(*shape, 3),
        velocities=state.velocities.reshape(*shape, 3),
        masses=state.masses.reshape(shape),
        options={
            name: value.reshape(shape) if np.ndim(value) else value for name, value in state.options.items()
        },
    )


def read(path: Path, to_physical: bool = False, is_binary: bool = False) -> Snapshot:
    with reading(path), path.open("rb"), gadget.opened(path, is_binary) as file:
        if "twinkern" not in file:
            return _read_bodies(file, to_physical)
        own = file["twinkern"]
        if (version := own.attrs["format_version"]) > FORMAT_VERSION:
            raise ValueError(
                f"its format is version {version} and this twinkern reads {FORMAT_VERSION}; upgrade twinkern"
            )
        state = _read_bodies(file)
        options = {**state.options, **_plain(own["options"].attrs)}
        labels = replace(state.labels, run=own.attrs["run"], every=int(own.attrs.get("every", 0)))
        state = replace(state, options=options, labels=labels)
        if "shape" in own.attrs:
            state = _as_ensemble(state, tuple(own.attrs["shape"]))
        # Bodies that someone has edited start afresh.
        if own.attrs.get("bodies") != _digest(state):
            return state
        if "systems" in own:
            events = [Event(kind.decode(), *rest) for kind, *rest in own["events"][()].tolist()]
            state = replace(state, systems=own["systems"][()], events=events)
        return replace(state, clock=_plain(own["clock"].attrs), history=own["history"][()])


def read_checkpoint(path: Path) -> Snapshot:
    state = read(path)
    for name in ("G", "softening"):
        if state.options.get(name, 0) is None:
            raise ValueError(
                f"cannot read {path}: it does not tell its {name}; make a Simulation of its arrays"
            )
    return state


def read_progress(path: Path) -> tuple[str, int, float]:
    """The run, step and time of a snapshot that the command wrote, without its bodies."""
    import h5py

    with reading(path), h5py.File(path) as file:
        if "twinkern/clock" not in file:
            return "", 0, 0.0
        clock = file["twinkern/clock"].attrs
        return str(file["twinkern"].attrs["run"]), int(clock["steps"]), float(clock["time"])
