"""The direct solver. Its reference here is a sparse matrix made of one small matrix for each axis."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
import twinkern as tk
from finite_volumes import solve_directly
from numpy.testing import assert_allclose, assert_array_equal
from test_poisson import PAIRS, random_problem

GROUNDED, INSULATED = tk.Dirichlet(), tk.Neumann()
ENDS = [("periodic", "periodic"), *itertools.product((GROUNDED, INSULATED), repeat=2)]


def error_of(found, expected):
    return np.abs(found - expected).max() / (np.abs(expected).max() or 1)


def second_difference(count, ends, grid):
    """For a spacing of 1, and which points are free."""
    matrix = 2 * np.eye(count) - np.eye(count, k=1) - np.eye(count, k=-1)
    free = np.ones(count, bool)
    for end, inner, face in ((0, 1, ends[0]), (-1, -2, ends[1])):
        if face == "periodic":
            matrix[end, -1 - end] -= 1
        elif grid == "cell":
            matrix[end, end] += 1 if face == GROUNDED else -1
        else:
            matrix[end, inner], free[end] = -2, face == INSULATED
    return scipy.sparse.csr_array(matrix[free][:, free]), free


@pytest.mark.parametrize("grid", ["node", "cell"])
@pytest.mark.parametrize("ends", ENDS, ids=["periodic", "DD", "DN", "ND", "NN"])
def test_every_length_is_transformed(device, ends, grid):
    # A Robin face leaves the other axis to the transform. On two points it only adds to the diagonal.
    robin = scipy.sparse.csr_array([[4, -2], [-2, 2]] if grid == "node" else [[5 / 3, -1], [-1, 1]])
    random = np.random.default_rng(0)
    for count in range(2, 301):
        f, (along, free) = random.standard_normal((2, count)), second_difference(count, ends, grid)
        expected = np.zeros_like(f)
        if free.any():
            matrix = scipy.sparse.kronsum(along, robin, "csc")
            expected[:, free] = scipy.sparse.linalg.spsolve(matrix, f[:, free].ravel()).reshape(2, -1)
        options = {"boundary": [(tk.Robin(1, 1), INSULATED), ends], "grid": grid, "device": device}
        assert error_of(tk.poisson(f, **options, method="direct").potential, expected) < 1e-12, count


@pytest.mark.parametrize("grid", ["node", "cell"])
@pytest.mark.parametrize("ends", ENDS, ids=["periodic", "DD", "DN", "ND", "NN"])
def test_every_length_matches_multigrid(device, ends, grid):
    random = np.random.default_rng(1)
    for count in range(2, 301):
        f = random.standard_normal((count, 3) if count % 2 else (2, 2, count))
        solve = functools.partial(tk.poisson, f, boundary=[ends] * f.ndim, grid=grid, remove_mean=True)
        found, expected = solve(method="direct", device=device), solve(method="multigrid", tol=1e-12)
        assert error_of(found.potential, expected.potential) < 1e-9, count
        assert found.imbalance == pytest.approx(expected.imbalance)


@pytest.mark.parametrize("grid", ["node", "cell"])
@pytest.mark.parametrize("rank", [2, 3])
def test_every_combination_of_faces(device, rank, grid):
    random = np.random.default_rng(10 + rank)
    for pairs in itertools.product(PAIRS, repeat=rank):
        shape = random.integers(1 + (grid == "node"), 40 if rank == 2 else 8, rank)
        problem = random_problem(random, shape, pairs, grid, False)
        problem |= {"permittivity": random.uniform(0.5, 5), "screening": random.choice([0, 0, 0.3])}
        result = tk.poisson(**problem, method="direct", remove_mean=True, device=device)
        assert error_of(result.potential, solve_directly(**problem)) < 1e-12, (shape, pairs)
        assert result.converged
        assert result.iterations <= 1
        assert result.residual < 1e-12


@pytest.mark.parametrize("grid", ["node", "cell"])
@pytest.mark.parametrize("shape", [(37, 6), (5, 19), (4, 18, 3), (3, 4, 35), (20, 5, 4)])
def test_one_graded_or_radial_axis_with_any_faces(device, shape, grid):
    random = np.random.default_rng(2)
    robin = functools.partial(tk.Robin, 2, 0.5)
    for axis, pair in itertools.product(range(len(shape)), [*PAIRS, (robin, robin), (tk.Dirichlet, robin)]):
        pairs = [pair if each == axis else PAIRS[random.integers(5)] for each in range(len(shape))]
        problem = random_problem(random, shape, pairs, grid, False)
        steps = 10 ** random.uniform(-1, 1, shape[axis] - (grid == "node" and pair != "periodic"))
        problem["spacing"] = [steps if each == axis else h for each, h in enumerate(problem["spacing"])]
        if len(shape) == 2 and axis == 0 and pair != "periodic" and random.random() < 0.6:
            problem["coordinates"] = "axisymmetric"
        result = tk.poisson(**problem, method="direct", remove_mean=True, device=device)
        assert error_of(result.potential, solve_directly(**problem)) < 1e-11, (axis, pairs)
        assert result.converged
        assert result.residual < 1e-9


@pytest.mark.parametrize(
    "shape", [(1031, 1021), (257, 258, 3), (3, 101, 331), (70001, 5), (2, 4099), (97, 97, 97)]
)
@pytest.mark.parametrize("boundary", [0, "periodic", "insulating"])
def test_rounding_is_the_only_error(device, shape, boundary):
    """The potential has whole values, smooth and rough at once, so that its source is exact."""
    waves = [np.sin(2 * np.pi * np.arange(count) / count) + 1.5 for count in shape]
    smooth = np.round(1e6 * functools.reduce(np.multiply.outer, waves))
    u = smooth + np.random.default_rng(3).integers(-1000, 1000, shape)
    if boundary == 0:
        u = np.pad(u, 1)
    padded, f = np.pad(u, 1, "wrap" if boundary == "periodic" else "reflect"), 2 * u.ndim * u
    for axis, by in itertools.product(range(u.ndim), (-1, 1)):
        f -= np.roll(padded, by, axis)[(slice(1, -1),) * u.ndim]
    result = tk.poisson(f, boundary=boundary, device=device)
    found = result.potential + (0 if boundary == 0 else (u - result.potential).mean())
    assert result.iterations == 1
    assert result.converged
    assert error_of(found, u) < 1e-9
    assert 0 < result.residual < 1e-10
    assert error_of(found, u) / 10 < result.error < 1e-8

    single = tk.poisson(f.astype(np.float32), boundary=boundary, remove_mean=True, device=device)
    double = tk.poisson(f.astype(np.float32).astype(float), boundary=boundary, remove_mean=True)
    assert_array_equal(single.potential, double.potential.astype(np.float32))
    assert single.residual == double.residual


@pytest.mark.parametrize("shape", [(300, 200), (40, 50, 60)])
def test_the_sampled_residual_is_near_the_whole_one(shape):
    f = np.ones(shape)
    result = tk.poisson(f)
    u, inner = result.potential.astype(np.longdouble), (slice(1, -1),) * len(shape)
    beside = sum(np.roll(u, by, axis) for axis in range(u.ndim) for by in (-1, 1))
    left = (f + beside - 2 * u.ndim * u)[inner]
    assert 0.3 < result.residual / float(np.sqrt((left**2).mean())) < 3


def test_a_large_mean_costs_no_digits(device):
    f = np.random.default_rng(4).integers(-9, 10, (30, 35, 22)).astype(float)
    solve = functools.partial(tk.poisson, boundary="periodic", remove_mean=True, device=device)
    assert error_of(solve(f + 2.0**40).potential, solve(f).potential) < 1e-13
    even = solve(np.full(f.shape, 0.1))
    assert even.converged
    assert not even.potential.any()
    assert even.imbalance == pytest.approx(1)


def test_a_flux_that_cancels_the_source_point_by_point_is_balanced():
    faces = [tk.Neumann(-0.05), "periodic"]
    result = tk.poisson(np.full((1, 7), 1 / 3), (0.3, 1), boundary=faces, grid="cell")
    assert result.imbalance < 1e-15
    assert np.abs(result.potential).max() < 1e-15


@pytest.mark.parametrize("screening", [1e-20, 1e-9, 1e4, 1e30])
def test_any_screening(device, screening):
    f = np.zeros((50, 64))
    f[3, 4] = 1
    result = tk.poisson(f, boundary="periodic", screening=screening, device=device)
    angles = np.meshgrid(*(np.pi * np.arange(count) / count for count in f.shape), indexing="ij")
    expected = np.fft.ifft2(np.fft.fft2(f) / (screening + sum(4 * np.sin(each) ** 2 for each in angles))).real
    assert result.converged
    assert error_of(result.potential, expected) < 1e-13


def test_a_nearly_singular_problem_is_not_called_converged(device):
    f = np.zeros((13, 17))
    f[3, 3], f[8, 8] = 1, -1
    with pytest.raises(tk.NotConvergedError, match="very weak screening"):
        tk.poisson(f, boundary="periodic", screening=1e-20, device=device)
    assert tk.poisson(np.ones((9, 9, 9)), boundary="open", screening=1e-20, device=device).error < 1e-10


@pytest.mark.parametrize("thickness", [1, 2])
@pytest.mark.parametrize("boundary", ["open", [("open", 1), "periodic", "insulating"]], ids=str)
def test_a_thin_open_box_is_part_of_a_thick_one(device, thickness, boundary):
    f = np.random.default_rng(9).standard_normal((thickness, 20, 21))
    solve = functools.partial(tk.poisson, boundary=boundary, grid="cell", method="direct", device=device)
    thick = solve(np.pad(f, [(9, 0), (0, 0), (0, 0)]))
    assert error_of(solve(f).potential, thick.potential[9:]) < 1e-10
    assert 0 < solve(f).residual < 1e-10


def lattice_green(offset, spacing, screening):
    """The potential of a unit density at one point, as an integral of Bessel functions."""

    def integrand(log_t):
        t = np.exp(log_t)
        x = 2 * t / np.square(spacing)
        late = (1 - (4 * offset**2 - 1) / (8 * x)) / np.sqrt(2 * np.pi * x)
        heat = np.where(x < 1e8, scipy.special.ive(offset, np.minimum(x, 1e8)), late)
        return t * np.exp(-screening * t) * heat.prod()

    return scipy.integrate.quad(
        integrand, -40, 80, points=range(-10, 30, 5), epsabs=0, epsrel=1e-11, limit=500
    )[0]


@pytest.mark.parametrize("grid", ["node", "cell"])
@pytest.mark.parametrize(
    ("shape", "spacing", "screening"),
    [
        ((9, 12, 17), (1, 1, 1), 0),
        ((3, 20, 7), (2, 0.1, 1), 0),
        ((8, 6, 5), (1, 2, 1), 3),
        ((33, 14), (1, 3), 1e-3),
    ],
)
def test_open_faces_give_the_lattice_greens_function(device, shape, spacing, screening, grid):
    f = np.zeros(shape)
    f[(0,) * len(shape)] = 1
    options = {"boundary": "open", "screening": screening, "grid": grid, "method": "direct"}
    result = tk.poisson(f, spacing, **options, device=device)
    assert result.converged
    assert result.residual < 1e-10
    for offset in (np.zeros(len(shape), int), np.array(shape) // 2, np.array(shape) - 1):
        expected = lattice_green(offset, spacing, screening)
        assert result.potential[*offset] == pytest.approx(expected, abs=1e-10 * result.potential.max())


def test_a_charge_in_an_open_plane():
    f = np.zeros((30, 41))
    f[0, 0] = 1
    u = tk.poisson(f, boundary="open").potential
    # On the diagonal the lattice's own values are known in closed form.
    assert_allclose(u[0, 0] - np.diag(u)[1:], np.cumsum(1 / np.arange(1, 58, 2)) / np.pi, atol=1e-10)


@pytest.mark.parametrize("grid", ["node", "cell"])
@pytest.mark.parametrize(
    "boundary",
    [
        ["open", "open"],
        ["open", "periodic"],
        [0, ("open", tk.Neumann(1))],
        [(2, "open"), "insulating", "periodic"],
        ["periodic", "periodic", "open"],
        ["open", "periodic", "open"],
        [(0, INSULATED), "open", "open"],
    ],
    ids=str,
)
def test_some_open_faces_match_multigrid(device, boundary, grid):
    f = np.random.default_rng(5).standard_normal((9, 12, 7)[: len(boundary)])
    for screening in (0, 0.05):
        solve = functools.partial(tk.poisson, f, boundary=boundary, grid=grid, screening=screening)
        found, expected = solve(method="direct", device=device), solve(method="multigrid")
        assert found.converged
        assert found.residual < 1e-8
        assert error_of(found.field(), expected.field()) < 1e-3
        assert error_of(found.potential, expected.potential) < 1e-3
        if not screening:
            assert found.charge(np.ones(f.shape)) == pytest.approx(
                expected.charge(np.ones(f.shape)), rel=1e-3
            )


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"permittivity": 1 + 9 * np.eye(6)}, "permittivity is an array"),
        ({"screening": np.ones((6, 6))}, "screening is an array"),
        ({"fixed": np.full((6, 6), np.nan)}, "electrodes"),
        ({"spacing": [np.arange(1, 6)] * 2}, "axis 0 is graded and axis 1 is graded"),
        (
            {"boundary": tk.Robin(1, 1), "coordinates": "axisymmetric"},
            "axis 0 is radial and axis 1 has a Robin",
        ),
        ({"boundary": ["open", ("open", 0)]}, "axis 1 at one end only"),
        ({"boundary": ["open", 1]}, "goes on past an open face"),
        ({"boundary": ["open", 0], "coordinates": "axisymmetric"}, "radial axis is open"),
        ({"tol": 0, "max_iterations": 3}, "tol is 0"),
    ],
)
def test_a_problem_that_does_not_separate_goes_to_multigrid(options, why):
    f = np.arange(36.0).reshape(6, 6)
    with pytest.raises(ValueError, match=f"method is direct, but.*{why}"):
        tk.poisson(f, method="direct", **options)
    with pytest.raises(ValueError, match=why):
        tk.PoissonSolver(f.shape, method="direct", **options)
    assert_array_equal(
        tk.poisson(f, **options).potential, tk.poisson(f, method="multigrid", **options).potential
    )


@pytest.mark.parametrize("grid", ["node", "cell"])
@pytest.mark.parametrize("on_faces", [False, True])
def test_a_mild_medium_is_preconditioned_by_the_uniform_one(device, grid, on_faces):
    random = np.random.default_rng(8)
    for pairs in [*itertools.product(PAIRS, repeat=2), *zip(PAIRS, PAIRS[::-1], PAIRS, strict=True)]:
        shape = random.integers(3, 25 if len(pairs) == 2 else 8, len(pairs))
        problem = random_problem(random, shape, pairs, grid, False)
        links = shape - np.diag([pair != "periodic" for pair in pairs])
        medium = [1e-11 * random.uniform(1, 3, each) for each in (links if on_faces else [shape])]
        problem["permittivity"] = tk.Faces(*medium) if on_faces else medium[0]
        problem["screening"] = random.choice([0, 1e-12])
        result = tk.poisson(**problem, remove_mean=True, device=device)
        assert error_of(result.potential, solve_directly(**problem)) < max(result.error, 1e-11) < 1e-8, pairs

    # The uniform medium all but solves this one, which multigrid has no way to tell.
    f = random.standard_normal((200, 150))
    medium = [1 + 1e-6 * random.random(f.shape) for _ in range(2)]
    options = {"boundary": "periodic", "grid": grid, "remove_mean": True}
    options["permittivity"] = tk.Faces(*medium) if on_faces else medium[0]
    moved = tk.PoissonSolver(f.shape, **options, device="cpu").solve(f, device=device)
    assert moved.iterations <= 4 < tk.poisson(f, **options, method="multigrid").iterations
    assert_array_equal(moved.potential, tk.poisson(f, **options, device=device).potential)


def test_equal_steps_grade_nothing():
    f = np.arange(42.0).reshape(6, 7)
    listed = tk.poisson(f, [np.full(5, 0.5), np.full(6, 2.0)], method="direct")
    assert_array_equal(listed.potential, tk.poisson(f, (0.5, 2)).potential)


@pytest.mark.parametrize("method", ["direct", "multigrid"])
@pytest.mark.parametrize(("shape", "boundary"), [((9, 21), 1), ((5, 4, 7), "periodic"), ((6, 5, 4), "open")])
def test_a_batch_gives_each_source_its_own_bits(device, shape, boundary, method):
    solver = tk.PoissonSolver(shape, boundary=boundary, method=method, remove_mean=True, device=device)
    f = np.random.default_rng(6).standard_normal((3, 4, *shape))[:, :3]
    f[0, 0], f[1, 1] = 0, f[1, 1] * 1e140
    alone = [solver.solve(f[item]) for item in np.ndindex(3, 3)]
    batch = solver.solve(f)
    assert_array_equal(batch.potential, np.reshape([each.potential for each in alone], f.shape))
    assert_array_equal(batch.field()[2, 1], alone[7].field())
    assert batch.converged
    assert batch.residual == max(each.residual for each in alone)
    with pytest.raises(ValueError, match="the potential is a batch"):
        batch.energy()
    assert dataclasses.replace(batch, potential=batch.potential[0, 1]).energy() == alone[1].energy()
    assert solver.solve(f[:0]).potential.shape == f[:0].shape
    assert_array_equal(solver.solve(f, out=f[::-1]).potential, batch.potential)
    with pytest.raises(ValueError, match="after any leading axes"):
        solver.solve(np.ones((*shape, 2)))


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    ("boundary", "place", "value", "message"),
    [
        (0, (4, 4), np.nan, "f holds nan"),
        (0, (0, 4), np.inf, "f holds inf"),
        ("periodic", (4, 4), 50, "does not balance"),
        (0, (4, 4), 3e38, "overflows float32"),
    ],
)
def test_a_refused_source_is_not_overwritten(device, batch, boundary, place, value, message):
    f = np.tile(np.float32([1, -1]), (*batch, 20, 10))
    f[(*(-1 for _ in batch), *place)] = value
    before = f.copy()
    with pytest.raises(ValueError, match=message):
        tk.PoissonSolver((20, 20), 10, boundary=boundary, device=device).solve(f, out=f)
    assert_array_equal(f, before)


def test_weak_screening_that_overflows_float32_is_an_error(device):
    with pytest.raises(ValueError, match="overflows float32"):
        tk.poisson(np.ones((9, 9), np.float32), boundary="periodic", screening=1e-40, device=device)


@pytest.mark.parametrize("power", [-1000, -500, 500, 1000])
def test_units_change_no_digit(device, power):
    f, wall = np.random.default_rng(7).standard_normal((40, 33)), np.arange(33.0)
    plain = tk.poisson(f, boundary=[(tk.Dirichlet(wall), INSULATED), 0], device=device)
    scaled = tk.poisson(
        np.ldexp(f, power), boundary=[(tk.Dirichlet(np.ldexp(wall, power)), INSULATED), 0], device=device
    )
    assert_array_equal(scaled.potential, np.ldexp(plain.potential, power))
    assert scaled.residual == plain.residual
