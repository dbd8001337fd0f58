import h5py
import numpy as np
import pytest
import scipy.optimize
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import cluster


def bodies(path):
    table = np.loadtxt(path)[:, -7:]
    return table[:, 1:4], table[:, 4:], table[:, 0]


def test_euler_kicks_then_damps_then_drifts(on):
    positions, velocities, masses = cluster(20, np.float64)
    simulation = tk.Simulation(positions, velocities, masses, softening=0.1, damping=0.9, **on)
    simulation.run(20, 0.01)
    for _ in range(20):
        offsets = positions[None] - positions[:, None]
        pulls = (masses / ((offsets**2).sum(axis=-1) + 0.01) ** 1.5)[..., None] * offsets
        velocities = 0.9 * (velocities + 0.01 * pulls.sum(axis=1))
        positions = positions + 0.01 * velocities
    assert simulation.integrator == "euler"
    assert_allclose(simulation.positions, positions, rtol=0, atol=1e-14)


def kepler_orbit(**options):
    """At the pericentre, with a = 1, e = 0.5 and a period of 2 pi."""
    return tk.Simulation([[0, 0, 0], [0.5, 0, 0]], [[0, 0, 0], [0, 3**0.5, 0]], [1, 0], **options)


def kepler_error(simulation):
    anomaly = scipy.optimize.newton(
        lambda angle: angle - np.sin(angle) / 2 - simulation.time, simulation.time, tol=1e-14
    )
    return np.linalg.norm(simulation.positions[1] - [np.cos(anomaly) - 0.5, 0.75**0.5 * np.sin(anomaly), 0])


@pytest.mark.parametrize(
    ("integrator", "order", "dt"), [("euler", 1, 0.001), ("leapfrog", 2, 0.001), ("hermite", 4, 0.002)]
)
def test_order_of_accuracy(integrator, order, dt):
    def error(step):
        simulation = kepler_orbit(integrator=integrator)
        simulation.run(until=1.2345, dt=step)
        assert simulation.time == 1.2345
        return kepler_error(simulation)

    assert np.log2(error(2 * dt) / error(dt)) == pytest.approx(order, abs=0.05)


def test_radau_is_of_fifteenth_order():
    def error(dt):
        simulation = tk.Simulation([[0, 0, 0], [1, 0, 0]], [[0, 0, 0], [0, 1, 0]], [1, 0], integrator="radau")
        simulation.run(until=12, dt=dt)
        return np.linalg.norm(simulation.positions[1] - [np.cos(12), np.sin(12), 0])

    assert np.log(error(2) / error(1.5)) / np.log(2 / 1.5) == pytest.approx(15, abs=1.5)


@pytest.mark.parametrize(("integrator", "tolerance"), [("radau", 1e-13), ("hermite", 1e-4)])
def test_the_pericentre_stays_put_forwards_and_backwards(device, integrator, tolerance):
    simulation = kepler_orbit(integrator=integrator, device=device)
    for until in (4 * np.pi, 1.0, -2 * np.pi):
        simulation.run(until=until)
        assert simulation.time == until
        assert kepler_error(simulation) < tolerance


def test_auto_chooses_by_dt_damping_and_number():
    def chosen(count, dt=None, **options):
        simulation = tk.Simulation(*cluster(count), **options)
        simulation.run(1, dt)
        return simulation.integrator

    choices = chosen(5), chosen(100), chosen(5, 0.1), chosen(5, 0.1, damping=0.9)
    assert choices == ("radau", "hermite", "leapfrog", "euler")
    for options in ({"method": "tree"}, {"damping": 0.9}, {"integrator": "leapfrog"}):
        with pytest.raises(ValueError, match="give dt"):
            chosen(5, **options)


@pytest.mark.parametrize("integrator", ["radau", "hermite"])
def test_a_collision_is_an_error_that_names_the_bodies(device, integrator):
    simulation = tk.Simulation(
        [[1, 1, 1], [-1, -1, -1]], np.zeros((2, 3)), [1, 1], integrator=integrator, device=device
    )
    with pytest.raises(ValueError, match=r"step of body 0 collapses at time 5\.06.*body 1 is"):
        simulation.run(until=10)
    assert np.abs(simulation.positions).max() < 1e-6


