"""Ensembles, events and added forces."""

import warnings

import h5py
import numpy as np
import pytest
import twinkern as tk
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from planets import INTEGRATORS, WH, run, solar_systems, state
from twinkern.cases import cluster

quietly = pytest.mark.filterwarnings("ignore:run. (the system has ended|tracers were removed|dt is)")


def assert_same_alone(ensemble, bodies, until, dt, **options):
    states, energies, spins = state(ensemble), ensemble.energy(), ensemble.angular_momentum()
    for i in range(len(states)):
        alone = run([each[i] for each in bodies], until, dt, **options)
        assert_array_equal(states[i], state(alone))
        assert_array_equal([energies[i], *spins[i]], [alone.energy(), *alone.angular_momentum()])
        assert (ensemble.status[i], ensemble.times[i]) == (alone.status, alone.time)
        assert [event._replace(system=0) for event in ensemble.events if event.system == i] == alone.events


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS)
def test_a_system_has_the_same_bits_alone_and_in_an_ensemble(on, integrator, dt, sign):
    bodies = solar_systems(19, tracers=[2.5, 40])
    bodies.masses[::3, 2] = bodies.masses[5, 6] = 0
    until, dt = sign * 1.234, dt and sign * dt
    assert_same_alone(
        run(bodies, until, dt, integrator=integrator, **on), bodies, until, dt, integrator=integrator
    )


@pytest.mark.parametrize(("count", "dt"), [(12, None), (12, 0.01), (1200, 0.01)])
def test_a_softened_cluster_in_a_potential_is_the_same_alone_and_in_an_ensemble(count, dt):
    bodies = [np.stack([each, each[::-1]]) for each in cluster(count, np.float64)]
    options = {
        "softening": np.linspace(0.01, 0.1, count),
        "G": 1.7,
        "external": tk.NFW(3, 2, centre=(1, 0, 0)),
    }
    assert_same_alone(run(bodies, 0.055, dt, **options), bodies, 0.055, dt, **options)


@quietly
@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS)
def test_events_are_the_same_alone_and_in_an_ensemble(on, integrator, dt):
    rng = np.random.default_rng(3)
    masses = [1, 1e-3, 1e-3, 1e-4, 0, 0]
    a = rng.uniform(0.8, 4, (21, 5))
    bodies = tk.from_elements(
        masses, a, rng.uniform(0, 0.7, a.shape), 0.02, *rng.uniform(0, 6, (3, *a.shape))
    )
    options = {
        "integrator": integrator,
        "radii": [0.4, 0.15, 0.15, 0.1, 0, 0],
        "escape": 5.5,
        "relativity": 300,
    }
    ensemble = run(bodies, 15, dt, **options, **on)
    assert {"collision", "merger", "escape"} <= {event.kind for event in ensemble.events}
    assert_same_alone(ensemble, bodies, 15, dt, **options)


@quietly
@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS[:3])
def test_threads_share_the_tracers_of_one_system(on, integrator, dt):
    bodies = solar_systems(tracers=np.linspace(2, 6, 3001))
    found = run(bodies, 0.15, dt, integrator=integrator, escape=31, **on)
    pair = run(
        [np.stack([each, each]) for each in bodies], 0.15, dt, integrator=integrator, escape=31, threads=1
    )
    assert_array_equal(state(found), state(pair)[1])


def outcome(bodies, until, dt, **options):
    simulation = tk.Simulation(*bodies, **options)
    for stop in (until / 3, until):
        simulation.run(until=stop, dt=dt)
    return state(simulation), simulation.times, simulation.status, simulation.steps, simulation.events


