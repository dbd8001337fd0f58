import itertools

import numpy as np
import pytest
import twinkern as tk
from finite_volumes import solve_directly
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import point_charge

PAIRS = ["periodic", *itertools.product((tk.Dirichlet, tk.Neumann), repeat=2)]


@pytest.fixture(params=["auto", "multigrid"])
def method(request):
    return request.param


def random_problem(random, shape, pairs, grid, varying):
    def face(kind, axis):
        return kind(random.standard_normal(np.delete(shape, axis) if random.random() < 0.5 else None))

    problem = {
        "f": random.standard_normal(shape),
        "spacing": random.uniform(0.3, 1.5, len(shape)),
        "boundary": [
            (pair, pair) if pair == "periodic" else tuple(face(kind, axis) for kind in pair)
            for axis, pair in enumerate(pairs)
        ],
        "grid": grid,
    }
    if varying:
        problem["permittivity"] = 10 ** random.uniform(-1, 1, shape)
        problem["fixed"] = np.where(
            random.random(shape) < random.choice([0, 0.05]), random.random(shape), np.nan
        )
    return problem


def coordinates(shape):
    return np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij", sparse=True)


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("grid", ["node", "cell"])
@pytest.mark.parametrize("rank", [2, 3])
def test_every_combination_of_faces_matches_a_direct_solver(device, rank, grid, varying):
    random = np.random.default_rng(rank)
    for pairs in itertools.product(PAIRS, repeat=rank):
        shape = random.integers(1 + (grid == "node"), 33 if rank == 2 else 9, rank)
        problem = random_problem(random, shape, pairs, grid, varying)
        expected = solve_directly(**problem)
        result = tk.poisson(**problem, method="multigrid", tol=1e-12, remove_mean=True, device=device)
        assert_allclose(
            result.potential, expected, atol=1e-9 * np.abs(expected).max(), err_msg=f"{shape} {pairs}"
        )


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("shape", [(6, 8), (4, 6, 5)])
def test_jacobi_reaches_the_same_solution(device, shape, varying):
    random = np.random.default_rng(0)
    for pair, grid in itertools.product(PAIRS, ("node", "cell")):
        problem = random_problem(random, shape, [pair] * len(shape), grid, varying)
        result = tk.poisson(**problem, method="jacobi", remove_mean=True, device=device)
        assert_allclose(result.potential, solve_directly(**problem), atol=1e-6)


