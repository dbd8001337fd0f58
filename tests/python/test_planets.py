"""The choice of integrator, Wisdom-Holman, orbital elements, samples and MEGNO."""

import numpy as np
import pytest
import scipy.optimize
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from planets import INTEGRATORS, WH, run, solar_systems, state

ARCSECOND = np.pi / 180 / 3600


def chosen(positions, velocities, masses, **options):
    simulation = tk.Simulation(positions, velocities, masses, **options)
    simulation.run(1)
    return simulation.integrator


@pytest.mark.parametrize(("tracers", "orbits"), [(1, 400), (47, 400), (5000, 10)])
def test_tracers_do_not_move_a_pericentre(tracers, orbits):
    far = np.linspace(100, 200, tracers)
    bodies = tk.from_elements([1, 1.66e-7, *0 * far], [1, *far], [0.2056, *0 * far], omega=1, M=[0, *far])
    simulation = run(bodies, 2 * np.pi * orbits)
    assert simulation.integrator == "radau"
    assert abs(simulation.elements().omega[0] - 1) < 1e-6 * ARCSECOND


def test_auto_chooses_by_the_system():
    disc = np.linspace(1, 30, 300)
    assert chosen(*tk.from_elements([1, *[1e-6] * 300], disc, M=7 * disc)) == "radau"
    assert chosen(*tk.colliding_discs(300)) == "radau"
    assert chosen(*tk.colliding_discs(300), softening=0.05) == "hermite"
    for stars, planets, softening, expected in (
        (12, 0, 0, "radau"),
        (13, 0, 0, "hermite"),
        (12, 30, 0, "radau"),
        (48, 0, 0.01, "radau"),
        (49, 0, 0.01, "hermite"),
    ):
        positions, velocities, masses = tk.plummer_sphere(400)
        masses[stars:] *= 1e-3
        masses[stars + planets :] = 0
        assert chosen(positions, velocities, masses, softening=softening) == expected


def test_an_eccentric_binary_in_a_small_cluster_keeps_its_energy():
    binary, (far, speeds, _) = tk.from_elements([1, 1], 1, 0.999, M=np.pi), tk.plummer_sphere(100)
    bodies = np.vstack([binary[0], 1e5 * far + 1e6]), np.vstack([binary[1], speeds / 30]), np.ones(102)
    simulation = run(bodies, 10 * 2 * np.pi / 2**0.5)
    assert simulation.elements().a[0] == pytest.approx(1, rel=1e-9)


def test_radau_shortens_a_step_whose_sweeps_do_not_settle():
    """The pair's time scale leaves out the strong relativistic term, so the chosen step is too long."""
    bodies = tk.from_elements([1, 1e-3], 1)
    bodies.velocities[:] *= 1e-3
    simulation = tk.Simulation(*bodies, relativity=0.2, step_factor=4)
    energy = simulation.energy()
    simulation.run(1)
    assert 0 < simulation.time < 0.8 / 4
    assert simulation.energy() == pytest.approx(energy, rel=1e-6)


def kepler_position(a, e, time):
    """From the pericentre, for G m = 1."""
    mean = time / abs(a) ** 1.5
    if e < 1:
        angle = scipy.optimize.brentq(lambda x: x - e * np.sin(x) - mean, mean - 1, mean + 1, xtol=1e-300)
        return [a * (np.cos(angle) - e), a * (1 - e * e) ** 0.5 * np.sin(angle), 0]
    angle = scipy.optimize.brentq(lambda x: e * np.sinh(x) - x - mean, -50, 50, xtol=1e-300)
    return [a * (np.cosh(angle) - e), -a * (e * e - 1) ** 0.5 * np.sinh(angle), 0]


@pytest.mark.parametrize("dt", [0.013, 0.9, -0.9, 37.0])
@pytest.mark.parametrize("e", [0, 0.3, 0.9, 0.9999, 1.0001, 1.5, 30])
@pytest.mark.parametrize("mass", [0, 0.3])
def test_two_bodies_follow_keplers_equation_with_any_step(e, dt, mass):
    a, until = 1.1 if e < 1 else -1.1, np.copysign(100, dt)
    simulation = run(tk.from_elements([1 - mass, mass], a, e), until, dt, **WH)
    expected = kepler_position(a, e, until)
    # The energy of a nearly parabolic orbit is the small difference of large ones.
    tolerance = np.linalg.norm(expected) * 3e-11 / min(abs(1 - e), 1)
    assert_allclose(simulation.positions[1] - simulation.positions[0], expected, rtol=0, atol=tolerance)


