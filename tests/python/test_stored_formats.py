"""Files that a release wrote or read. The number in a name is the format's version."""

from pathlib import Path

import h5py
import pytest
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal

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
    assert summary["capacitance"] == pytest.approx(1.522659e-10, rel=1e-5, abs=0)


def ensemble():
    bodies = tk.from_elements([1, 1e-3, 1e-4, 0], [[1, 2, 9], [1, 1.05, 3]], 0.1, 0.1, M=[0, 0.2, 2])
    added = {"radii": 0.01, "escape": 8, "relativity": 500, "external": tk.Plummer(0.1, 20)}
    return tk.Simulation(*bodies, integrator="wisdom-holman", **added)


def test_an_ensemble_goes_on_as_an_unbroken_run():
    stored, unbroken = tk.Simulation.load(STORED / "ensemble-2.h5"), ensemble()
    assert (stored.time, stored.status.tolist()) == (10.05, ["running", "encounter"])
    for simulation in (stored, unbroken):
        simulation.run(until=20, dt=0.1)
    assert [event[:5] for event in stored.events] == [event[:5] for event in unbroken.events]
    assert_allclose(stored.positions, unbroken.positions, rtol=0, atol=1e-11)


@pytest.mark.parametrize("integrator", ["leapfrog", "hermite", "radau"])
def test_format_1_is_saved_again_whole(integrator, tmp_path):
    tk.Simulation.load(STORED / f"{integrator}-1.h5").save(tmp_path / "new.h5")
    with h5py.File(STORED / f"{integrator}-1.h5") as old, h5py.File(tmp_path / "new.h5") as new:
        assert (old["twinkern"].attrs["format_version"], new["twinkern"].attrs["format_version"]) == (1, 2)
        for group in ("twinkern/options", "twinkern/clock"):
            assert dict(new[group].attrs) == dict(old[group].attrs)
        for name in ("twinkern/history", *(f"PartType1/{each}" for each in old["PartType1"])):
            assert_array_equal(new[name], old[name])
