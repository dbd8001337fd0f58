"""Systems that are small enough for the GPU to find their forces, or take many steps, in one launch."""

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_array_equal
from planets import run, state
from twinkern.cases import cluster

# One block, a cluster of them and a grid; tiles split or whole; rings of an even and an odd number of tiles;
# and several groups to a block.
COUNTS = [2, 100, 256, 700, 1300, 2047, 2048, 2700, 4500]
BASELINE = {"device": "cpu"}

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def unequal_cluster(count, dtype):
    positions, velocities, masses = cluster(count, dtype)
    return positions, velocities, masses * np.linspace(0.5, 2, count, dtype=dtype)


@pytest.mark.parametrize("count", COUNTS)
def test_forces_have_the_bits_of_those_found_with_potentials(on, count, dtype):
    positions, velocities, masses = unequal_cluster(count, dtype)
    for options in ({}, {"softening": 0.01, "G": 1.3}, {"targets": 3 * velocities[:777]}):
        expected, _ = tk.gravity(positions, masses, potential=True, **options, **BASELINE)
        assert_array_equal(tk.gravity(positions, masses, **options, **on), expected)


@pytest.mark.parametrize(("count", "damping"), [*((count, 1) for count in COUNTS), (300, 0.99)])
def test_steps_have_the_same_bits_on_all_devices(on, count, dtype, damping):
    bodies, options = unequal_cluster(count, dtype), {"softening": 0.01, "damping": damping}
    assert_array_equal(*(state(run(bodies, 0.0025, 0.001, **options, **where)) for where in (on, BASELINE)))


def test_steps_go_on_as_the_system_outgrows_its_units(on, dtype):
    positions, velocities, masses = unequal_cluster(150, dtype)
    bodies = positions, 1000 * velocities, masses
    assert_array_equal(*(state(run(bodies, 1, 0.01, **where)) for where in (on, BASELINE)))


def test_lengths_whose_scale_float32_cannot_hold(on, dtype):
    positions, _, masses = cluster(50, dtype)
    tiny = positions * 1e-37, masses * 1e-30
    assert_array_equal(tk.gravity(*tiny, G=1e-20, **on), tk.gravity(*tiny, G=1e-20, **BASELINE))


@pytest.mark.parametrize(("bodies", "targets"), [(15, 3000), (15, 200_001), (700, 40_000), (1500, 40_000)])
def test_many_targets_of_few_bodies(on, bodies, targets, dtype):
    positions, _, masses = unequal_cluster(bodies, dtype)
    points = np.random.default_rng(0).normal(size=(targets, 3)).astype(dtype)
    points[-2] = 1e9  # The units must follow a point that only one block sees.
    expected, _ = tk.gravity(positions, masses, targets=points, potential=True, **BASELINE)
    assert_array_equal(tk.gravity(positions, masses, targets=points, **on), expected)
    points[-2] = np.inf
    with pytest.raises(ValueError, match=rf"targets\[{targets - 2}\] holds inf"):
        tk.gravity(positions, masses, targets=points, **on)
    points[-2] = positions[3]
    with pytest.raises(ValueError, match=f"target {targets - 2} and body 3 are at the same point"):
        tk.gravity(positions, masses, targets=points, **on)