@pytest.mark.parametrize("method", ["direct", "multigrid", "jacobi"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_point_charge(on, method, dtype):
    result = tk.poisson(point_charge(dtype), 1 / 65, method=method, **on)
    assert result.converged
    assert result.residual <= 1e-10
    assert result.potential.dtype == dtype
    assert result.potential[33, 33] == pytest.approx(8.233772995, abs=1e-8 if dtype == "float64" else 1e-6)


def test_exactly_5000_sweeps(on):
    result = tk.poisson(point_charge(), 1 / 65, method="jacobi", tol=0, max_iterations=5000, **on)
    assert (result.iterations, result.converged) == (5000, False)
    assert result.potential[33, 33] == pytest.approx(8.227894146, abs=1e-9)


@pytest.mark.parametrize(("rank", "centre"), [(2, 0.0736713533), (3, 0.0562128298)])
def test_a_uniform_source_converges_at_second_order(rank, centre):
    errors = [
        tk.poisson(np.ones((n + 1,) * rank), 1 / n).potential[(n // 2,) * rank] - centre for n in (16, 32, 64)
    ]
    assert_allclose(np.divide(errors[:-1], errors[1:]), 4, rtol=0.01)


@pytest.mark.parametrize("grid", ["node", "cell"])
def test_a_manufactured_solution_and_its_field_converge_at_second_order(grid):
    def errors(n):
        # u = e^x sin 2 pi y, in a permittivity of 2 + cos pi x.
        offset = 0.5 * (grid == "cell")
        y, x = (np.arange(n)[:, None] + offset) / n, (np.arange(n + (grid == "node")) + offset) / n
        wave, eps = np.sin(2 * np.pi * y), 2 + np.cos(np.pi * x)
        u = np.exp(x) * wave
        result = tk.poisson(
            (np.pi * np.sin(np.pi * x) + (4 * np.pi**2 - 1) * eps) * u,
            1 / n,
            boundary=["periodic", (tk.Dirichlet(wave[:, 0]), tk.Neumann(np.e * wave[:, 0]))],
            grid=grid,
            permittivity=np.broadcast_to(eps, u.shape),
        )
        field = -np.stack([2 * np.pi * np.exp(x) * np.cos(2 * np.pi * y), u], -1)
        return np.abs(result.potential - u).max(), np.abs(result.field() - field).max()

    assert_allclose(np.divide(errors(64), errors(128)), 4, rtol=0.05)


def test_float32_converges_below_its_own_resolution(device, method):
    result = tk.poisson(np.ones((257, 257), np.float32), 1 / 256, method=method, device=device)
    assert result.converged
    assert result.potential[128, 128] == pytest.approx(0.07367, abs=1e-6)


def test_a_floating_box_has_a_mean_of_zero(device, method):
    f = np.broadcast_to(np.cos(np.pi * (np.arange(16) + 0.5) / 16), (16, 16, 16))
    result = tk.poisson(f, 1 / 16, boundary=tk.Neumann(), grid="cell", method=method, device=device)
    assert_allclose(result.potential, f / 9.83794, rtol=1e-6)
    assert result.potential.mean() == pytest.approx(0, abs=1e-16)


def test_a_small_imbalance_is_removed_and_reported(device, method):
    u = np.exp((np.arange(16) + 0.5) / 16)[None]
    faces = [tk.Neumann(), (tk.Neumann(-1), tk.Neumann(np.e))]
    result = tk.poisson(-u, 1 / 16, boundary=faces, grid="cell", method=method, device=device)
    assert result.imbalance == pytest.approx((np.e - 1 - u.mean()) / (np.e + 1 + u.mean()))
    assert_allclose(result.potential, u - u.mean(), atol=1e-3)


def test_a_large_imbalance_needs_consent(device, method):
    problem = {"f": np.ones((9, 9)), "boundary": tk.Neumann(), "method": method, "device": device}
    with pytest.raises(ValueError, match="does not balance the flux"):
        tk.poisson(**problem)
    result = tk.poisson(**problem, remove_mean=True)
    assert (result.converged, result.imbalance) == (True, 1)
    assert_array_equal(result.potential, 0)


@pytest.mark.parametrize("boundary", [0, tk.Neumann(), "periodic"], ids=str)
@pytest.mark.parametrize(
    "shape",
    [(66, 66), (1000, 1000), (1009, 601), (3, 5000), (5000, 3), (33, 33, 33), (67, 100, 41), (3, 4, 900)],
)
def test_plain_problems_take_at_most_12_cycles(device, shape, boundary):
    f = np.random.default_rng(0).standard_normal(shape)
    for grid in ("node", "cell"):
        options = {"boundary": boundary, "grid": grid, "remove_mean": True, "device": device}
        assert tk.poisson(f, method="multigrid", **options).iterations <= 12


@pytest.mark.parametrize("shape", [(100, 100), (515, 700), (40, 41, 42), (70, 66, 90)])
@pytest.mark.parametrize(
    "hardship", ["electrodes", "ball", "hollow", "layers", "both", "long cells", "long cells and electrodes"]
)
def test_hard_problems_take_at_most_30_cycles(device, shape, hardship):
    *_, y, x = place = coordinates(shape)
    ball = sum((each - 0.45) ** 2 for each in place) < 0.09
    fixed = np.full(shape, np.nan)
    fixed[..., shape[-2] // 3 | 1, shape[-1] // 4 : shape[-1] // 2] = 1
    fixed[tuple(3 * n // 4 for n in shape)] = -1
    long_cells = {"spacing": (100, *[1] * (len(shape) - 1))}
    options = {
        "electrodes": {"fixed": fixed, "boundary": tk.Neumann()},
        "ball": {"permittivity": np.where(ball, 1e4, 1)},
        "hollow": {"permittivity": np.where(ball, 1, 1e4)},
        "layers": {"permittivity": np.broadcast_to(np.where((5 * x + 2 * y) % 2 < 1, 1e4, 1), shape)},
        "long cells": long_cells,
        "long cells and electrodes": {"fixed": fixed, **long_cells},
        "both": {"fixed": fixed, "permittivity": np.where(ball, 1e4, 1)},
    }[hardship]
    f = np.random.default_rng(0).random(shape)
    assert tk.poisson(f, method="multigrid", **options, device=device).iterations <= 30


@pytest.mark.parametrize("contrast", [1e4, 1e8])
def test_a_floating_island_of_high_permittivity(device, contrast):
    y, x = coordinates((40, 45))
    problem = {
        "f": np.ones((40, 45)),
        "spacing": (1, 1),
        "boundary": [(tk.Dirichlet(0), tk.Dirichlet(100))] * 2,
        "grid": "node",
        "permittivity": np.where((x - 0.4) ** 2 + (y - 0.5) ** 2 < 0.05, contrast, 1),
    }
    assert_allclose(tk.poisson(**problem, device=device).potential, solve_directly(**problem), rtol=1e-5)


def test_the_square_coaxial_line(device):
    def capacitance(n):
        fixed = np.full((n + 1, n + 1), np.nan)
        fixed[n // 4 : -n // 4, n // 4 : -n // 4] = 2
        result = tk.poisson(np.zeros_like(fixed), 1 / n, fixed=fixed, permittivity=3, device=device)
        assert result.energy() == pytest.approx(result.charge(fixed == 2), rel=1e-8)
        return result.charge(fixed == 2) / 2 / 3

    # The corners make the error fall as h^(4/3).
    coarse, fine = capacitance(128), capacitance(256)
    assert fine + (fine - coarse) / (2 ** (4 / 3) - 1) == pytest.approx(10.23409, abs=1e-4)


def test_two_dielectrics_in_series(device):
    permittivity = np.broadcast_to(np.repeat([2.0, 8.0], [4, 6]), (3, 5, 10)).copy()
    faces = [tk.Neumann(), "periodic", (0, 11)]
    result = tk.poisson(
        np.zeros((3, 5, 10)),
        (1, 2, 0.5),
        boundary=faces,
        grid="cell",
        permittivity=permittivity,
        device=device,
    )
    permittivity[:] = 1  # The result keeps its own.
    assert result.energy(device=device) == pytest.approx(30 / (2 / 2 + 3 / 8) * 11**2 / 2)
    assert_allclose(result.field(device=device)[1, 2, [1, 8]], [[0, 0, -4], [0, 0, -1]], atol=1e-8)


def test_the_field_across_a_single_cell(device):
    plates = tk.poisson(np.zeros((1, 3)), 0.5, grid="cell", boundary=[(0, 1), "insulating"], permittivity=4)
    assert_allclose(plates.field(device=device), np.tile([-2, 0], (1, 3, 1)), atol=1e-14)


def test_gauss_law_finds_the_source(device):
    f = np.random.default_rng(0).random((20, 21))
    region = np.pad(np.ones((10, 11), bool), 5)
    assert tk.poisson(f, (2, 3), device=device).charge(region) == pytest.approx(6 * f[region].sum())


@pytest.mark.parametrize(
    ("wall", "source", "dtype"),
    [(1e5, 1e-20, "f8"), (1e5, 1e-20, "f4"), (1e-200, 0, "f8"), (1e200, 0, "f8"), (0, 0, "f8")],
)
@pytest.mark.parametrize("permittivity", [None, np.full((32, 19), 1e-11)], ids=["uniform", "array"])
def test_any_scale(on, method, wall, source, dtype, permittivity):
    f = np.full((32, 19), source * (1 if permittivity is None else 1e-11), dtype)
    result = tk.poisson(f, boundary=wall, permittivity=permittivity, method=method, **on)
    assert result.converged
    assert_allclose(result.potential, wall, rtol=1e-9)


def test_many_thin_layers_take_at_most_30_cycles_with_the_same_bits(device):
    permittivity = np.where(np.indices((257, 257))[0] // 4 % 2, 1e4, 1)
    found, on_cpu = (
        tk.poisson(np.ones((257, 257)), permittivity=permittivity, device=each) for each in (device, "cpu")
    )
    assert found.iterations <= 30
    assert_array_equal(found.potential, on_cpu.potential)


@pytest.mark.parametrize("shape", [(2900, 2900), (2100, 50, 80)])
def test_a_medium_too_large_to_keep_its_coefficients(device, shape):
    """It is the same all along its first axis, so a thin slice has the same potential."""
    random = np.random.default_rng(0)
    thin = (2, *shape[1:])
    slices = {
        "f": random.random(shape[1:]),
        "permittivity": random.uniform(1, 9, shape[1:]),
        "fixed": np.where(random.random(shape[1:]) < 0.05, 1, np.nan),
    }
    found, expected = (
        tk.poisson(
            **{name: np.broadcast_to(values, size) for name, values in slices.items()},
            boundary=["periodic", *[(0, tk.Neumann())] * (len(shape) - 1)],
            tol=1e-6,
            device=device,
        )
        for size in (shape, thin)
    )
    assert found.iterations <= 12
    assert np.abs(found.potential - expected.potential[0]).max() < 1e-5 * expected.potential.max()


def test_a_good_guess_needs_only_the_cycle_that_shows_it(on):
    f = np.ones((20, 20))
    solved = tk.poisson(f, method="multigrid", **on)
    again = tk.poisson(f, method="multigrid", initial=solved.potential, **on)
    assert (again.iterations, again.residual <= solved.residual) == (1, True)


@pytest.mark.parametrize("varying", [False, True])
def test_a_solver_gives_the_bits_of_single_calls(device, method, varying):
    random = np.random.default_rng(0)
    problem = random_problem(random, (40, 57), PAIRS[1:3], "cell", varying) | {"method": method}
    del problem["f"]
    solver = tk.PoissonSolver((40, 57), **problem, device=device)
    last = None
    for where in (None, "cpu", None):
        f = random.standard_normal((40, 57))
        expected, found = tk.poisson(f, **problem, initial=last), solver.solve(f, initial=last, device=where)
        assert_array_equal(last := found.potential, expected.potential)
        assert (found.iterations, found.energy()) == (expected.iterations, expected.energy())
    with pytest.raises(ValueError, match="grid is 40x57 but f is 4x5"):
        solver.solve(np.ones((4, 5)))


@pytest.mark.parametrize("permittivity", [None, np.ones((200, 200))], ids=["uniform", "array"])
def test_the_rounding_floor_counts_as_converged(device, method, permittivity):
    result = tk.poisson(
        np.ones((200, 200)), permittivity=permittivity, tol=1e-20, method=method, device=device
    )
    assert (result.converged, result.at_rounding_floor) == (True, True)
    assert 1e-20 < result.residual < 1e-11
    assert not tk.poisson(np.ones((200, 200)), method=method, device=device).at_rounding_floor


def test_stopping_short_is_never_silent(device):
    f = np.random.default_rng(0).random((20, 20))
    assert not tk.poisson(f, method="multigrid", max_iterations=3, device=device).converged
    with pytest.raises(tk.NotConvergedError, match="stalled") as failure:
        tk.poisson(f, method="jacobi", tol=1e-25, device=device)
    assert_allclose(failure.value.result.potential, tk.poisson(f).potential, rtol=1e-8)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"spacing": 0}, "spacing is 0"),
        ({"spacing": (1, -2)}, "spacing is -2"),
        ({"spacing": (1, 1, 1)}, "spacing has 3"),
        ({"f": np.ones(5)}, "f is of length 5"),
        ({"f": np.full((4, 5), np.nan)}, "f holds nan"),
        ({"f": np.ones((1, 5))}, "includes both walls of axis 0"),
        ({"boundary": np.inf}, "boundary holds inf"),
        ({"boundary": [0]}, "each of 2 axes"),
        ({"boundary": [0, ("periodic", 0)]}, "periodic on the low face of axis 1 but not"),
        ({"boundary": [tk.Dirichlet(np.ones(4)), 0]}, "low face of axis 0 is of length 5"),
        ({"boundary": [0, tk.Neumann(np.full(4, np.nan))]}, "low face of axis 1, holds nan"),
        ({"permittivity": 0}, "permittivity is 0"),
        ({"permittivity": -np.ones((4, 5))}, "permittivity holds -1"),
        ({"permittivity": np.eye(4, 5) + 1e-20}, "the limit is a ratio"),
        ({"fixed": np.full((4, 5), np.inf)}, "fixed holds inf"),
        ({"initial": np.ones((5, 4))}, "initial is 5x4"),
        ({"f": np.full((4, 5), 1e30, "f4"), "spacing": 1e5}, "overflows float32"),
        ({"tol": 0}, "max_iterations is needed"),
        ({"method": "fft"}, "method is 'fft'"),
        ({"grid": "face"}, "grid is 'face'"),
    ],
)
def test_bad_input_is_named(device, method, changes, words):
    with pytest.raises(ValueError, match=words):
        tk.poisson(**{"f": np.ones((4, 5)), "method": method, "device": device, **changes})
