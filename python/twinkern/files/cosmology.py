"""Turns a cosmological snapshot's comoving coordinates into physical ones."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MEGAPARSEC = 3.085678e24  # In cm, as Gadget rounds it.
_GADGET_MASS, _GADGET_SPEED = 1.989e43, 1e5  # In g and cm/s.
_CRITICAL_DENSITY = 27.7536  # In 1e10 solar masses / h per (Mpc / h)^3.


def is_comoving(stated: Mapping[str, Any]) -> bool:
    """`stated` has the attributes of a snapshot's Header, Parameters, Cosmology and Units."""
    flags = [stated[name] for name in ("ComovingIntegrationOn", "Cosmological run") if name in stated]
    if any(flags) or abs(stated.get("Redshift", 0)) > 1e-9:
        return True
    # Old versions of Gadget do not store the flag, and end a run at a scale factor of 1.
    return not flags and stated.get("Omega0", 0) > 0 and math.isclose(stated.get("Time", 0), 1)


def usual_units(stated: Mapping[str, Any], total_mass: float) -> tuple[float, float, float]:
    """Gadget's with kpc or with Mpc. They differ by 1e9 in the density, so the box's mass tells which."""
    box, omega = float(np.max(stated.get("BoxSize", 0))), stated.get("Omega0", 0)
    for length in (1e-3, 1) if box and omega else ():
        if 0.5 < total_mass / (box * length) ** 3 / (omega * _CRITICAL_DENSITY) < 2:
            return length * _MEGAPARSEC, _GADGET_MASS, _GADGET_SPEED
    raise ValueError("it does not state its units, without which --to-physical cannot find the Hubble flow")


def to_physical(
    stated: Mapping[str, Any],
    units: tuple[float, float, float],
    is_swift: bool,
    positions: NDArray[Any],
    velocities: NDArray[Any],
    masses: NDArray[Any],
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], float]:
    """The three arrays without a or h, and the factor for other lengths.

    Velocities gain the Hubble flow about the centre of mass.
    Gadget stores x h / a, m h and the peculiar velocity over the square root of a. SWIFT stores x / a, m and
    the peculiar velocity.
    """
    a = 1 / (1 + stated["Redshift"]) if stated.get("Redshift") or is_swift else stated.get("Time", 1)
    h = 1 if is_swift else stated.get("HubbleParam", 1)
    if is_swift and "H [internal units]" in stated:
        rate = stated["H [internal units]"]
    else:
        matter = stated.get("Omega0", stated.get("Omega_m"))
        dark = stated.get("OmegaLambda", stated.get("Omega_lambda"))
        if matter is None or dark is None or not a > 0 or not h > 0:
            raise ValueError(
                "it lacks the Omega0, OmegaLambda, HubbleParam or redshift that --to-physical needs"
            )
        today = 1e7 * stated.get("h" if is_swift else "HubbleParam", 1) / _MEGAPARSEC * units[0] / units[2]
        rate = today * math.sqrt(matter / a**3 + (1 - matter - dark) / a**2 + dark)
    physical = positions.astype(np.float64) * (a / h)
    centre = np.average(physical, 0, masses) if masses.any() else 0
    speeds = velocities.astype(np.float64) * (1 if is_swift else math.sqrt(a)) + rate * (physical - centre)
    return physical.astype(positions.dtype), speeds.astype(velocities.dtype), masses / h, a / h
