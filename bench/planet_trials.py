"""Planetary systems beside one core of REBOUND's WHFast, WHFast512 and IAS15, and heyoka's batch mode."""

import importlib
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import twinkern as tk
from gravity_peers import classic_steps, energy, ias15, rebound_simulation
from gravity_trials import SOLAR_G, SOLAR_SYSTEM
from survey.gravity import CLASSIC_KERNELS
from trials import Experiment, Figures, Trial, Work, cpu_milliseconds, is_present, wait_for, wall_milliseconds

# Like the Sun and its planets, with G = 1, and a step of five days.
MASSES = np.array([1, 1.66e-7, 2.45e-6, 3.04e-6, 3.2e-7, 9.55e-4, 2.86e-4, 4.37e-5, 5.15e-5])
AXES = np.array([0.387, 0.723, 1, 1.524, 5.203, 9.537, 19.19, 30.07])
ECCENTRICITIES = np.array([0.2056, 0.007, 0.017, 0.093, 0.048, 0.054, 0.047, 0.009])
DT = 5 / 365.25 * 2 * np.pi


def _at_random_angles(masses: Any, a: Any, e: Any, *systems: int) -> tk.Model:
    rng, shape = np.random.default_rng(0), (*systems, len(a))
    inc, (Omega, omega, M) = rng.uniform(0, 0.05, shape), rng.uniform(0, 2 * np.pi, (3, *shape))
    return tk.from_elements(masses, a, e, inc, Omega, omega, M)


def _giants(tracers: int) -> tk.Model:
    belt = np.linspace(2, 3.3, tracers)
    return _at_random_angles(np.append(MASSES[[0, 5, 6, 7, 8]], 0 * belt), np.append(AXES[4:], belt), 0.05)


def _energy_error(states: Any, bodies: tk.Model, G: float = 1) -> float:
    """The RMS over up to 32 systems, of the bodies with mass. `states` may be a simulation."""
    if isinstance(states, tk.Simulation):
        states = np.concatenate([states.positions, states.velocities], axis=-1)
    masses = np.atleast_2d(bodies.masses)[0]
    ends, starts = (
        [
            energy(state[masses > 0], masses[masses > 0], G)
            for state in np.reshape(each, (-1, len(masses), 6))[:32]
        ]
        for each in (states, np.concatenate(bodies[:2], axis=-1))
    )
    return float(np.sqrt(np.mean((np.divide(ends, starts) - 1) ** 2)))


def _whfast(bodies: tk.Model, dt: float, steps: int) -> Work:
    simulation = rebound_simulation(*bodies, integrator="whfast", dt=dt)
    simulation.N_active, simulation.integrator.safe_mode = int(np.count_nonzero(bodies.masses)), 0
    return partial(simulation.steps, steps)


def _whfast512(bodies: tk.Model, dt: float, steps: int) -> Work:
    simulation = rebound_simulation(*bodies, integrator="whfast512", dt=dt, exact_finish_time=0)
    simulation.integrator.concatenate_steps = steps
    return partial(simulation.steps, 1)


def _wisdom_holman(name: str, bodies: tk.Model, dt: float, steps: int, targets: dict[str, float]) -> Trial:
    """Each call continues the last. Peers run one system, for as many steps as all of ours take."""
    simulation = tk.Simulation(*bodies, integrator="wisdom-holman", device="cpu", threads=1)

    def ours() -> tk.Simulation:
        simulation.run(steps, dt)
        assert not simulation.events
        return simulation

    trial = Trial(name, ours, partial(_energy_error, bodies=bodies), 1e-9, on_gpu=False, targets=targets)
    if find_spec("rebound"):
        several = bodies.masses.ndim > 1
        first = tk.Model(*(each[0] for each in bodies)) if several else bodies
        total = steps * (len(bodies.masses) if several else 1)
        if not several:
            trial.peers["WHFast"] = _whfast(first, dt, total)
        if len(first.masses) == len(MASSES) and "avx512" in tk.hardware().instruction_sets:
            trial.peers["WHFast512"] = _whfast512(first, dt, total)
    return trial


def _heyoka_batches(bodies: tk.Model, G: float, until: float) -> Work:
    """At its default tolerance, with eight systems to a batch. Compiling is not timed."""
    heyoka, batch = importlib.import_module("heyoka"), 8
    starts = np.concatenate(bodies[:2], axis=-1).reshape(-1, batch, 6 * len(bodies.masses)).transpose(0, 2, 1)
    system = heyoka.model.nbody(len(bodies.masses), masses=list(bodies.masses), Gconst=G)
    integrator = heyoka.taylor_adaptive_batch(system, starts[0].copy())

    def run() -> Any:
        ends = []
        for start in starts:
            integrator.set_time(0.0)
            integrator.state[:] = start
            integrator.propagate_until(until)
            ends.append(integrator.state.T.copy())
        return np.array(ends)

    return run