@quietly
@pytest.mark.parametrize(("systems", "tracers"), [((), 700), ((5,), 300), ((2,), 40)])
def test_tracers_are_lost_at_their_own_times_however_they_are_shared(on, systems, tracers):
    rng = np.random.default_rng(3)
    a = rng.uniform(0.8, 4, (*systems, 2 + tracers))
    masses = [1, 1e-3, 1e-3, *[0] * tracers]
    bodies = tk.from_elements(
        masses, a, rng.uniform(0, 0.8, a.shape), 0.02, *rng.uniform(0, 6, (3, *a.shape))
    )
    options = {"radii": [0.3, 0.01, 0.01, *[0] * tracers], "escape": 6, **WH}
    found = outcome(bodies, 20, 0.05, **options, **on)
    assert len({event.time for event in found[-1]}) > 3
    assert_equal(found, outcome(bodies, 20, 0.05, **options, device="cpu", threads=1))


@quietly
def test_all_tracers_can_go_in_one_step(on):
    bodies = tk.from_elements([1, *[0] * 5000], np.linspace(2, 3, 5000))
    simulation = run(bodies, 1, 0.1, escape=1, **WH, **on)
    assert ([event.body for event in simulation.events], simulation.time) == (list(range(1, 5001)), 1)


@pytest.mark.parametrize("planets", [1, 5, 20, 100, 300])
@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS[:3])
def test_systems_of_any_size_have_the_same_bits_on_all_devices(on, integrator, dt, planets):
    a = np.geomspace(1, 30, planets) * np.linspace(1, 1.1, 3 if planets > 20 else 70)[:, None]
    bodies = tk.from_elements([1, *[1e-10] * planets], a, 1e-4, M=np.arange(planets))
    found, expected = (
        run(bodies, 0.3, dt, integrator=integrator, **where)
        for where in (on, {"device": "cpu", "threads": 1})
    )
    assert_array_equal(state(found), state(expected))
    if integrator != "leapfrog":
        assert_array_equal(found.megno(), expected.megno())


@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS)
def test_what_another_call_left_in_shared_memory_does_not_matter(device, integrator, dt):
    bodies = solar_systems(500)
    with pytest.raises(ValueError, match="must be finite"):
        tk.gravity(np.full((4096, 3), np.nan), np.ones(4096), device=device)
    found, expected = (run(bodies, 0.2, dt, integrator=integrator, device=each) for each in (device, "cpu"))
    assert not found.events
    assert_array_equal(state(found), state(expected))


@pytest.mark.skipif(not tk.hardware().gpu, reason="needs a GPU")
@pytest.mark.parametrize(
    ("systems", "steps", "faster"), [(1, 10_000, "cpu"), (4096, 1, "cpu"), (4096, 20_000, "gpu")]
)
def test_the_gpu_is_chosen_for_many_steps_of_many_systems(systems, steps, faster):
    tk.Simulation(*solar_systems(systems), **WH, threads=2).run(steps, 0.07)
    assert tk.last_device() == faster


def test_a_step_too_long_for_an_orbit_is_warned_of():
    bodies = tk.from_elements([1, 1e-6, 1e-6], [[4, 9], [1, 9]])
    with pytest.warns(RuntimeWarning, match="dt is 7, but the shortest orbit takes 6.28.*give about 0.31"):
        run(bodies, 7, 7, **WH)
    with warnings.catch_warnings(action="error"):
        run(bodies, 7, 1, **WH)
        run(tk.from_elements([1, 1e-6], 1), 70, 70, **WH)


def test_a_system_that_fails_does_not_stop_the_others():
    positions, velocities, masses = tk.from_elements([1, 1], [[2], [2], [2]])
    velocities[1] = 0
    ensemble = run((positions, velocities, masses), 10)
    assert ensemble.status.tolist() == ["running", "failure", "running"]
    assert (ensemble.time, ensemble.times.tolist()) == (10, [10, pytest.approx(np.pi / 2**0.5), 10])
    assert [event[:1] + event[2:5] for event in ensemble.events] == [("failure", 1, 1, 0)]
    assert np.isnan(ensemble.sample([11])[0, :, 0, 0]).tolist() == [False, True, False]


