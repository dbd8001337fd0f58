"""Star clusters for the tests."""

import numpy as np
import twinkern as tk


def split(bodies, axes, rng, e=None):
    """Makes a binary of each of the first bodies, with thermal eccentricities unless `e` is given."""
    positions, velocities, masses = (list(each) for each in bodies)
    for i, a in enumerate(axes):
        shape = rng.random() ** 0.5 if e is None else e
        pair = tk.from_elements(
            [masses[i] / 2] * 2, a, shape, np.arccos(rng.uniform(-1, 1)), *rng.uniform(0, 6, 3)
        )
        for values, (first, second) in (
            (positions, positions[i] + pair.positions),
            (velocities, velocities[i] + pair.velocities),
            (masses, pair.masses),
        ):
            values[i] = first
            values.append(second)
    return np.array(positions), np.array(velocities), np.array(masses)


def with_binaries(stars, binaries, hardness=(3, 100), seed=0, e=None):
    """Equal stars. The binding energies are log-uniform in `hardness`, in units of kT = 1 / (6 N)."""
    rng = np.random.default_rng(seed)
    positions, velocities, _ = tk.plummer_sphere(stars - binaries, seed)
    masses = np.where(np.arange(stars - binaries) < binaries, 2, 1) / stars
    axes = 3 / stars / np.exp(rng.uniform(*np.log(hardness), binaries))
    return split((positions, velocities, masses), axes, rng, e)


def with_salpeter_masses(stars, seed=0):
    """From 0.3 to 20 in any unit, and 1 in all."""
    positions, velocities, _ = tk.plummer_sphere(stars, seed)
    masses = np.random.default_rng(seed).uniform(20**-1.35, 0.3**-1.35, stars) ** (-1 / 1.35)
    return positions, velocities, masses / masses.sum()
