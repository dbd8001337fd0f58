"""The summary of a run: its status, its events, its structure and its energy error."""

import sys
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._structure import FRACTIONS, Structure
from ..files.snapshots import Snapshot

# The relative energy error beyond which a run is not to be trusted, and its likely cause. Integrators that
# choose their steps or follow Kepler orbits do far better when all is well.
_FIXED_STEP = "--dt is too long for the closest approach; leave it out, shorten it, or give --softening"
_LIMITS = {
    "euler": (1e-2, "euler is only of first order; use leapfrog, or shorten --dt"),
    "leapfrog": (1e-2, _FIXED_STEP),
    "hermite": (1e-3, "a softened binary is too hard for hermite; leave --softening out, or make it larger"),
    "radau": (1e-3, "bodies all but collide; give --softening, or radii and --collisions"),
    "wisdom-holman": (1e-3, "--dt is too long for the quickest pericentre passage; shorten it, or use radau"),
}


def warn(message: str) -> str:
    print(f"twinkern: {message}", file=sys.stderr)
    return message


def energy_summary(
    start: Snapshot, end: Snapshot, before: NDArray[Any], after: NDArray[Any]
) -> dict[str, Any]:
    """For the system with the largest error. Energy lost in mergers and escapes does not count as error."""
    assert end.clock is not None
    before, after, lost = np.atleast_1d(before), np.atleast_1d(after), np.zeros(before.size)
    for sign, events in ((1, end.events), (-1, start.events if start.clock else [])):
        for event in events:
            lost[event.system] += sign * event.energy_lost
    missing = np.nan_to_num(np.abs(after + lost - before))
    errors = missing / np.where(before == 0, 1, np.abs(before))
    if not errors.size:
        return {}
    # A system that ended in an encounter or a failure is left out; its status reports that.
    followed = np.ones(before.size, bool)
    for event in end.events:
        if event.kind in ("encounter", "failure") and np.atleast_2d(end.masses)[event.system, event.body]:
            followed[event.system] = False
    worst = int((errors * followed).argmax())
    summary: dict[str, Any] = {
        "initial_energy": float(before[worst]),
        "energy": float(after[worst]),
        **({"energy_lost": float(lost[worst])} if lost[worst] else {}),
        "energy_error": float(errors[worst] if np.isfinite(after[worst]) else np.nan),
        **({"worst_system": worst} if end.masses.ndim > 1 else {}),
    }
    if tracers := int(np.count_nonzero(start.masses == 0)):
        summary["tracers"] = f"{tracers}, which the energy error does not test"

    # A barely bound system has a total energy near 0, so the kinetic energy also sets the scale.
    kinetic = np.nansum(start.masses * np.square(start.velocities, dtype=float).sum(axis=-1), axis=-1) / 2
    limit, cause = _LIMITS.get(end.clock["integrator"], (np.inf, ""))
    if end.clock["dt"] and end.clock["integrator"] in ("hermite", "radau"):
        cause = _FIXED_STEP
    if not end.clock["dt"] and end.clock["integrator"] == "leapfrog":
        cause = "the steps are too long; give --step-factor 0.5, or a larger --softening"
    untrusted = followed & (missing > limit * np.maximum(np.abs(before), kinetic))
    if end.options["damping"] == 1 and untrusted.any():
        what = f"{untrusted.sum()} of the systems are" if end.masses.ndim > 1 else "this run is"
        summary["warning"] = warn(
            f"{what} not to be trusted: the energy error is {errors[untrusted].max():.2g}. "
            f"Most likely {cause}"
        )
    return summary


def structure_summary(found: Structure, in_full: bool) -> dict[str, Any]:
    def shown(length: float) -> float:
        return length if in_full else float(f"{length:.4g}")

    hard = [binary for binary in found.binaries if binary.hardness > 1]
    counted = f"{len(found.binaries)}, of which {len(hard)} hard"
    if hard:
        first, second, a, e, hardness = hard[0]
        counted += f"; the hardest is bodies {first} and {second}, a {a:.3g}, e {e:.3f}, {hardness:.3g} kT"
    radii = zip(FRACTIONS, found.lagrangian_radii.tolist(), strict=True)
    return {
        "core_radius": shown(found.core_radius),
        "lagrangian_radii": {f"{fraction:.0%}": shown(radius) for fraction, radius in radii},
        "binaries": [binary._asdict() for binary in found.binaries] if in_full else counted,
    }


def event_summary(end: Snapshot, status: Any, in_full: bool) -> dict[str, Any]:
    if not end.events and end.masses.ndim == 1:
        return {}
    if end.masses.ndim == 1 and status != "running":
        last = end.events[-1]
        bodies = f"bodies {last.other} and {last.body}" if last.other >= 0 else f"body {last.body}"
        remedy = "; radau can follow it" * (status == "encounter")
        warn(f"the run ended at time {last.time:g}: {status} of {bodies}{remedy}")
    if in_full:
        return {"status": np.asarray(status).tolist(), "events": [event._asdict() for event in end.events]}
    counted = status if end.masses.ndim == 1 else dict(Counter(status.tolist()))
    return {"status": counted, "events": dict(Counter(event.kind for event in end.events)) or "none"}