@pytest.mark.parametrize(("count", "until"), [(30, 4), (1500, 1 / 16)])
def test_many_block_steps_have_the_same_bits(on, count, until):
    positions, velocities, masses = tk.plummer_sphere(count)
    masses[5::7] = 0
    options = {"softening": 0.01, "integrator": "hermite", "external": tk.Plummer(1, 2)}
    found, expected = (
        tk.Simulation(positions, velocities, masses, **options, **where) for where in (on, {"device": "cpu"})
    )
    for simulation in (found, expected):
        simulation.run(until=until)
    assert found.steps == expected.steps
    assert_array_equal(found.velocities, expected.velocities)


def test_a_block_step_that_fails_is_not_taken(on):
    bodies = [[1, 1, 1], [-1, -1, -1], [0, 0, 0]], np.zeros((3, 3)), [1, 1, 0]
    found, expected = (
        tk.Simulation(*bodies, softening=[0, 0, 1], integrator="hermite", **where)
        for where in (on, {"device": "cpu"})
    )
    for simulation in (found, expected):
        with pytest.raises(ValueError, match="step of body 0 collapses"):
            simulation.run(until=10)
    assert (found.time, found.steps) == (expected.time, expected.steps)
    assert_array_equal(found.snapshot().history, expected.snapshot().history)


@pytest.mark.parametrize("integrator", ["radau", "hermite"])
def test_a_body_on_which_the_forces_cancel_stalls_nothing(integrator):
    angles = np.arange(7) * 2 * np.pi / 7
    ring = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(7)])
    positions = np.vstack([[0, 0, 0], ring])
    simulation = tk.Simulation(
        positions + 0.1, np.cross([0, 0, 1], positions), [1, *[1e-3] * 7], integrator=integrator
    )
    simulation.run(steps=20000, until=6)
    assert simulation.time == 6


@pytest.mark.parametrize("integrator", ["leapfrog", "radau", "hermite"])
@pytest.mark.parametrize("count", [0, 1])
def test_free_bodies(device, integrator, count):
    simulation = tk.Simulation(
        np.zeros((count, 3)), np.ones((count, 3)), np.ones(count), integrator=integrator, device=device
    )
    simulation.run(until=3, dt=0.5 if integrator == "leapfrog" else None)
    assert (simulation.time, simulation.positions.tolist(), simulation.energy()) == (
        3,
        [[3, 3, 3]] * count,
        1.5 * count,
    )


@pytest.mark.parametrize(("integrator", "tolerance"), [("radau", 1e-14), ("hermite", 1e-5)])
def test_what_is_conserved_with_tracers_and_a_softening_each(device, integrator, tolerance):
    positions, velocities, masses = cluster(12, np.float64)
    masses[::4] = 0
    simulation = tk.Simulation(
        positions,
        velocities,
        masses,
        softening=np.linspace(0.02, 0.2, 12),
        G=2,
        integrator=integrator,
        device=device,
    )
    energy = simulation.energy()
    simulation.run(until=0.5)
    assert simulation.energy() == pytest.approx(energy, abs=tolerance)
    assert_allclose(simulation.momentum(), masses @ velocities, rtol=0, atol=tolerance)
    assert_allclose(
        simulation.angular_momentum(), masses @ np.cross(positions, velocities), rtol=0, atol=tolerance
    )


def test_si_units_in_float32(on):
    au, sun, G = 1.495978707e11, 1.98847e30, 6.6743e-11
    speed = (G * sun / au) ** 0.5

    def orbit(length, mass, velocity, constant):
        state = np.float32([[[0, 0, 0], [length, 0, 0]], [[0, 0, 0], [0, velocity, 0]]])
        simulation = tk.Simulation(*state, np.float32([mass, 3e-6 * mass]), G=constant, **on)
        simulation.run(300, 0.01 * length / velocity)
        return simulation.positions / length

    assert_allclose(orbit(au, sun, speed, G), orbit(1, 1, 1, 1), atol=1e-4)
    galaxies = np.float32([[0, 0, 0], [2e22, 0, 0]])
    assert_allclose(
        tk.gravity(galaxies, [2e42, 4e42], G=G, **on)[:, 0], [G * 4e42 / 4e44, -G * 2e42 / 4e44], rtol=1e-6
    )


