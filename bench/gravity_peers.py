"""Direct summation by the classic GPU kernel, a vectorised loop and REBOUND; orbits by IAS15 and heyoka."""

import importlib
from typing import Any

import arrays
import numpy as np
from trials import Work, native

# With this in place of no softening, a body's pull on itself is 0 and not NaN.
LEAST_SOFTENING = 1e-12


def by_broadcasting(positions: Any, masses: Any, targets: Any, *, softening: float) -> Any:
    """For NumPy arrays or tensors."""
    offsets = positions - targets[:, None]
    inverses = ((offsets * offsets).sum(-1) + max(softening, LEAST_SOFTENING) ** 2) ** -0.5
    return ((masses * inverses * inverses * inverses)[:, None] @ offsets)[:, 0]


def _bodies(positions: Any, masses: Any) -> Any:
    return np.column_stack([positions, np.broadcast_to(masses, len(positions))]).astype(positions.dtype)


def classic_forces(lanes: int, positions: Any, masses: Any, targets: Any, softening: float) -> Work:
    """With 1, 8 or 32 threads for each target. The arguments are NumPy arrays."""
    sources, points = (arrays.put(each, "gpu") for each in (_bodies(positions, masses), _bodies(targets, 0)))
    out, softening = points.clone(), max(softening, LEAST_SOFTENING)
    given = (sources, len(sources), points, len(points), softening, out)
    call, accelerations = native("classic_gravity", positions.itemsize, lanes, *given), out[:, :3]
    return lambda: call() or accelerations


def classic_steps(lanes: int, positions: Any, masses: Any, softening: float, dt: float, steps: int) -> Work:
    """An even number of them, from rest. The work returns the velocities."""
    bodies = arrays.put(_bodies(positions, masses), "gpu")
    out = bodies.new_zeros(bodies.shape)
    given = (bodies, bodies.clone(), out, len(bodies), max(softening, LEAST_SOFTENING), dt, steps)
    call, velocities = native("classic_leapfrog", positions.itemsize, lanes, *given), out[:, :3]
    return lambda: call() or velocities


def _vectorised(threads: int, sources: Any, targets: Any, softening: float) -> tuple[Work, Any]:
    out = np.empty((3, targets.shape[1]), sources.dtype)
    given = (sources, sources.shape[1], targets, targets.shape[1], max(softening, LEAST_SOFTENING), out)
    return native("vectorised_gravity", sources.itemsize, threads, *given), out


def vectorised_forces(threads: int, positions: Any, masses: Any, targets: Any, softening: float) -> Work:
    call, out = _vectorised(threads, _bodies(positions, masses).T.copy(), targets.T.copy(), softening)
    return lambda: call() or out.T


def vectorised_steps(
    threads: int, positions: Any, masses: Any, softening: float, dt: float, steps: int
) -> Work:
    """From rest. The work returns the velocities."""
    bodies = _bodies(positions, masses).T.copy()
    call, accelerations = _vectorised(threads, bodies, bodies, softening)
    places, velocities = bodies[:3], np.zeros_like(accelerations)

    def run() -> Any:
        for _ in range(steps):
            call()
            np.add(velocities, dt * accelerations, velocities)
            np.add(places, dt * velocities, places)
        return velocities.T

    return run


def rebound_simulation(positions: Any, velocities: Any, masses: Any, **settings: Any) -> Any:
    import rebound

    simulation = rebound.Simulation()
    for name, value in settings.items():
        setattr(simulation, name, value)
    for row in np.column_stack([masses, positions, velocities]).tolist():
        simulation.add(**dict(zip(("m", "x", "y", "z", "vx", "vy", "vz"), row, strict=True)))
    return simulation


def rebound_state(simulation: Any) -> Any:
    """A row of positions and velocities for each body."""
    state = np.zeros((simulation.N, 6))
    simulation.serialize_particle_data(xyzvxvyvz=state)
    return state


def rebound_steps(positions: Any, masses: Any, softening: float, dt: float, steps: int) -> Work:
    """From rest. The work returns the simulation."""
    simulation = rebound_simulation(
        positions, 0 * positions, masses, integrator="leapfrog", softening=softening, dt=dt
    )
    return lambda: simulation.steps(steps) or simulation


def ias15(positions: Any, velocities: Any, masses: Any, G: float, until: float) -> Work:
    """The work returns the last state, as `rebound_state` does."""

    def run() -> Any:
        simulation = rebound_simulation(positions, velocities, masses, G=G)
        simulation.integrate(until)
        return rebound_state(simulation)

    return run


def heyoka_taylor(positions: Any, velocities: Any, masses: Any, G: float, until: float) -> Work:
    """As `ias15`, at its default tolerance, float64's rounding. Compiling the system is not timed."""
    heyoka = importlib.import_module("heyoka")
    start = np.column_stack([positions, velocities]).ravel()
    integrator = heyoka.taylor_adaptive(heyoka.model.nbody(len(masses), masses=list(masses), Gconst=G), start)

    def run() -> Any:
        integrator.time, integrator.state[:] = 0.0, start
        integrator.propagate_until(until)
        return integrator.state.reshape(-1, 6).copy()

    return run


def energy(state: Any, masses: Any, G: float) -> float:
    wide = state.astype(np.longdouble)
    first, second = np.triu_indices(len(masses), 1)
    distances = np.sqrt(((wide[first, :3] - wide[second, :3]) ** 2).sum(axis=1))
    return float(
        masses @ (wide[:, 3:] ** 2).sum(axis=1) / 2 - G * (masses[first] * masses[second] / distances).sum()
    )