@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS[:3])
def test_an_interrupted_ensemble_goes_on_with_the_same_bits(device, integrator, dt):
    def interrupt(fraction):
        assert np.isfinite(broken.energy()).all()
        raise KeyboardInterrupt

    unbroken, broken = (
        tk.Simulation(*solar_systems(70), integrator=integrator, device=device) for _ in range(2)
    )
    with tk.settings(progress=interrupt), pytest.raises(KeyboardInterrupt):
        broken.run(until=1e9, dt=dt)
    unbroken.run(broken.steps + 5, dt)
    broken.run(5, dt)
    assert_array_equal(state(broken), state(unbroken))


def test_labels_types_and_empty_ensembles():
    positions, velocities, masses = solar_systems(2)
    labelled = [xr.DataArray(each, dims=("run", "planet", "axis")) for each in (positions, velocities)]
    found = run((*labelled, xr.DataArray(masses[0], dims="planet")), 1, 0.1, **WH)
    assert (found.positions.dims, found.masses.dims) == (("run", "planet", "axis"), ("run", "planet"))
    assert run((np.float32(positions), velocities, masses), 1).positions.dtype == np.float32
    for shape in ((0, 4, 3), (2, 0, 3)):
        assert run((np.zeros(shape), np.zeros(shape), np.ones(shape[1])), 1).positions.shape == shape


def test_a_close_encounter_ends_wisdom_holman_even_between_steps():
    """They go opposite ways, and are within a Hill radius for a tenth of a step."""
    bodies = tk.from_elements([1, 1e-5, 1e-5], [1, 1.005], inc=[0, np.pi], M=[-1.05, -1.05])
    with pytest.warns(RuntimeWarning, match="has ended.*body 2 came within the Hill sphere of body 1"):
        simulation = run(bodies, 10, 0.3, **WH)
    assert (simulation.status, simulation.time) == ("encounter", pytest.approx(1.2))
    simulation.run(until=20, dt=0.3)
    assert (simulation.time, len(simulation.events)) == (pytest.approx(1.2), 1)

    bodies.masses[2] = 0
    with pytest.warns(RuntimeWarning, match="tracers were removed"):
        simulation = run(bodies, 10, 0.3, **WH)
    assert (simulation.status, simulation.time, simulation.events[0].kind) == ("running", 10, "encounter")


def fall_time(start, end, mass):
    ratio = end / start
    return (start**3 / (2 * mass)) ** 0.5 * ((ratio * (1 - ratio)) ** 0.5 + np.arccos(ratio**0.5))


@pytest.mark.parametrize(("dt", "tolerance"), [(None, 1e-9), (1e-4, 1e-4)])
def test_bodies_merge_where_they_touch(dt, tolerance):
    bodies = [[0, 0, 0], [2, 0, 0]], [[0, 0.3, 0], [0, 0.3, 0]], [1, 3]
    start = tk.Simulation(*bodies)
    merged = run(bodies, 3, dt, radii=[0.1, 0.2])
    (event,) = merged.events
    assert event[:5] == ("merger", pytest.approx(fall_time(2, 0.3, 4), abs=tolerance), 0, 0, 1)
    assert (merged.masses.tolist(), merged.radii[1]) == (
        [0, 4],
        pytest.approx(0.009 ** (1 / 3), rel=1e-15, abs=0),
    )
    assert_allclose(state(merged), [[np.nan] * 6, [1.5, 0.9, 0, 0, 0.3, 0]], rtol=0, atol=1e-11)
    assert_allclose(merged.momentum(), start.momentum(), rtol=0, atol=1e-13)
    assert merged.energy() + event.energy_lost == pytest.approx(start.energy(), abs=tolerance)

    stopped = run(bodies, 3, dt, radii=[0.1, 0.2], collisions="stop")
    assert (stopped.status, stopped.time, stopped.masses.tolist()) == ("collision", event.time, [1, 3])
    stopped.velocities = -stopped.velocities
    stopped.positions = [[0, 0, 0], [1, 0, 0]]
    stopped.run(until=event.time + 0.1, dt=dt)
    assert (stopped.status, stopped.time) == ("running", event.time + 0.1)


