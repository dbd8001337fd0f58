"""What `Simulation.structure` finds in a star cluster. docs/clusters.md has the definitions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FRACTIONS = (0.1, 0.5, 0.9)


class Binary(NamedTuple):
    first: int
    second: int
    a: float
    """The semi-major axis."""
    e: float
    hardness: float
    """The binding energy over kT. A binary is hard above 1."""


class Structure(NamedTuple):
    centre: NDArray[np.float64]
    """The density centre."""
    core_radius: float
    lagrangian_radii: NDArray[np.float64]
    binaries: list[Binary]
    """The hardest first."""


def is_cluster(masses: NDArray[Any]) -> bool:
    """Whether these are the masses of one system of many stars, none of which dominates."""
    return bool(masses.ndim == 1 and np.count_nonzero(masses) >= 10 and 4 * masses.max() < masses.sum())
