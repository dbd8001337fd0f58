import h5py
import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import cluster


def bodies(path):
    table = np.loadtxt(path)[:, -7:]
    return table[:, 1:4], table[:, 4:], table[:, 0]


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


@pytest.mark.parametrize(("integrator", "order"), [("euler", 1), ("leapfrog", 2)])
def test_order_of_accuracy(integrator, order):
    def error(dt):
        simulation = tk.Simulation(
            [[0, 0, 0], [1, 0, 0]], [[0, 0, 0], [0, 1, 0]], [1, 0], integrator=integrator
        )
        simulation.run(until=1.2345, dt=dt)
        assert simulation.time == 1.2345
        return np.linalg.norm(simulation.positions[1] - [np.cos(1.2345), np.sin(1.2345), 0])

    assert np.log2(error(0.002) / error(0.001)) == pytest.approx(order, abs=0.02)


def test_the_pericentre_stays_put():
    simulation = tk.Simulation([[0, 0, 0], [0.5, 0, 0]], [[0, 0, 0], [0, 3**0.5, 0]], [1, 0])
    simulation.run(until=6 * np.pi, dt=2e-4)
    assert_allclose(simulation.positions[1], [0.5, 0, 0], atol=1e-4)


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


def test_the_figure_eight_closes(data):
    start = bodies(data / "particles/published_figure8.txt")
    simulation = tk.Simulation(*start)
    assert simulation.energy() == pytest.approx(-1.28714199563, abs=1e-11)
    simulation.run(until=6.32591398292621, dt=1e-4)
    assert_allclose(simulation.positions, start[0], atol=1e-7)


def test_energies_of_real_clusters(device, data):
    assert tk.Simulation(
        *bodies(data / "particles/nbabel_input1k.txt"), device=device
    ).energy() == pytest.approx(-0.25, abs=1e-12)
    king = np.fromfile(data / "particles/king_soft.tipsy", ">f4", offset=32).reshape(-1, 9)
    _, potentials = tk.gravity(king[:, 1:4], king[:, 0], softening=0.20421657, potential=True, device=device)
    assert king[:, 0].astype(float) @ potentials / 2 == pytest.approx(-64.261875, rel=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_checkpoint_continues_with_the_same_bits(on, tmp_path, dtype):
    options = {"softening": 0.05, "G": 2, "damping": 0.999}
    unbroken, broken = (
        tk.Simulation(*cluster(30, dtype), **options),
        tk.Simulation(*cluster(30, dtype), **options),
    )
    unbroken.run(50, 2**-7)
    broken.run(20, 2**-7)
    broken.save(tmp_path / "state.h5")
    resumed = tk.Simulation.load(tmp_path / "state.h5", **on)
    resumed.run(30, 2**-7)
    assert resumed.time == unbroken.time
    assert_array_equal([resumed.positions, resumed.velocities], [unbroken.positions, unbroken.velocities])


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
        ({"damping": 0.5, "integrator": "leapfrog"}, "use euler"),
    ],
)
def test_bad_input_is_named(device, changes, words):
    sound = {"positions": np.eye(3)[:2], "velocities": np.zeros((2, 3)), "masses": [1, 1], "device": device}
    with pytest.raises(ValueError, match=words):
        tk.Simulation(**{**sound, **changes}).run(1, 0.1)
