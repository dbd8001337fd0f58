"""A simulation's state in Gadget-style HDF5. docs/nbody.md describes the layout."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import reading
from .atomic import replacing

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    positions: NDArray[Any]
    velocities: NDArray[Any]
    masses: NDArray[Any]
    time: float
    options: dict[str, Any]
    """Keyword arguments of Simulation."""


def write(path: Path, state: Checkpoint) -> None:
    import h5py

    counts = np.array([0, len(state.masses), 0, 0, 0, 0], np.uint32)
    with replacing(path) as draft, h5py.File(draft, "w", libver=("v110", "latest")) as file:
        file.create_group("Header").attrs.update(
            NumPart_ThisFile=counts,
            NumPart_Total=counts,
            NumPart_Total_HighWord=np.zeros(6, np.uint32),
            MassTable=np.zeros(6),
            Time=state.time,
            Redshift=0.0,
            BoxSize=0.0,
            NumFilesPerSnapshot=1,
        )
        bodies = {
            "Coordinates": state.positions,
            "Velocities": state.velocities,
            "Masses": state.masses,
            "ParticleIDs": np.arange(len(state.masses), dtype=np.uint64),
        }
        for name, values in bodies.items():
            file.create_dataset(f"PartType1/{name}", data=values, fletcher32=values.size > 0)
        file.create_group("twinkern").attrs.update(format_version=FORMAT_VERSION, **state.options)


def read(path: Path) -> Checkpoint:
    import h5py

    with reading(path), path.open("rb") as stream, h5py.File(stream) as file:
        if "twinkern" not in file:
            raise ValueError("it is not a checkpoint that twinkern wrote")
        options = dict(file["twinkern"].attrs)
        if (version := options.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"its format is version {version} and this twinkern reads {FORMAT_VERSION}; upgrade twinkern"
            )
        bodies = file["PartType1"]
        return Checkpoint(
            bodies["Coordinates"][()],
            bodies["Velocities"][()],
            bodies["Masses"][()],
            float(file["Header"].attrs["Time"]),
            options,
        )
