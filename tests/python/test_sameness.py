import numpy as np
import pytest
import twinkern as tk
from twinkern import cases
from twinkern.sameness import digest, first_difference


@pytest.mark.parametrize("name", cases.CASES)
def test_recorded_bits(on, name):
    assert digest(cases.CASES[name](**on)) == cases.recorded_digests()[name]


def test_every_bit_counts_except_those_of_nan():
    x = np.array([[0.0, np.nan], [1.0, 2.0]])
    other_nan = np.where(np.isnan(x), -x, x)
    assert digest({"x": x}) == digest({"x": np.asfortranarray(other_nan)})
    assert first_difference({"x": x}, {"x": other_nan}) is None
    for index, value in (((0, 0), -0.0), ((1, 0), np.nextafter(1, 2))):
        changed = x.copy()
        changed[index] = value
        assert digest({"x": changed}) != digest({"x": x})
        assert first_difference({"x": x}, {"x": changed}).startswith(f"x{list(index)} is")


def test_verify_fails_on_other_bits(command, monkeypatch):
    monkeypatch.setattr(cases, "CASES", {"gemv float32": cases.CASES["gemv float32"]})
    assert "1 of 1 cases" in command("verify").out
    monkeypatch.setitem(cases.CASES, "gemv float32", lambda **where: {"y": np.ones(3)})
    assert "differs in gemv float32" in command("verify", code=4).err


def test_verify_names_the_first_step_and_element_that_differ(command, monkeypatch, tmp_path):
    class Faulty(tk.Simulation):
        """One bit goes wrong in step 7, on every back end but the first."""

        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.faulty = (options["device"], options["threads"]) != ("cpu", 7)

        @property
        def positions(self):
            positions = super().positions
            if self.faulty and self.time >= 7 * 0.125:
                positions[3, 1] = np.nextafter(positions[3, 1], 9)
            return positions

    monkeypatch.setattr(tk, "Simulation", Faulty)
    positions, velocities, masses = cases.cluster(5, np.float64)
    np.savetxt("in.txt", np.column_stack([masses, positions, velocities]))
    failure = command(
        "nbody",
        "in.txt",
        "-o",
        "out.txt",
        "--dt",
        0.125,
        "--steps",
        20,
        "--device",
        "cpu",
        "--threads",
        7,
        "--verify",
        code=4,
    )
    assert "first at step 7, where positions[3, 1] is" in failure.err
    assert not (tmp_path / "out.txt").exists()
