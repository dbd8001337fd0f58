import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import cluster


def plain_field(positions, masses, softening, bodies):
    """Accelerations and potentials of some of the bodies."""
    offsets = positions[None].astype(float) - positions[bodies, None]
    spreads = np.broadcast_to(np.square(softening) / 2, len(masses))
    squares = (offsets**2).sum(axis=-1) + spreads + spreads[bodies, None]
    squares[np.arange(len(bodies)), bodies] = np.inf
    return ((masses / squares**1.5)[..., None] * offsets).sum(axis=1), -(masses / squares**0.5).sum(axis=1)


def relative_errors(found, expected):
    return np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)


def test_known_potentials(on):
    positions = [[0, 0, 0], [1, 0, 0], [10, 0, 0]]
    accelerations, potentials = tk.gravity(positions, [1, 1, 1], potential=True, **on)
    assert_allclose(potentials, [-1.1, -10 / 9, -19 / 90], rtol=1e-15)
    assert_allclose(accelerations[:, 0], [1.01, 1 / 81 - 1, -0.01 - 1 / 81], rtol=1e-15)
    assert tk.Simulation(
        positions[:2], np.zeros((2, 3)), [1, 1], softening=1, **on
    ).energy() == pytest.approx(-(0.5**0.5))
    assert_allclose(
        tk.gravity(positions[:1], [2], G=3, targets=[[0, 2, 0]], **on), [[0, -1.5, 0]], rtol=1e-15
    )


@pytest.mark.parametrize("method", ["direct", "tree"])
@pytest.mark.parametrize("count", [0, 1])
def test_no_pairs(device, method, count):
    found = tk.gravity(np.ones((count, 3)), np.ones(count), potential=True, method=method, device=device)
    assert [each.tolist() for each in found] == [[[0, 0, 0]] * count, [0] * count]
    assert not tk.gravity(np.eye(3), np.zeros(3), targets=np.eye(3), method=method, device=device).any()


@pytest.mark.parametrize("count", [50_001, 400_001])
def test_the_longer_tasks_of_many_bodies(device, count):
    if count > 10**5 and device == "cpu":
        pytest.skip("takes a minute on two cores; the GPU's test compares the CPU too")
    positions, _, masses = cluster(count, np.float32)
    found = tk.gravity(positions, masses, softening=0.01, device=device)
    sample = np.linspace(0, count - 1, 12).astype(int)
    assert relative_errors(found[sample], plain_field(positions, masses, 0.01, sample)[0]).max() < 2e-6
    if device == "gpu":
        assert_array_equal(found, tk.gravity(positions, masses, softening=0.01, device="cpu"))


@pytest.mark.parametrize(
    ("bodies", "count", "dtype"),
    [(140_000, 5, "float32"), (40_000, 8300, "float32"), (600_000, 4100, "float32"), (9001, 45, "float64")],
)
def test_few_targets_of_many_bodies(device, bodies, count, dtype):
    positions, velocities, masses = cluster(bodies, dtype)
    options = {"targets": velocities[:count], "potential": True}
    found = tk.gravity(positions, masses, **options, device=device, threads=4)
    assert_array_equal(
        np.column_stack(found),
        np.column_stack(tk.gravity(positions, masses, **options, device="cpu", threads=1)),
    )
    assert_array_equal(found[0], tk.gravity(positions, masses, targets=velocities[:count], device=device))
    depth = (masses / np.linalg.norm(positions.astype(float) - velocities[0], axis=1)).sum()
    assert found[1][0] == pytest.approx(-depth, rel=2e-6)


@pytest.mark.parametrize("count", [50, 2500])
def test_a_softening_for_each_body_conserves_momentum(on, count):
    positions, _, masses = cluster(count, np.float64)
    softening = np.random.default_rng(0).uniform(0, 0.3, count)
    accelerations, potentials = tk.gravity(positions, masses, softening=softening, potential=True, **on)
    expected = plain_field(positions, masses, softening, np.arange(50))
    assert_allclose(accelerations[:50], expected[0], atol=1e-13)
    assert_allclose(potentials[:50], expected[1], rtol=1e-14)
    assert_allclose(masses @ accelerations, 0, atol=1e-15)


@pytest.mark.parametrize("method", ["direct", "tree"])
@pytest.mark.parametrize("targets", [None, np.eye(3)], ids=["bodies", "targets"])
def test_equal_softenings_are_one_softening(device, method, targets):
    positions, _, masses = cluster(2100)
    options = {"method": method, "targets": targets, "device": device}
    assert_array_equal(
        *(tk.gravity(positions, masses, softening=each, **options) for each in (0.1, np.full(2100, 0.1)))
    )


