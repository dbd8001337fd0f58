"""Poisson problems beyond a plain box: any grid, any walls, and any contrast."""

import numpy as np
import pytest
import twinkern as tk
from finite_volumes import solve_directly
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from scipy.special import k0

ACROSS = [(tk.Dirichlet(0), tk.Dirichlet(1)), *[(tk.Neumann(), tk.Neumann())] * 2]


def random_problem(seed):
    random = np.random.default_rng(seed)
    rank, grid = random.choice([2, 3]), random.choice(["node", "cell"])
    shape = tuple(random.integers(2, 22 if rank == 2 else 8, rank).tolist())
    radial = rank == 2 and random.random() < 0.3

    def face(axis):
        value = random.normal(size=np.delete(shape, axis)) if random.random() < 0.5 else random.normal()
        kinds = [
            tk.Dirichlet(value),
            tk.Neumann(value),
            tk.Robin(*random.random(2), value),
            tk.Robin(2, 0, value),
        ]
        return kinds[random.choice(4, p=[0.2, 0.5, 0.2, 0.1])]

    def coefficients(shape):
        values = 10 ** (random.choice([1, 4, 10]) * -random.integers(0, 3, shape) / 2)
        return values * (random.random(shape) > random.choice([0, 0.4]))

    periodic = [random.random() < 0.25 and not (radial and axis == 0) for axis in range(rank)]
    boundary = [("periodic",) * 2 if periodic[axis] else (face(axis), face(axis)) for axis in range(rank)]
    steps = [count - (grid == "node" and not wraps) for count, wraps in zip(shape, periodic, strict=True)]
    spacing = [10 ** random.uniform(-1, 1, count if random.random() < 0.5 else None) for count in steps]
    extra = [0 if wraps else random.choice([-1, 1]) if grid == "cell" else -1 for wraps in periodic]
    links = [coefficients(shape + np.eye(rank, dtype=int)[axis] * extra[axis]) for axis in range(rank)]
    return {
        "f": random.normal(size=shape),
        "spacing": spacing,
        "boundary": boundary,
        "grid": str(grid),
        "coordinates": "axisymmetric" if radial else "cartesian",
        "permittivity": [None, coefficients(shape), tk.Faces(*links)][random.choice(3, p=[0.2, 0.5, 0.3])],
        "screening": [0, 0, 0.3, coefficients(shape)][random.choice(4)],
        "fixed": np.where(random.random(shape) < 0.05, random.normal(size=shape), np.nan)
        if seed % 2
        else None,
    }


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, 200, 50)], ids=str)
def test_random_problems_agree_with_a_direct_solve(device, seeds):
    for seed in seeds:
        problem = random_problem(seed)
        result, expected = tk.poisson(**problem, remove_mean=True, device=device), solve_directly(**problem)
        assert np.abs(result.potential - expected).max() <= 1e-8 * np.abs(expected).max(), seed
        assert result.error <= 1e-8, seed


@pytest.mark.parametrize("seed", range(12))
def test_every_back_end_and_a_kept_solver_give_the_same_bits(on, seed):
    problem = random_problem(seed) | {"remove_mean": True}
    expected, found = tk.poisson(**problem, device="cpu", threads=1), tk.poisson(**problem, **on)
    f = problem.pop("f")
    assert_array_equal(found.potential, expected.potential)
    assert_array_equal(
        tk.PoissonSolver(f.shape, **problem, device="cpu").solve(f, **on).potential, found.potential
    )
    assert_array_equal(found.field(**on), expected.field(device="cpu"))
    assert (found.energy(**on), found.wall_charges(f, **on)) == (
        expected.energy(device="cpu"),
        expected.wall_charges(f, device="cpu"),
    )


def across(permittivity, spacing=1.0, **options):
    faces = ACROSS[: permittivity.ndim]
    return tk.poisson(
        np.zeros(permittivity.shape),
        spacing,
        boundary=faces,
        grid="cell",
        permittivity=permittivity,
        **options,
    )


def test_weakly_linked_pores_and_bars_have_their_potentials(device):
    pores = np.random.default_rng(5).random((16, 14, 12)) < 0.6
    pores[8] = False
    assert across(np.where(pores, 1, 1e-10), device=device).potential[7, 6, 0] == pytest.approx(
        0.208733, abs=1e-6
    )
    bars = np.ones((33, 33))
    bars[12:21], bars[13:20:2, 4:29] = 1e-10, 1
    assert across(bars, device=device).potential[19, 16] == pytest.approx(0.801995, abs=1e-6)


@pytest.mark.parametrize("solid", [0, 1e-9])
def test_the_conductance_of_a_porous_cube(device, solid):
    field = gaussian_filter(np.random.default_rng(0).normal(size=(80,) * 3), 1.5)
    result = across(np.where(field < np.quantile(field, 0.17), 1, solid), 1 / 80, device=device)
    assert result.wall_charges()[0] == pytest.approx((-0.00484983, 0.00484983), abs=3e-8)
    assert result.iterations <= 30


