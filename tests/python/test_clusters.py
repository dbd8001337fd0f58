"""Hermite without softening, where close pairs and small groups are regularised."""

from dataclasses import replace

import numpy as np
import pytest
import twinkern as tk
from clusters import split, with_binaries, with_salpeter_masses
from numpy.testing import assert_allclose, assert_array_equal


def energy_error(bodies, until, **options):
    simulation = tk.Simulation(*bodies, **options)
    energy = simulation.energy()
    simulation.run(until=until)
    assert simulation.integrator == "hermite"
    return abs(simulation.energy() - energy) / 0.25


def followers(simulation):
    """The bodies that are in a group and do not lead it."""
    return np.flatnonzero(simulation.snapshot().history[13] > 1e300)


def test_a_cluster_goes_through_core_collapse(data):
    table = np.loadtxt(data / "particles/nbabel_input128.txt")[:, -7:]
    assert energy_error((table[:, 1:4], table[:, 4:], table[:, 0]), 100, device="cpu") < 1e-5


@pytest.mark.parametrize("seed", [1, 2])
def test_heavy_stars_sink_and_pair(seed):
    assert energy_error(with_salpeter_masses(100, seed), 40, device="cpu") < 1e-5


def test_primordial_binaries_and_triples():
    assert energy_error(with_binaries(300, 30, (1, 1000)), 1) < 1e-6
    binaries = with_binaries(100, 4, (3, 3), e=0.2)
    assert energy_error(split(binaries, [1e-3, 1e-3, 1e-5], np.random.default_rng(0)), 0.5) < 1e-6


def test_an_unperturbed_binary_takes_no_steps_of_its_own(device):
    field = tk.plummer_sphere(100)
    single, double = (
        tk.Simulation(*bodies, device=device)
        for bodies in (field, split(field, [1e-7], np.random.default_rng(0), e=0.999))
    )
    for simulation in (single, double):
        simulation.run(until=0.25)  # A hundred million orbits.
    assert double.steps < 1.2 * single.steps
    pair = [0, 100]
    assert_allclose(double.positions[pair].mean(axis=0), single.positions[0], rtol=0, atol=1e-6)
    apart, speed = (
        np.linalg.norm(np.diff(each[pair], axis=0)) for each in (double.positions, double.velocities)
    )
    assert 1 / (2 / apart - speed**2 / 0.01) == pytest.approx(1e-7, rel=1e-6, abs=0)


@pytest.mark.parametrize("e", [0.5, 0.9999, 0.999999])
def test_a_perturbed_binary_keeps_its_energy_at_any_eccentricity(e):
    bodies = tk.from_elements([1, 1, 1], [1, 60], [e, 0], M=[3, 0], jacobi=True)
    assert energy_error(bodies, 5000, integrator="hermite") < 1e-6


def joined(*systems):
    """Each is bodies, and the position and velocity that they are moved to."""
    moved = [(np.add(x, at), np.add(v, speed), m) for (x, v, m), at, speed in systems]
    return [np.concatenate(each) for each in zip(*moved, strict=True)]


def star(mass):
    return np.zeros((1, 3)), np.zeros((1, 3)), [mass]


BINARY = tk.from_elements([1, 0.5], 1, 0.6, 0.4, 1, 2, 3), (0, 0, 0), (0, 0, 0)
ENCOUNTERS = {
    "a distant passage": (joined(BINARY, (star(2), (-60, 12, 3), (2, 0, 0))), {}),
    "a close passage": (joined(BINARY, (star(1), (-30, 3, 1), (1, 0, 0))), {}),
    "a tracer": (joined(BINARY, (star(0), (-30, 3, 1), (1, 0, 0))), {}),
    "two binaries": (joined(BINARY, (tk.from_elements([1, 1], 0.5, 0.3, 1), (-60, 4, 1), (2, 0, 0))), {}),
    "a triple": (tk.from_elements([1, 0.5, 1], [1, 8], [0.5, 0.2], [0, 1.2], jacobi=True), {}),
    "a galaxy's tide": (joined((BINARY[0], (100, 0, 0), (0, 3, 0))), {"external": tk.Plummer(1000, 20)}),
}