def test_benchmarks_game(on, data):
    positions, velocities, masses = bodies(data / "particles/published_benchmarks_game.txt")
    masses, velocities = masses * 4 * np.pi**2, velocities * 365.24
    velocities[0] = -(masses @ velocities) / masses[0]
    simulation = tk.Simulation(positions, velocities, masses, integrator="euler", **on)
    assert simulation.energy() == pytest.approx(-0.169075164, abs=1e-9)
    simulation.run(1000, 0.01)
    assert simulation.energy() == pytest.approx(-0.169087605, abs=1e-9)


def in_the_plane(rows):
    """Positions and velocities from rows of x, y, vx and vy."""
    return [np.pad(pairs, [(0, 0), (0, 1)]) for pairs in np.hsplit(np.array(rows, float), 2)]


def test_the_figure_eight_closes(device):
    """Chenciner and Montgomery's orbit, with Simó's initial conditions and period."""
    x, y, vx, vy = 0.97000435669734, -0.24308753153583, 0.46620368572052, 0.43236573046051
    start = in_the_plane([[x, y, vx, vy], [-x, -y, vx, vy], [0, 0, -2 * vx, -2 * vy]])
    simulation = tk.Simulation(*start, [1, 1, 1], device=device)
    assert simulation.energy() == pytest.approx(-1.28714199563, abs=1e-11)
    simulation.run(until=6.32591398292621)
    assert_allclose(simulation.positions, start[0], rtol=0, atol=1e-11)


def test_the_pleiades(device):
    """The problem PLEI of the Test Set for IVP Solvers, and its reference solution at time 3."""
    start = [
        [3, 3, 0, 0],
        [3, -3, 0, 0],
        [-1, 2, 0, 0],
        [-3, 0, 0, -1.25],
        [2, 0, 0, 1],
        [-2, -4, 1.75, 0],
        [2, 4, -1.5, 0],
    ]
    end = [
        [0.3706139143970502, -3.943437585517392, 3.417003806314313, -3.741244961234010],
        [3.237284092057233, -3.271380973972550, 1.354584501625501, 0.3773459685750630],
        [-3.222559032418324, 5.225081843456543, -2.590065597810775, 0.9386858869551073],
        [0.6597091455775310, -2.590612434977470, 2.025053734714242, 0.3667922227200571],
        [0.3425581707156584, 1.198213693392275, -1.155815100160448, -0.3474046353808490],
        [1.562172101400631, -0.2429682344935824, -0.8072988170223021, 2.344915448180937],
        [-0.7003092922212495, 1.091449240428980, 0.5952396354208710, -1.947020434263292],
    ]
    simulation = tk.Simulation(*in_the_plane(start), np.arange(1, 8), device=device)
    simulation.run(until=3)
    assert_allclose([simulation.positions, simulation.velocities], in_the_plane(end), rtol=0, atol=1e-10)


def test_the_outer_solar_system(data):
    simulation = tk.Simulation(
        *bodies(data / "particles/published_outer_solar_system.txt"), G=2.95912208286e-4
    )
    energy = simulation.energy()
    simulation.run(until=200_000)
    assert abs(simulation.energy() / energy - 1) < 1e-13
    assert_allclose(simulation.positions[1], [2.61107957, -5.07952550, -2.24472068], rtol=0, atol=1e-8)


def test_the_pythagorean_problem():
    simulation = tk.Simulation([[1, 3, 0], [-2, -1, 0], [1, -1, 0]], np.zeros((3, 3)), [3, 4, 5])
    simulation.run(until=10)
    assert_allclose(simulation.positions[0, :2], [0.77848041, 0.14139230], rtol=0, atol=1e-8)
    simulation.run(until=80)
    three, four, five = simulation.positions
    assert np.linalg.norm(four - five) < 1.2 < 25 < np.linalg.norm(three)