@pytest.mark.parametrize("method", ["direct", "tree"])
def test_tracers_are_targets(device, method):
    positions, _, masses = cluster(5000)
    tracers = np.arange(5000) % 7 < 3
    positions[1] = positions[0]
    options = {"method": method, "device": device}
    found = tk.gravity(positions, np.where(tracers, 0, masses), **options)
    sources = positions[~tracers], masses[~tracers]
    assert_array_equal(found[~tracers], tk.gravity(*sources, **options))
    assert_array_equal(found[tracers], tk.gravity(*sources, targets=positions[tracers], **options))


@pytest.mark.parametrize("extreme", ["close pair", "far outlier", "one heavy body"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_forces_beyond_the_range_of_the_integer_sums(device, extreme, dtype):
    positions, _, masses = cluster(2100, dtype)
    if extreme == "one heavy body":
        masses[0] = 1e15
    else:
        positions[:2] = [[0, 0, 0], [1e-14 if extreme == "close pair" else 1e12, 0, 0]]
    errors = relative_errors(
        tk.gravity(positions, masses, device=device)[:9], plain_field(positions, masses, 0, np.arange(9))[0]
    )
    assert errors.max() < 50 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_inexact_sums_are_close_and_repeat(device, dtype):
    positions, _, masses = cluster(3000, dtype)
    first, second, exact = (
        tk.gravity(positions, masses, exact=each, device=device) for each in (False, False, True)
    )
    assert_array_equal(first, second)
    assert np.median(relative_errors(first, exact)) < 5 * np.finfo(dtype).eps


def awkward_bodies(kind, count=20000):
    random = np.random.default_rng(0)
    positions, masses, softening = tk.plummer_sphere(count).positions, random.uniform(1, 3, count), 0
    if kind == "uniform":
        positions = random.random((count, 3))
    elif kind == "clustered":
        for scale in (1e-2, 1e-4):
            members = random.integers(0, count, count // 2)
            positions[members] = positions[members % 20] + scale * random.standard_normal((len(members), 3))
    elif kind == "flat":
        positions[:, 2] = 0
    elif kind == "flat, softened":
        positions, softening = random.random((count, 3)) * [1, 1, 0], 0.01
    elif kind == "lattice":
        positions, masses = np.indices((100, 14, 14)).reshape(3, -1).T, np.ones(19600)
    elif kind == "jittered lattice":
        positions, masses = np.indices((27, 27, 27)).reshape(3, -1).T, np.ones(27**3)
        positions = positions + 0.01 * random.standard_normal(positions.shape)
    elif kind == "slab":
        positions, softening = random.random((count, 3)) * [1, 1, 0.05], 0.01
    elif kind == "line":
        positions, softening = random.random((count, 3)) * [1, 0, 0], 0.01
    elif kind == "coincident":
        positions[: count // 2], softening = positions[np.arange(count // 2) % 3], 0.01
    elif kind == "massless":
        masses[::2] = 0
    elif kind == "outlier":
        positions[0] = 1e12
    elif kind == "unequal":
        masses, softening = 10 ** random.uniform(-6, 0, count), 10 ** random.uniform(-3, 0, count)
    return positions, masses, softening


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "kind",
    [
        "plummer",
        "uniform",
        "clustered",
        "flat",
        "flat, softened",
        "lattice",
        "jittered lattice",
        "slab",
        "line",
        "coincident",
        "massless",
        "outlier",
        "unequal",
    ],
)
def test_the_tree_errs_by_under_a_thousandth(device, kind, dtype):
    if (kind, dtype) == ("line", "float32"):
        pytest.skip("the forces in its middle cancel to the rounding of float32, in a direct sum too")
    positions, masses, softening = awkward_bodies(kind)
    options = {"softening": softening, "potential": True, "device": device}
    found, expected = (
        tk.gravity(positions.astype(dtype), masses, method=each, **options) for each in ("tree", "direct")
    )
    assert np.sqrt(np.mean(relative_errors(found[0], expected[0]) ** 2)) < 1e-3
    assert np.sqrt(np.mean((found[1] / expected[1] - 1) ** 2)) < 2e-4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_leaves_that_walk_again_have_the_same_bits(on, dtype):
    positions, masses, softening = awkward_bodies("line", 3000)
    arguments, options = (positions.astype(dtype), masses), {"softening": softening, "method": "tree"}
    assert_array_equal(
        tk.gravity(*arguments, **options, **on), tk.gravity(*arguments, **options, device="cpu")
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["plummer", "jittered lattice", "coincident", "massless"])
def test_branches_have_the_same_bits(on, kind, dtype):
    positions, masses, softening = awkward_bodies(kind, 12_001)
    softenings = softening + np.linspace(0, 1e-3, len(masses))
    for options in ({"softening": softening}, {"softening": softenings, "potential": True}):
        found, expected = (
            tk.gravity(positions.astype(dtype), masses, method="tree", **options, **where)
            for where in (on, {"device": "cpu"})
        )
        np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(("kind", "dtype"), [("plummer", "float32"), ("uniform", "float64")])
def test_a_tree_of_many_bodies(device, kind, dtype):
    positions, masses, _ = awkward_bodies(kind, 300_001)
    positions, sample = positions.astype(dtype), slice(None, None, 100)
    found = tk.gravity(positions, masses, softening=1e-3, method="tree", device=device)
    exact = tk.gravity(positions, masses, softening=1e-3, targets=positions[sample])
    assert np.sqrt(np.mean(relative_errors(found[sample], exact) ** 2)) < 1e-3
    if device == "gpu":
        assert_array_equal(found, tk.gravity(positions, masses, softening=1e-3, method="tree", device="cpu"))


def test_a_local_expansion_is_of_fifth_order(device):
    cloud, source = np.random.default_rng(0).uniform(-1, 1, (1000, 3)), [[6, 8, 5]]

    def errors(size):
        options = {"targets": size * cloud, "softening": 3, "potential": True, "device": device}
        found, exact = (tk.gravity(source, [1], method=each, **options) for each in ("tree", "direct"))
        return np.array([relative_errors(found[0], exact[0]).max(), np.abs(found[1] / exact[1] - 1).max()])

    wide, narrow = errors(1.2), errors(0.8)
    assert wide[0] < 2e-3
    assert_allclose(wide / narrow, 1.5 ** np.array([5, 6]), rtol=0.3)


@pytest.mark.parametrize("count", [45_000, 100_000])
def test_the_tree_on_thin_unsoftened_discs(device, count):
    # A few bodies have a close neighbour at the edge of a cell, so a sample would miss the error.
    positions, masses = (
        tk.colliding_discs(count, 0).positions,
        np.random.default_rng(0).uniform(0.5, 1.5, count),
    )
    found, close = (
        tk.gravity(positions, masses, method="tree", device=device, **each) for each in ({}, {"theta": 0.2})
    )
    errors = np.linalg.norm(found - close, axis=1) / np.linalg.norm(close, axis=1)
    assert np.sqrt(np.mean(errors**2)) < 8.5e-4


@pytest.mark.parametrize("count", [5000, 30_000])
def test_close_neighbours_on_a_line_do_not_hide_the_error_of_far_cells(count):
    positions, masses = np.random.default_rng(0).random((count, 3)) * [1, 0, 0], np.ones(count)
    found, exact = (tk.gravity(positions, masses, softening=0.01, method=each) for each in ("tree", "direct"))
    assert np.sqrt(np.mean(relative_errors(found, exact) ** 2)) < 3e-4


def test_the_tree_converges_as_quadrupoles_do():
    positions, masses, _ = awkward_bodies("plummer")
    exact = tk.gravity(positions, masses)
    wide, narrow = (
        np.median(relative_errors(tk.gravity(positions, masses, method="tree", theta=each), exact))
        for each in (0.6, 0.3)
    )
    assert wide / narrow > 7


@pytest.mark.parametrize("method", ["direct", "tree"])
def test_bodies_at_one_point_are_named(device, method):
    positions, _, masses = cluster(3000)
    positions[2900] = positions[17]
    with pytest.raises(ValueError, match="body 17 and body 2900 are at the same point"):
        tk.gravity(positions, masses, method=method, device=device)


def test_a_plummer_sphere_is_in_equilibrium():
    positions, velocities, masses = tk.plummer_sphere(20000, seed=3)
    simulation = tk.Simulation(positions, velocities, masses)
    assert masses @ (velocities**2).sum(axis=1) / 2 == pytest.approx(0.25, rel=0.02)
    assert simulation.energy() == pytest.approx(-0.25, rel=0.03)
    assert np.median(np.linalg.norm(positions, axis=1)) == pytest.approx(0.7686, rel=0.03)
    assert_allclose([simulation.momentum(), masses @ positions], 0, atol=1e-13)
    assert not np.array_equal(positions, tk.plummer_sphere(20000, seed=4).positions)


def test_the_discs_meet():
    simulation = tk.Simulation(*tk.colliding_discs(600), softening=0.05)
    assert simulation.masses.sum() == pytest.approx(1)
    simulation.run(until=9, dt=0.02)
    assert np.linalg.norm(np.subtract(*simulation.positions[[0, 300]])) == pytest.approx(1.2, abs=0.2)
