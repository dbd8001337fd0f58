"""The radii and binaries of a cluster, from Python and from the command."""

import imageio.v3
import numpy as np
import pytest
import scipy.spatial
import twinkern as tk
from clusters import split, with_binaries, with_salpeter_masses
from numpy.testing import assert_allclose


def test_radii_follow_their_definitions(device):
    positions, velocities, masses = with_salpeter_masses(3000)
    positions += [5, -3, 1]
    masses[::10] = 0
    found = tk.Simulation(positions, velocities, masses, device=device).structure([0.01, 0.5, 1])
    positions, masses = positions[masses > 0], masses[masses > 0]
    distances, nearest = scipy.spatial.KDTree(positions).query(positions, 7)
    densities = masses[nearest[:, 1:6]].sum(axis=1) / distances[:, 6] ** 3
    centre = np.average(positions, axis=0, weights=densities)
    radii = np.linalg.norm(positions - centre, axis=1)
    assert_allclose(found.centre, centre, rtol=1e-12)
    assert found.core_radius == pytest.approx(np.average(radii**2, weights=densities**2) ** 0.5, rel=1e-12)
    expected = np.quantile(radii, [0.01, 0.5, 1], weights=masses, method="inverted_cdf")
    assert_allclose(found.lagrangian_radii, expected, rtol=1e-12)


def test_a_plummer_sphere_has_its_lagrangian_radii():
    found = tk.Simulation(*tk.plummer_sphere(50_000)).structure()
    expected = 3 * np.pi / 16 / np.sqrt(np.array([0.1, 0.5, 0.9]) ** (-2 / 3) - 1)
    assert_allclose(found.lagrangian_radii, expected, rtol=0.02)


def test_binaries_are_listed_from_the_hardest():
    field = tk.plummer_sphere(500)
    bodies = split(field, [1e-4, 1e-6, 1e-5], np.random.default_rng(0), e=0.7)
    hard = [each for each in tk.Simulation(*bodies).structure().binaries if each.hardness > 1]
    assert [each[:2] for each in hard] == [(1, 501), (2, 502), (0, 500)]
    kT = field.masses @ (field.velocities**2).sum(axis=1) / 1500
    assert_allclose([each[2:4] for each in hard], [(a, 0.7) for a in (1e-6, 1e-5, 1e-4)], rtol=1e-7)
    assert hard[0].hardness == pytest.approx(0.001**2 / 2e-6 / kT, rel=0.02)
    softened = tk.Simulation(*bodies, softening=5e-5).structure()
    assert softened.binaries[0][:2] == (0, 500)


def test_too_few_stars_have_no_core():
    found = tk.Simulation(*tk.from_elements([3, 1], 4)).structure([0.75, 1])
    assert np.isnan(found.core_radius)
    assert_allclose(
        [*found.centre, *found.lagrangian_radii, found.binaries[0].a], [0, 0, 0, 1, 3, 4], atol=1e-14
    )
    assert np.isnan(tk.Simulation(np.eye(3), np.eye(3), np.zeros(3)).structure().lagrangian_radii).all()


def test_bad_input_is_named():
    bodies = tk.plummer_sphere(20)
    with pytest.raises(ValueError, match=r"fractions\[1\] holds 50"):
        tk.Simulation(*bodies).structure([0.1, 50])
    with pytest.raises(TypeError, match="fractions"):
        tk.Simulation(*bodies).structure("half")
    with pytest.raises(ValueError, match="this is an ensemble"):
        tk.Simulation(*(each[None] for each in bodies)).structure()


def test_the_command_tells_and_draws_the_structure(command):
    positions, velocities, masses = with_binaries(100, 3, (50, 100))
    np.save("in.npy", np.column_stack([masses, positions, velocities]))
    line = ["nbody", "in.npy", "--until", 0.25, "-o"]
    summary = command(*line, "end.h5", "--json", "--plot", "end.png").json
    found = tk.Simulation.load("end.h5").structure()
    assert summary["core_radius"] == found.core_radius
    assert list(summary["lagrangian_radii"].values()) == found.lagrangian_radii.tolist()
    assert summary["binaries"] == [each._asdict() for each in found.binaries]
    height, width, _ = imageio.v3.imread("end.png").shape
    assert height > 1.4 * width
    assert "of which 3 hard" in command(*line, "end.txt").out

    finer = command(*line, "finer.h5", "--json", "--step-factor", 0.5).json
    assert finer["step_factor"] == 0.5
    assert finer["steps"] > 1.5 * summary["steps"]
    assert "step_factor is 9" in command(*line, "bad.h5", "--step-factor", 9, code=2).err


@pytest.mark.parametrize("options", [{}, {"escape": 1e9}])
def test_a_pair_within_its_own_softening_is_no_binary(options):
    bodies = tk.from_elements([1, 1], 0.01)
    for softening, binaries in ((1e-4, 1), (0.1, 0)):
        simulation = tk.Simulation(*bodies, softening=[softening] * 2, **options)
        simulation.velocities = 0.01 * simulation.velocities
        assert len(simulation.structure().binaries) == binaries