def _radau(systems: int, days: float, with_peers: bool) -> Trial:
    stretch = 1 + 1e-3 * np.random.default_rng(0).standard_normal((systems, len(SOLAR_SYSTEM), 1))
    bodies = tk.Model(stretch * SOLAR_SYSTEM[:, 1:4], SOLAR_SYSTEM[:, 4:] / stretch, SOLAR_SYSTEM[:, 0])

    def ours() -> tk.Simulation:
        simulation = tk.Simulation(*bodies, G=SOLAR_G, device="cpu", threads=1)
        simulation.run(until=days)
        return simulation

    error = partial(_energy_error, bodies=bodies, G=SOLAR_G)
    peers: dict[str, Work] = {}
    if find_spec("rebound"):
        each = [ias15(x, v, bodies.masses, SOLAR_G, days) for x, v in zip(*bodies[:2], strict=True)]
        peers["IAS15"] = lambda: [work() for work in each]
    if with_peers and find_spec("heyoka"):
        peers["heyoka"] = _heyoka_batches(bodies, SOLAR_G, days)
    errors = (f"{name} {error(work()):.1e}" for name, work in {"twinkern": ours, **peers}.items())
    print(f"  energy errors: {', '.join(errors)}")
    name = f"radau, {systems} outer solar systems"
    return Trial(name, ours, error, 1e-14, peers, on_gpu=False, targets={"heyoka": 1})


def _on_gpu(integrator: str, bodies: tk.Model, dt: float | None, steps: int, tolerance: float) -> Figures:
    """Times whole calls, with their transfers. The CPU runs fewer steps, and rates are compared."""
    several = bodies.masses.ndim > 1
    units = len(bodies.masses)  # Systems, or the bodies of one.

    def rate(device: Any, count: int) -> float:
        simulation = tk.Simulation(*bodies, integrator=integrator, device=device)
        simulation.run(1, dt)
        taken = cpu_milliseconds(partial(simulation.run, count, dt))
        assert not simulation.events
        assert _energy_error(simulation, bodies) < tolerance
        return units * count / taken

    ours, rates = rate("gpu", steps), {"all cores": rate("cpu", steps // 50)}
    if integrator == "wisdom-holman" and dt and find_spec("rebound"):
        if not several:
            rates["WHFast"] = 10**6 / cpu_milliseconds(_whfast(_giants(10_000), dt, 100))
        elif "avx512" in tk.hardware().instruction_sets:
            first = tk.Model(*(each[0] for each in bodies))
            rates["WHFast512"] = 10**6 / cpu_milliseconds(_whfast512(first, dt, 10**6))
    figures = {"ms": units * steps / ours, f"M {'system' if several else 'body'}-steps/s": ours / 1000}
    return figures, {name: ours / each for name, each in rates.items()}


def _leapfrog_steps(count: int, steps: int = 1000) -> Figures:
    import torch

    host = [each.astype(np.float32) for each in tk.plummer_sphere(count)]
    simulation = tk.Simulation(*(torch.from_numpy(each).cuda() for each in host), softening=0.01)
    energy_before = simulation.energy()
    ours: Work = partial(simulation.run, steps, 1e-5)
    peers = {
        name: classic_steps(lanes, host[0], host[2], 0.01, 1e-5, steps)
        for name, lanes in CLASSIC_KERNELS.items()
        if is_present("native:classic_leapfrog")
    }
    for work in [ours, *peers.values()]:
        work()
    times = wall_milliseconds(ours, peers, wait_for("gpu"))
    assert abs(simulation.energy() / energy_before - 1) < 1e-4
    taken = times.pop("twinkern")
    return {"us a step": 1000 * taken / steps}, {name: each / taken for name, each in times.items()}


def gpu(with_peers: bool) -> Iterator[Experiment]:
    planets = _at_random_angles(MASSES, AXES, ECCENTRICITIES, 65536)
    yield Experiment(
        "65536 systems of 8 planets, 40,000 steps",
        partial(_on_gpu, "wisdom-holman", planets, DT, 40_000, 1e-9),
        {"WHFast512": 200},
    )
    yield Experiment(
        "4 giants and a million tracers, 2,000 steps",
        partial(_on_gpu, "wisdom-holman", _giants(10**6), 0.5, 2000, 1e-9),
        {"WHFast": 300},
    )
    yield Experiment(
        "leapfrog, 65536 systems, 10,000 steps", partial(_on_gpu, "leapfrog", planets, DT / 50, 10_000, 1e-6)
    )
    yield Experiment("radau, 65536 systems, 200 steps", partial(_on_gpu, "radau", planets, None, 200, 1e-14))
    for count, most in ((256, 3), (1024, 6), (4096, 20)):
        yield Experiment(
            f"leapfrog, {count} bodies, float32", partial(_leapfrog_steps, count), {"us a step": most}
        )


def cpu(with_peers: bool) -> Iterator[Trial]:
    planets = partial(_at_random_angles, MASSES, AXES, ECCENTRICITIES)
    yield _wisdom_holman("8 planets, 500,000 steps", planets(), DT, 500_000, {"WHFast": 2})
    for systems, steps in ((1024, 4000), (65536, 200)):
        name = f"{systems} systems of 8 planets, {steps} steps"
        yield _wisdom_holman(name, planets(systems), DT, steps, {"WHFast512": 1})
    yield _wisdom_holman("4 giants and 100,000 tracers, 100 steps", _giants(100_000), 0.5, 100, {})
    yield _radau(32, 2e6, with_peers)