def media(size):
    y, x = np.mgrid[:size, :size]
    random = np.random.default_rng(size)
    pitch = size / 9
    return {
        "pores": gaussian_filter(random.normal(size=x.shape), 2) > 0,
        "noise": random.random(x.shape) < 0.58,
        "discs": np.hypot((x + y // pitch * pitch / 2) % pitch - pitch / 2, y % pitch - pitch / 2)
        < 0.49 * pitch,
        "rings": np.hypot(x - 0.47 * size, y - 0.52 * size) // 4 % 2 == 0,
    }


@pytest.mark.parametrize("contrast", [10, 100, 1e4, 1e-4, 1e10, 1e-10])
@pytest.mark.parametrize("size", [100, 301])
def test_intricate_media_take_at_most_30_cycles(device, size, contrast):
    for name, inside in media(size).items():
        permittivity = np.where(inside, contrast, 1)
        result = across(permittivity, device=device)
        settled = across(permittivity, tol=0, max_iterations=15, initial=result.potential, device=device)
        assert result.iterations <= 30, name
        assert np.abs(result.potential - settled.potential).max() <= min(1e-8, 3 * result.error + 1e-13), name


def test_a_guess_with_a_smooth_error_is_not_taken_for_the_solution():
    wave = np.sin(np.linspace(0, np.pi, 1025))
    result = tk.poisson(
        np.zeros((1025, 1025)), boundary=1, method="multigrid", initial=1 + 1e-7 * np.outer(wave, wave)
    )
    assert np.abs(result.potential - 1).max() <= result.error <= 1e-8


def test_sealed_pores_have_a_mean_of_zero_and_must_balance():
    permittivity, f = np.ones((9, 4)), np.zeros((9, 4))
    permittivity[[2, 6]], f[3], f[5] = 0, 1, -1
    sealed = {"boundary": ACROSS[:2], "grid": "cell", "permittivity": permittivity}
    assert_allclose(tk.poisson(f, **sealed).potential[:, 0], [0, 0, 0, 1, 0, -1, 0, 1, 1], atol=1e-9)
    for row in (2, 4):
        with pytest.raises(ValueError, match="insulators seal off"):
            tk.poisson(f + np.eye(9)[row][:, None], **sealed)


@pytest.mark.parametrize("contrast", [4, 1000])
def test_a_link_into_an_electrode_never_takes_the_metals_permittivity(device, contrast):
    fixed, permittivity = np.full((11, 5), np.nan), np.full((11, 5), contrast)
    fixed[[0, 10]], permittivity[[0, 10]] = [[0], [1]], 1
    result = tk.poisson(
        np.zeros((11, 5)), boundary="insulating", permittivity=permittivity, fixed=fixed, device=device
    )
    assert (result.charge(fixed == 1), result.energy()) == pytest.approx((0.4 * contrast, 0.2 * contrast))
    assert_allclose(result.field()[..., 0], -0.1)


def test_the_field_is_one_sided_on_a_plate_and_at_an_interface():
    fixed = np.full((11, 3), np.nan)
    fixed[2], fixed[3], fixed[8] = 0, 0, 1
    plates = tk.poisson(np.zeros((11, 3)), boundary="insulating", fixed=fixed)
    assert_allclose(plates.field()[:, 1, 0], [0, 0, 0, *[-0.2] * 6, 0, 0], atol=1e-9)
    layers = across(np.repeat([4.0, 1], 5)[:, None] * np.ones(3), 0.1)
    assert_allclose(layers.field()[:, 1, 0], np.repeat([-0.4, -1.6], 5))


@pytest.mark.parametrize(("grid", "count"), [("cell", 4), ("node", 5)])
def test_energy_and_charge_reach_the_walls(grid, count):
    result = tk.poisson(np.zeros((count, 4)), boundary=[(0, tk.Neumann(1)), "periodic"], grid=grid)
    assert result.energy() == pytest.approx(8)
    assert_allclose(result.wall_charges(0), [(-4, 4), (0, 0)], atol=1e-9)


@pytest.mark.parametrize("grid", ["node", "cell"])
def test_the_walls_take_up_all_of_the_source(device, grid):
    f = np.ones((21, 21) if grid == "node" else (20, 20))
    result = tk.poisson(f, 1 / 20, grid=grid, device=device)
    assert_allclose(result.wall_charges(f, device=device), -0.25, rtol=1e-8)


def test_the_heat_into_a_fin_converges_at_second_order():
    def fin(cells):
        faces = [(1, "insulating"), "periodic"]
        return tk.poisson(np.zeros((cells + 1, 4)), (1 / cells, 0.25), screening=100, boundary=faces)

    coarse, fine = (fin(cells).wall_charges(0)[0][0] - 10 * np.tanh(10) for cells in (40, 80))
    assert coarse / fine == pytest.approx(4, rel=0.01)
    with pytest.raises(ValueError, match="give the f that was solved for"):
        fin(4).wall_charges()


def test_a_graded_radial_grid_converges_at_second_order():
    def error(count):
        """u = exp(-r^2) sin z, with a Robin face at r = 2."""
        r, z = 2 * np.linspace(0, 1, count)[:, None] ** 1.5, np.linspace(0, np.pi, count)
        exact = np.exp(-(r**2)) * np.sin(z)
        faces = [(0, tk.Robin(3, 1, -exact[-1])), 0]
        options = {"boundary": faces, "coordinates": "axisymmetric", "screening": 2}
        return np.abs(
            tk.poisson((7 - 4 * r**2) * exact, [np.diff(r[:, 0]), z[1]], **options).potential - exact
        ).max()

    assert error(33) / error(65) == pytest.approx(4, rel=0.15)


def test_a_charge_in_free_space(device):
    f = np.zeros((17, 21, 19))
    f[8, 10, 9] = 1
    result = tk.poisson(f, boundary="open", device=device)
    # Watson's integral gives the potential at a lattice's own source, and far away Coulomb's law holds.
    assert result.potential[8, 10, 9] == pytest.approx(0.2527310, rel=2e-5)
    assert result.potential[0, 0, 0] == pytest.approx(1 / (4 * np.pi * np.linalg.norm([8, 10, 9])), rel=2e-3)
    assert result.energy() == pytest.approx(result.potential[8, 10, 9] / 2, rel=2e-5)
    assert result.charge(np.ones(f.shape)) == pytest.approx(1, rel=5e-4)


def test_open_faces_in_a_plane_and_round_an_axis():
    f = np.zeros((41, 41))
    f[20, 20] = 1
    screened = tk.poisson(f, boundary="open", screening=0.01).potential
    assert screened[0, 20] == pytest.approx(k0(2) / (2 * np.pi), rel=1e-2)
    bare = tk.poisson(f, boundary="open").potential
    assert bare[10, 20] - bare[0, 20] == pytest.approx(np.log(2) / (2 * np.pi), rel=5e-3)
    disc = np.full((100, 3), np.nan)
    disc[:80, 1] = 1
    result = tk.poisson(
        np.zeros(disc.shape), 1 / 80, boundary="open", grid="cell", coordinates="axisymmetric", fixed=disc
    )
    # The disc's sharp edge costs an error of first order.
    assert result.charge(disc == 1) == pytest.approx(8, rel=1.5e-2)


def test_jacobi_sweeps_reach_the_same_solution(device):
    options = {
        "spacing": [np.linspace(1, 2, 6), 1.0],
        "screening": 0.5,
        "boundary": tk.Robin(1, 1, 2),
        "device": device,
    }
    f = np.ones((7, 70))
    assert_allclose(
        tk.poisson(f, method="jacobi", **options).potential, tk.poisson(f, **options).potential, rtol=1e-8
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"screening": -1}, "screening is -1"),
        ({"screening": -np.eye(4, 5)}, "screening holds -1"),
        ({"permittivity": tk.Faces(np.ones((3, 5)), -np.ones((4, 4)))}, "permittivity holds -1"),
        ({"permittivity": tk.Faces(np.ones((4, 5)), np.ones((4, 4)))}, "along axis 0; it must be 3x5"),
        ({"permittivity": tk.Faces(np.ones((3, 5)))}, "one for each of 2 axes"),
        ({"boundary": tk.Robin(1, -1)}, "opposite signs"),
        ({"spacing": [np.ones(4), 1]}, "give 3, one for each interval"),
        ({"spacing": [[1, 0, 1], 1]}, "spacing is 0"),
        ({"spacing": [[1e-20, 1, 1e20], 1]}, "span a ratio"),
        ({"coordinates": "axisymmetric", "boundary": "periodic"}, "periodic"),
        ({"coordinates": "polar"}, "coordinates is 'polar'"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        tk.poisson(np.zeros((4, 5)), **options)


def test_the_walls_of_a_single_cell_need_their_own_faces():
    f, along = np.ones((1, 5)), np.full((1, 4), 1e-11)
    with pytest.raises(ValueError, match="no faces along axis 0"):
        tk.poisson(f, grid="cell", permittivity=tk.Faces(np.empty((0, 5)), along))
    found = tk.poisson(f, grid="cell", permittivity=tk.Faces(np.full((2, 5), 1e-11), along))
    assert_allclose(found.potential, tk.poisson(f, grid="cell", permittivity=1e-11).potential, rtol=1e-7)