def test_a_cluster_of_1024(device, data):
    simulation = tk.Simulation(*bodies(data / "particles/nbabel_input1k.txt"), device=device)
    simulation.run(until=1)
    assert simulation.energy() == pytest.approx(-0.25, rel=1e-6)


def test_energies_of_real_clusters(device, data):
    assert tk.Simulation(
        *bodies(data / "particles/nbabel_input1k.txt"), device=device
    ).energy() == pytest.approx(-0.25, abs=1e-12)
    king = np.fromfile(data / "particles/king_soft.tipsy", ">f4", offset=32).reshape(-1, 9)
    _, potentials = tk.gravity(king[:, 1:4], king[:, 0], softening=0.20421657, potential=True, device=device)
    assert king[:, 0].astype(float) @ potentials / 2 == pytest.approx(-64.261875, rel=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("options", "dt"),
    [
        ({"damping": 0.999}, 0.007),
        ({"method": "tree"}, -0.007),
        ({"method": "tree"}, None),
        ({"integrator": "hermite"}, None),
        ({"integrator": "hermite"}, 0.007),
        ({"integrator": "radau"}, None),
    ],
    ids=str,
)
def test_checkpoints_and_reading_the_state_change_no_bit(on, tmp_path, dtype, options, dt):
    start = {"softening": np.linspace(0.05, 0.1, 40), "G": 2, "time": 0.1, **options}
    unbroken, broken = (tk.Simulation(*cluster(40, dtype), **start) for _ in range(2))
    until = -0.1 if dt and dt < 0 else 0.3
    unbroken.run(until=until, dt=dt)
    broken.run(7, dt, until=until)
    broken.energy()
    if dt is None:
        broken.run(until=0.25)
    broken.save(tmp_path / "state.h5")
    resumed = tk.Simulation.load(tmp_path / "state.h5", **on)
    assert_array_equal(resumed.positions, broken.positions)
    resumed.run(until=until, dt=dt)
    assert (resumed.time, resumed.steps, resumed.energy()) == (until, unbroken.steps, unbroken.energy())
    assert_array_equal([resumed.positions, resumed.velocities], [unbroken.positions, unbroken.velocities])


@pytest.mark.parametrize(("integrator", "dt"), [("leapfrog", 1e-3), ("hermite", None), ("radau", None)])
def test_an_interrupted_run_goes_on_with_the_same_bits(device, integrator, dt):
    def interrupt(fraction):
        raise KeyboardInterrupt

    unbroken, broken = (
        tk.Simulation(*cluster(200), softening=0.02, integrator=integrator, device=device) for _ in range(2)
    )
    with tk.settings(progress=interrupt), pytest.raises(KeyboardInterrupt):
        broken.run(until=1e6, dt=dt)
    unbroken.run(broken.steps + 5, dt)
    broken.run(5, dt)
    assert_array_equal(broken.velocities, unbroken.velocities)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_individual_steps_of_the_tree_are_of_second_order(device, dtype):
    positions, velocities, masses = tk.colliding_discs(1500)
    masses[1::7] = 0
    forces = {"softening": np.linspace(0.04, 0.06, 1500), "external": tk.Plummer(1, 5), "device": device}
    exact = tk.Simulation(positions, velocities, masses, integrator="hermite", **forces)
    exact.run(until=0.3)

    def error(factor):
        bodies = positions.astype(dtype), velocities, masses
        simulation = tk.Simulation(*bodies, method="tree", theta=0.3, step_factor=factor, **forces)
        simulation.run(until=0.3)
        steps = simulation.snapshot().history[-1]
        assert (simulation.integrator, len(set(steps)) > 3) == ("leapfrog", True)
        assert_array_equal(np.log2(steps) % 1, 0)
        return np.linalg.norm(simulation.positions - exact.positions, axis=1).mean()

    coarse, fine = error(1), error(0.5)
    assert coarse < 2e-3
    assert coarse / fine == pytest.approx(4, rel=0.25)