@pytest.mark.parametrize("dt", [None, 0.7])
@pytest.mark.parametrize(("miss", "events"), [(0.0199, 1), (0.0201, 0)])
def test_a_fast_body_does_not_pass_through_another(dt, miss, events):
    bodies = [[0, 0, 0], [-100, miss, 0]], [[0, 0, 0], [100, 0, 0]], [1e-9, 1e-9]
    assert len(run(bodies, 2, dt, radii=0.01).events) == events


@pytest.mark.parametrize(("e", "kinds"), [(0.991, ["merger"]), (0.989, [])])
def test_wisdom_holman_sees_a_pericentre_inside_the_star(e, kinds):
    simulation = run(tk.from_elements([1, 1e-6], 1, e, M=3), 20, 0.2, radii=[0.01, 0], **WH)
    assert [event.kind for event in simulation.events] == kinds
    assert (simulation.time, simulation.masses.sum()) == (20, 1 + 1e-6)


def test_a_tracer_that_plunges_into_a_star_is_removed(device, tmp_path):
    bodies = [[0, 0, 2], [0, 0, 0], [1, 0, 0]], [[0, 0, 0], [0, 0, 0], [0, 1, 0]], [0, 1, 0]
    with pytest.warns(RuntimeWarning, match="tracers were removed.*body 0 fell onto body 1"):
        simulation = run(bodies, 10, device=device)
    assert simulation.events == [("collision", pytest.approx(np.pi), 0, 0, 1, 0)]
    assert_allclose(simulation.positions, [[np.nan] * 3, [0, 0, 0], [np.cos(10), np.sin(10), 0]], atol=1e-13)
    assert_array_equal(state(run([[each] for each in bodies], 10))[0], state(simulation))
    simulation.save(tmp_path / "state.h5")
    assert tk.Simulation.load(tmp_path / "state.h5").events == simulation.events


@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS)
def test_an_escape_is_measured_from_the_centre_of_mass(integrator, dt):
    positions, velocities, masses = tk.from_elements([1, 1e-3, 1e-4], [1, -3], [0, 2])
    simulation = tk.Simulation(positions + 100, velocities + 1, masses, integrator=integrator, escape=20)
    energy = simulation.energy()
    simulation.run(until=60, dt=dt)
    (event,) = simulation.events
    assert (event.kind, event.body, event.time) == ("escape", 2, pytest.approx(28.06, abs=0.025))
    assert simulation.energy() + event.energy_lost == pytest.approx(energy, abs=1e-8)
    assert simulation.elements().a.tolist() == pytest.approx([1, np.nan], abs=1e-3, nan_ok=True)


# Each with its potential at (R, z), for G = 2.
POTENTIALS = [
    (tk.PointMass(3), lambda R, z: -6 / np.hypot(R, z)),
    (tk.Plummer(3, 0.5), lambda R, z: -6 / np.sqrt(R**2 + z**2 + 0.25)),
    (tk.Hernquist(3, 0.5), lambda R, z: -6 / (np.hypot(R, z) + 0.5)),
    (tk.NFW(3, 0.5), lambda R, z: -6 * np.log1p(2 * np.hypot(R, z)) / np.hypot(R, z)),
    (tk.NFW(300, 9), lambda R, z: -600 * np.log1p(np.hypot(R, z) / 9) / np.hypot(R, z)),
    (tk.MiyamotoNagai(3, 0.5, 0.1), lambda R, z: -6 / np.hypot(R, 0.5 + np.hypot(z, 0.1))),
    (tk.Logarithmic(1.5, 0.2, 0.8), lambda R, z: 1.125 * np.log(R**2 + (z / 0.8) ** 2 + 0.04)),
]