@pytest.mark.parametrize("name", ENCOUNTERS)
@pytest.mark.parametrize("until", [60, -7])
def test_encounters_agree_with_radau(name, until):
    bodies, options = ENCOUNTERS[name]
    hermite, radau = (tk.Simulation(*bodies, integrator=each, **options) for each in ("hermite", "radau"))
    for simulation in (hermite, radau):
        simulation.run(until=until)
    assert followers(hermite).size
    assert_allclose(hermite.positions, radau.positions, rtol=0, atol=2e-4)


def test_the_pythagorean_problem_ends_as_it_should():
    simulation = tk.Simulation(
        [[1, 3, 0], [-2, -1, 0], [1, -1, 0]], np.zeros((3, 3)), [3, 4, 5], integrator="hermite"
    )
    energy = simulation.energy()
    simulation.run(until=80)
    three, four, five = simulation.positions
    assert np.linalg.norm(four - five) < 1.2 < 25 < np.linalg.norm(three)
    assert simulation.energy() == pytest.approx(energy, rel=1e-6)


def test_units_change_nothing():
    positions, velocities, masses = with_binaries(60, 6)
    plain = tk.Simulation(positions, velocities, masses)
    scaled = tk.Simulation(positions * 2.0**54, velocities * 2.0**10, masses * 2.0**108, G=2.0**-34)
    plain.run(until=0.25)
    scaled.run(until=0.25 * 2.0**44)
    assert_array_equal(scaled.positions, plain.positions * 2.0**54)


def crowded():
    positions, velocities, masses = with_binaries(64, 16, (0.2, 5))
    masses[20:24] = 0
    return positions, velocities, masses


def test_restarts_in_encounters_change_no_bit(on):
    unbroken, broken = tk.Simulation(*crowded(), threads=1), tk.Simulation(*crowded(), **on)
    unbroken.run(until=0.5)
    groupings = set()
    while broken.time < 0.5:
        broken.run(37, until=0.5)
        groupings.add(tuple(followers(broken)))
        broken = tk.Simulation.from_snapshot(broken.snapshot(), **on)
    assert len(groupings) > 5
    assert broken.steps == unbroken.steps
    assert_array_equal([broken.positions, broken.velocities], [unbroken.positions, unbroken.velocities])


def test_single_stars_between_groups_have_the_same_bits(on):
    positions, velocities, masses = with_binaries(800, 2)
    masses[20:24] = 0
    found, expected = (
        tk.Simulation(positions, velocities, masses, external=tk.Plummer(1, 5), **where)
        for where in (on, {"device": "cpu"})
    )
    for simulation in (found, expected):
        simulation.run(until=0.25)
    assert followers(found).size
    assert found.steps == expected.steps
    assert_array_equal(found.velocities, expected.velocities)


def test_an_interrupted_cluster_goes_on_from_its_checkpoint(device, tmp_path):
    def interrupt(fraction):
        raise KeyboardInterrupt

    unbroken, broken = (tk.Simulation(*with_binaries(400, 40), device=device) for _ in range(2))
    broken.run(1)
    with tk.settings(progress=interrupt), pytest.raises(KeyboardInterrupt):
        broken.run(until=1e6)
    broken.save(tmp_path / "state.h5")
    resumed = tk.Simulation.load(tmp_path / "state.h5", device=device)
    unbroken.run(resumed.steps + 50)
    resumed.run(50)
    assert_array_equal(resumed.velocities, unbroken.velocities)


def test_a_history_with_an_impossible_group_is_refused():
    simulation = tk.Simulation(*crowded())
    simulation.run(1)
    state = simulation.snapshot()
    history = state.history.copy()
    history[6, followers(simulation)[0]] = 1000
    with pytest.raises(ValueError, match="history is not one that a simulation had"):
        tk.Simulation.from_snapshot(replace(state, history=history)).run(1)