def test_a_parabola_and_a_straight_fall():
    parabola = run(([[0, 0, 0], [2, 0, 0]], [[0, 0, 0], [0, 1, 0]], [1, 0]), 16 / 3, 1, **WH)
    assert_allclose(parabola.positions[1], [0, 4, 0], rtol=0, atol=1e-13)
    fall = run(([[0, 0, 0], [2, 0, 0]], np.zeros((2, 3)), [1, 0]), np.pi / 2 + 1, 0.3, **WH)
    assert_allclose(fall.positions[1], [1, 0, 0], rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("e", "dt", "steps"), [(0.1, 0.21, 100_000), (0.9, 0.21, 100_000), (0.5, 2.1, 20_000)]
)
def test_the_kepler_solver_is_unbiased(e, dt, steps):
    phases = np.linspace(0, 6, 128)[:, None]
    simulation = tk.Simulation(*tk.from_elements([1, 1e-3], 1.13, e, 0.3, 1, 2, phases), **WH)
    energy = simulation.energy()
    simulation.run(steps, dt)
    errors = simulation.energy() / energy - 1
    assert errors.std() < 3e-12
    assert abs(errors.mean()) < 4 * errors.std() / len(errors) ** 0.5


def test_the_energy_does_not_drift_in_ten_million_steps():
    giants = tk.from_elements([1, 9.55e-4, 2.86e-4], [5.2, 9.54], [0.048, 0.054], [0.02, 0.04], M=[0, 2])
    simulation = tk.Simulation(*giants, **WH)
    energy, errors = simulation.energy(), []
    for _ in range(1000):
        simulation.run(10_000, 0.5)
        errors.append(simulation.energy() / energy - 1)
    assert np.abs(errors).max() < 2e-10
    assert abs(np.mean(errors[:200]) - np.mean(errors[-200:])) < 5e-12


def test_the_corrector_leaves_an_error_in_the_square_of_the_masses(on):
    def error(mass):
        bodies = tk.from_elements([1, mass, mass], [1, 1.9], 0.05, [0, 0.1], M=[0, 2])
        return np.abs(state(run(bodies, 30.05, 0.2, **WH, **on)) - state(run(bodies, 30.05))).max()

    assert error(1e-4) < 1e-8
    assert error(1e-3) / error(1e-4) == pytest.approx(100, rel=0.3)


def test_bodies_may_come_in_any_order_and_frame_and_with_tracers(on):
    positions, velocities, masses = solar_systems(tracers=[0.25, 2.7, 3.1, 14, 45])
    order = np.random.default_rng(1).permutation(len(masses))
    bodies = positions[order] + 3, velocities[order] - 0.5, masses[order]
    found = run(bodies, 20, 0.02, **WH, **on)
    assert_allclose(state(found), state(run(bodies, 20)), rtol=0, atol=2e-10)
    massive = bodies[2] > 0
    assert_array_equal(state(run([each[massive] for each in bodies], 20, 0.02, **WH)), state(found)[massive])


def test_it_agrees_with_rebounds_whfast():
    rebound = pytest.importorskip("rebound")
    bodies, peer = solar_systems(), rebound.Simulation()
    for (x, y, z), (vx, vy, vz), m in zip(*bodies, strict=True):
        peer.add(m=m, x=x, y=y, z=z, vx=vx, vy=vy, vz=vz)
    peer.integrator, peer.dt = "whfast", 0.04
    peer.integrator.corrector, peer.integrator.safe_mode = 11, 0
    peer.steps(5000)
    peer.synchronize()
    ours = run(bodies, 200, 0.04, **WH)
    assert_allclose(ours.positions, [each.xyz for each in peer.particles], rtol=0, atol=2e-10)
    for name, found in ours.elements(jacobi=True)._asdict().items():
        assert_allclose(
            found,
            [getattr(each, name) % (2 * np.pi if name != "a" else 99) for each in peer.orbits()],
            atol=1e-7,
        )


def test_where_wisdom_holman_stops_changes_nothing(on):
    bodies = solar_systems(tracers=[2.5])
    broken = tk.Simulation(*bodies, **WH, **on)
    for until in (0.01, 0.02, 1.234, 1.4, 5):
        broken.run(until=until, dt=0.07)
        assert broken.time == until
        broken.energy()
    assert_array_equal(state(broken), state(run(bodies, 5, 0.07, **WH)))
    broken.run(until=0, dt=-0.07)
    assert_allclose(broken.positions, bodies.positions, rtol=0, atol=1e-8)


@pytest.mark.parametrize("jacobi", [False, True])
def test_elements_read_back(jacobi):
    rng = np.random.default_rng(2)
    e = rng.choice([1e-3, 0.3, 0.7, 0.999, 1.001, 4], (50, 4))
    given = (
        np.sign(1 - e) * rng.uniform(1, 9, e.shape),
        e,
        *rng.uniform(0.1, 3, (4, *e.shape)) * [[[1]], [[2]], [[2]], [[2]]],
    )
    simulation = tk.Simulation(*tk.from_elements([2, 0.1, 0, 0.02, 1e-5], *given, G=3, jacobi=jacobi), G=3)
    assert_allclose(simulation.elements(jacobi=jacobi), given, rtol=1e-9)
    assert_allclose(simulation.momentum(), 0, atol=1e-14)