def test_individual_steps_keep_the_energy_of_discs_and_restart(on):
    unbroken, broken = (
        tk.Simulation(*tk.colliding_discs(1200), softening=0.05, method="tree", **each) for each in ({}, on)
    )
    energy = unbroken.energy()
    unbroken.run(until=-0.25)
    broken.run(until=-0.1)
    broken = tk.Simulation.from_snapshot(broken.snapshot(), **on)
    broken.run(until=-0.25)
    assert_array_equal(broken.velocities, unbroken.velocities)
    assert unbroken.energy() == pytest.approx(energy, rel=1e-3)


def test_changing_steps_hardly_drifts_the_energy():
    # Tracers of an eccentric orbit, in all phases.
    orbits = tk.from_elements(
        [1, *[0] * 100], [1] * 100, 0.8, M=np.linspace(0, 2 * np.pi, 100, endpoint=False)
    )
    core = {"softening": 0.02, "method": "tree", "external": tk.PointMass(1)}
    simulation = tk.Simulation(*(each[1:] for each in orbits), **core)
    simulation.run(until=20 * np.pi)
    energies = (simulation.velocities**2).sum(axis=1) / 2 - 1 / np.linalg.norm(simulation.positions, axis=1)
    assert energies.mean() == pytest.approx(-0.5, rel=6e-5)


def test_individual_steps_need_every_softening():
    with pytest.raises(ValueError, match=r"softening\[1\] holds 0; the tree chooses its steps"):
        tk.Simulation(*cluster(3), softening=[1, 0, 1], method="tree").run(1)


def test_the_energy_of_many_bodies_comes_from_the_tree():
    by_tree, direct = (
        tk.Simulation(*tk.plummer_sphere(9000), softening=0.01, method=each).energy()
        for each in ("tree", "direct")
    )
    assert 0 < abs(by_tree / direct - 1) < 3e-5


def test_damaged_and_newer_checkpoints_are_refused(tmp_path):
    path = tmp_path / "state.h5"
    positions, velocities, masses = cluster(30)
    tk.Simulation(positions, velocities, masses).save(path)
    sound = path.read_bytes()
    for damaged in (sound[: len(sound) // 2], sound.replace(positions.tobytes(), velocities.tobytes())):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cannot read"):
            tk.Simulation.load(path)
    path.write_bytes(sound)
    with h5py.File(path, "r+") as file:
        file["twinkern"].attrs["format_version"] += 1
    with pytest.raises(ValueError, match="upgrade twinkern"):
        tk.Simulation.load(path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"positions": [[0, 0, 0], [1, np.nan, 0]]}, r"positions\[1\] holds nan"),
        ({"velocities": [[np.inf, 0, 0], [0, 0, 0]]}, r"velocities\[0\] holds inf"),
        ({"positions": np.zeros((2, 3))}, "body 0 and body 1 are at the same point"),
        ({"positions": np.zeros((2, 2))}, "must be N x 3"),
        ({"masses": [1, -2]}, r"masses\[1\] holds -2"),
        ({"masses": [1]}, "one mass for each body"),
        ({"softening": -1}, "softening is -1"),
        ({"softening": [1, -1]}, r"softening\[1\] holds -1"),
        ({"softening": [1, 1, 1]}, "softening is of length 3"),
        ({"velocities": np.zeros((3, 3))}, "velocities is 3x3"),
        ({"method": "tree", "theta": 0}, "theta is 0"),
        ({"method": "tree", "integrator": "radau"}, "use leapfrog"),
        ({"damping": 0.5, "integrator": "leapfrog"}, "use euler"),
    ],
)
def test_bad_input_is_named(device, changes, words):
    sound = {"positions": np.eye(3)[:2], "velocities": np.zeros((2, 3)), "masses": [1, 1], "device": device}
    with pytest.raises(ValueError, match=words):
        tk.Simulation(**{**sound, **changes}).run(1, 0.1)
