"""Planetary systems for the tests."""

import numpy as np
import twinkern as tk

MASSES = [1, 1.66e-7, 2.45e-6, 3.04e-6, 3.2e-7, 9.55e-4, 2.86e-4, 4.37e-5, 5.15e-5]
AXES = [0.387, 0.723, 1, 1.524, 5.203, 9.537, 19.19, 30.07]
ECCENTRICITIES = [0.2056, 0.007, 0.017, 0.093, 0.048, 0.054, 0.047, 0.009]
WH = {"integrator": "wisdom-holman"}
INTEGRATORS = [("wisdom-holman", 0.07), ("leapfrog", 0.01), ("radau", None), ("radau", 0.05)]


def solar_systems(*count, tracers=()):
    """Like ours but for the angles, with G = 1. `tracers` are the semi-major axes of massless bodies."""
    rng, shape = np.random.default_rng(0), (*count, 8 + len(tracers))
    return tk.from_elements(
        [*MASSES, *[0] * len(tracers)],
        [*AXES, *tracers],
        [*ECCENTRICITIES, *[0.05] * len(tracers)],
        rng.uniform(0, 0.05, shape),
        *rng.uniform(0, 2 * np.pi, (3, *shape)),
    )


def state(simulation):
    return np.concatenate([simulation.positions, simulation.velocities], axis=-1)


def run(bodies, until, dt=None, **options):
    simulation = tk.Simulation(*bodies, **options)
    simulation.run(until=until, dt=dt)
    return simulation