def test_elements_mean_what_they_should():
    positions, velocities, _ = tk.from_elements([4, 0], 2, 0.5, np.pi / 2, np.pi / 2, np.pi / 2, np.pi)
    assert_allclose([positions[1], velocities[1]], [[0, 0, -3], [0, (2 / 3) ** 0.5, 0]], atol=1e-15)
    for inc in (0, np.pi):
        circle = tk.from_elements([1, 0], 1.7, 0, inc, M=1)
        again = tk.from_elements([1, 0], *tk.Simulation(*circle).elements())
        assert_allclose(again[:2], circle[:2], atol=1e-14)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"e": -0.1}, "e of body 1 is -0.1"),
        ({"e": [0, 1]}, "e of body 2 is 1, and a parabola"),
        ({"e": [[0, 0], [1.5, 0]]}, "a of body 1 of system 1 is 1 and e is 1.5"),
        ({"a": [1, -2]}, "a of body 2 is -2"),
        ({"M": np.nan}, "M of body 1 is nan"),
        ({"a": [1, 2, 3]}, r"must broadcast with \(2,\)"),
        ({"masses": [1, 1], "a": [1, 2]}, "elements for 2 orbits"),
        ({"masses": [0, 1, 1]}, "central body must have mass"),
        ({"masses": [1, -1, 1]}, r"masses\[1\] holds -1"),
        ({"G": 0}, "G is 0"),
    ],
)
def test_impossible_elements_are_named(changes, words):
    with pytest.raises(ValueError, match=words):
        tk.from_elements(**{"masses": [1, 0, 0], "a": [1, 2], **changes})


@pytest.mark.parametrize("count", [(), (3,)])
@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS)
def test_samples_are_what_runs_to_those_times_give(device, integrator, dt, count):
    bodies, times = solar_systems(*count), [0, 0.333, 0.333, 0.7, 2.01]
    simulation = tk.Simulation(*bodies, integrator=integrator, device=device)
    samples = simulation.sample(times, dt)
    assert (samples.shape, simulation.time) == ((5, *count, 9, 6), 0)
    assert_array_equal(samples[0], state(simulation))
    for time, found in zip(times[1:], samples[1:], strict=True):
        assert_array_equal(found, state(run(bodies, time, dt, integrator=integrator)))
    simulation.run(3, dt)
    assert_array_equal(simulation.sample([2.01])[0], samples[-1])
    with pytest.raises(ValueError, match=r"times\[1\] is 2, which turns back from 3"):
        simulation.sample([3, 2, 4])


@pytest.mark.parametrize(("integrator", "dt"), [("wisdom-holman", 0.1), ("radau", None)])
def test_megno_tells_order_from_chaos(integrator, dt):
    """The second pair is at the edge of the 5:3 resonance, but too far apart to meet."""
    bodies = tk.from_elements([1, 1e-3, 1e-3], [[1, 2.3], [1, 1.4]], 0.05, omega=[0, 1], M=[0, np.pi])
    simulation = run(bodies, 3000, dt, integrator=integrator)
    early = simulation.megno()
    simulation.run(until=12_000, dt=dt)
    regular, chaotic = simulation.megno()
    assert regular == pytest.approx(2, abs=0.05)
    assert chaotic > 2 * early[1] > 8
    alone = run([each[1] for each in bodies], 12_000, dt, integrator=integrator)
    assert alone.megno() == chaotic
    assert_array_equal(state(alone), state(simulation)[1])


def test_megno_says_what_it_cannot_do(tmp_path):
    bodies = solar_systems()
    assert np.isnan(tk.Simulation(*bodies).megno())
    with pytest.raises(ValueError, match="use wisdom-holman or radau"):
        run(bodies, 1, 0.01).megno()
    with pytest.raises(ValueError, match="leave out dt"):
        run(bodies, 1, 0.3, integrator="radau").megno()
    run(bodies, 1).save(tmp_path / "state.h5")
    with pytest.raises(ValueError, match="ensemble of one"):
        tk.Simulation.load(tmp_path / "state.h5").megno()


@pytest.mark.parametrize("count", [(), (3,)])
@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS)
def test_setting_the_state_starts_afresh(device, integrator, dt, count):
    simulation = run(solar_systems(*count), 1, dt, integrator=integrator, device=device)
    steps, masses = simulation.steps, np.array([1.1, 0, *[1e-5] * 7])
    simulation.velocities = velocities = simulation.velocities + 0.01
    simulation.masses = masses
    simulation.positions = positions = 1.01 * simulation.positions
    assert (simulation.time, simulation.steps) == (1, steps)
    simulation.run(until=2, dt=dt)
    assert_array_equal(
        state(simulation), state(run((positions, velocities, masses), 2, dt, integrator=integrator, time=1))
    )

    simulation.move_to_centre_of_mass()
    assert_allclose(masses @ state(simulation), 0, atol=1e-15)
    kept = state(simulation)
    for name, value, words in (
        ("positions", np.nan * positions, "holds nan"),
        ("masses", [1], "one for each body"),
    ):
        with pytest.raises(ValueError, match=words):
            setattr(simulation, name, value)
    assert_array_equal(state(simulation), kept)