@pytest.mark.parametrize(("potential", "formula"), POTENTIALS, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize(
    ("integrator", "dt", "tolerance"),
    [
        ("radau", None, 1e-12),
        ("hermite", None, 1e-4),
        ("leapfrog", 2e-4, 1e-4),
        ("wisdom-holman", 2e-4, 1e-6),
    ],
)
def test_orbits_in_each_potential(device, potential, formula, integrator, dt, tolerance):
    options = {"G": 2, "external": [potential], "integrator": integrator, "device": device}
    speed = (1.3 * (formula(1.3 + 1e-5, 0) - formula(1.3 - 1e-5, 0)) / 2e-5) ** 0.5
    circle = run(([[1.3, 0, 0]], [[0, speed, 0]], [1]), 1.3 * np.pi / speed, dt, **options)
    assert_allclose(circle.positions, [[-1.3, 0, 0]], rtol=0, atol=tolerance + 1e-8)

    rosette = tk.Simulation([[1.2, 0, 0.5]], [[0.3, 0.9, -0.1]], [2], **options)
    energy = 0.91 + 2 * formula(1.2, 0.5)
    assert rosette.energy() == pytest.approx(energy, rel=1e-14, abs=0)
    rosette.run(until=5, dt=dt)
    assert rosette.energy() == pytest.approx(energy, rel=tolerance)


@pytest.mark.parametrize("potential", [tk.Hernquist(1, 1), tk.NFW(1, 1), tk.Plummer(1, 1)], ids=repr)
def test_a_radial_orbit_crosses_the_centre(potential):
    bodies = [[1, 0, 0]], [[0, 0, 0]], [1]
    simulation = run(bodies, 40, external=potential)
    assert simulation.energy() == pytest.approx(tk.Simulation(*bodies, external=potential).energy(), rel=1e-8)
    assert simulation.time == 40


def test_added_forces_serve_all_integrators_alike(on):
    bodies = tk.from_elements([1, 1e-3, 0, 1e-3, 0], [1, 0.5, 2.2, 4], 0.1, 0.2, M=[0, 1, 2, 3])
    options = {
        "external": [tk.Plummer(2, 30, centre=(20, 0, 5)), "Logarithmic(0.1, scale=9)"],
        "relativity": 90,
    }
    expected = run(bodies, 5, **options)
    assert expected.energy() == pytest.approx(tk.Simulation(*bodies, **options).energy(), rel=1e-14, abs=0)
    assert np.abs(expected.positions - run(bodies, 5, external=options["external"]).positions).max() > 1e-3
    assert_allclose(state(run(bodies, 5, 0.01, **options, **WH, **on)), state(expected), rtol=0, atol=1e-7)
    assert_allclose(state(run(bodies, 5, 2e-4, **options, **on)), state(expected), rtol=0, atol=1e-4)


def test_the_tree_takes_a_potential_in_float32(on):
    bodies, options = cluster(300), {"softening": 0.05, "external": tk.Hernquist(5, 1)}
    by_tree = run(bodies, 0.2, 0.01, method="tree", theta=0.3, **options, **on)
    assert_allclose(by_tree.positions, run(bodies, 0.2, **options).positions, rtol=0, atol=2e-3)


@pytest.mark.parametrize(("integrator", "dt"), [("wisdom-holman", 2.0), ("radau", None)])
def test_mercurys_pericentre_advances(integrator, dt):
    G, c = 2.959122082855911e-4, 173.1446326742403
    bodies = tk.from_elements([1, 1.66e-7], 0.387098, 0.20563, omega=1, G=G)
    simulation = run(bodies, 10 * 36525, dt, G=G, relativity=c, integrator=integrator)
    assert np.degrees(simulation.elements().omega[0] - 1) * 360 == pytest.approx(42.98, abs=0.01)


@quietly
@pytest.mark.parametrize("count", [(), (11,)])
@pytest.mark.parametrize(("integrator", "dt"), INTEGRATORS)
def test_checkpoints_hold_everything(on, tmp_path, integrator, dt, count):
    bodies = solar_systems(*count, tracers=[0.05, 35])
    bodies.positions[..., 4, :] = bodies.positions[..., 0, :] + 0.01
    options = {"radii": [0.1, *[1e-5] * 10], "escape": 32, "relativity": 1e3, "external": tk.NFW(1e-3, 50)}
    unbroken, broken = (tk.Simulation(*bodies, integrator=integrator, **options) for _ in range(2))
    broken.save(tmp_path / "state.h5")
    broken = tk.Simulation.load(tmp_path / "state.h5")
    broken.run(7, dt)
    broken.save(tmp_path / "state.h5")
    resumed = tk.Simulation.load(tmp_path / "state.h5", **on)
    assert resumed.events == broken.events != []
    for simulation in (unbroken, resumed):
        simulation.run(until=1.234, dt=dt)
    assert (resumed.steps, resumed.events) == (unbroken.steps, unbroken.events)
    for found, expected in zip(
        *([state(s), s.masses, s.radii, s.status, s.energy()] for s in (resumed, unbroken)), strict=True
    ):
        assert_array_equal(found, expected)


def test_megno_survives_a_checkpoint_and_a_damaged_record_is_refused(tmp_path):
    path, bodies = tmp_path / "state.h5", solar_systems(3)
    run(bodies, 5, 0.1, **WH).save(path)
    resumed = tk.Simulation.load(path)
    resumed.run(until=9, dt=0.1)
    assert_array_equal(resumed.megno(), run(bodies, 9, 0.1, **WH).megno())
    with h5py.File(path, "r+") as file:
        file["twinkern/systems"][1, 15] = 99
    with pytest.raises(ValueError, match="row 1 of systems"):
        tk.Simulation.load(path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"radii": -1}, "radii is -1"),
        ({"radii": [[0, 0], [0, -2]]}, r"radii\[1, 1\] holds -2"),
        ({"radii": [1, 1, 1]}, "radii is of length 3"),
        ({"collisions": "bounce"}, "use 'merge' or 'stop'"),
        ({"collisions": "stop"}, "give radii"),
        ({"collisions": "merge"}, "give radii"),
        ({"escape": 0}, "escape is 0"),
        ({"relativity": -1}, "the speed of light, is -1"),
        ({"external": [tk.PointMass(1), tk.Plummer(1, -1)]}, r"external\[1\].scale is -1"),
        ({"external": "Kepler(1)"}, "with one of PointMass"),
        ({"masses": np.ones((3, 2))}, "as N or S x N"),
        ({"masses": [[1, 1], [0, 0]], **WH}, "system 1 has no mass"),
        ({"velocities": np.array([[[0, 0, 0]] * 2, [[0, np.inf, 0]] * 2])}, r"velocities\[1, 0\] holds inf"),
        ({"positions": np.ones((2, 2, 3), np.float32)}, "give float64"),
        ({"integrator": "hermite"}, "hermite cannot take an ensemble"),
        ({"method": "tree"}, "the tree cannot go with an ensemble"),
        ({"softening": 0.1, **WH}, "no softening"),
    ],
)
def test_bad_input_is_named(changes, words):
    sound = dict(
        zip(("positions", "velocities", "masses"), tk.from_elements([1, 1], [[1], [2]]), strict=True)
    )
    with pytest.raises(ValueError, match=words):
        tk.Simulation(**{**sound, **changes}).run(1, 0.1)


def test_what_an_integrator_cannot_take_is_named():
    bodies = tk.plummer_sphere(60)
    with pytest.raises(ValueError, match="hermite cannot take relativity"):
        tk.Simulation(*bodies, integrator="hermite", relativity=1)
    with pytest.raises(ValueError, match="give dt"):
        run(bodies, 1, **WH)
    with pytest.raises(ValueError, match=r"system 0 is a cluster.*name radau"):
        run([each[None] for each in bodies], 1)
