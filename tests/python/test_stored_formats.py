"""Files that a release wrote or read. The number in a name is the format's version."""

from pathlib import Path

import pytest
import twinkern as tk
from numpy.testing import assert_allclose

STORED = Path(__file__).parents[1] / "stored"
BODIES = [[-1, 0, 0], [1, 0, 0], [0, 3, 0.5]], [[0, -0.5, 0], [0, 0.5, 0], [0.7, 0, 0]], [1, 1, 0.25]


@pytest.mark.parametrize(("integrator", "dt"), [("leapfrog", 0.01), ("hermite", None), ("radau", None)])
def test_a_checkpoint_goes_on_as_an_unbroken_run(integrator, dt):
    stored = tk.Simulation.load(STORED / f"{integrator}-1.h5")
    assert stored.time == (0.37 if dt else 0.375)
    unbroken = tk.Simulation(*BODIES, softening=[0.01, 0.02, 0.03], G=1.5, integrator=integrator)
    for simulation in (stored, unbroken):
        simulation.run(until=1, dt=dt)
    assert (stored.integrator, stored.steps) == (integrator, unbroken.steps)
    assert_allclose(stored.positions, unbroken.positions, rtol=0, atol=1e-13)


def test_a_problem_file_has_its_capacitance(command):
    summary = command("poisson", STORED / "plate_capacitor-1.toml", "-o", "out.npy", "--json").json
    assert summary["capacitance"] == pytest.approx(1.528413648e-10, rel=1e-8)
