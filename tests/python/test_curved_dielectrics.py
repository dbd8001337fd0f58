"""Curved interfaces, where the grid's answers converge least evenly."""

import numpy as np
import pytest
import twinkern as tk


@pytest.mark.parametrize(("gap", "permittivity"), [(0.01, 80), (0.00955, 126), (0.03, 2.3)])
def test_a_thin_air_gap_round_a_core(gap, permittivity):
    electrodes = [tk.Electrode(tk.Ball((0, 0), 1), 1), tk.Electrode(tk.Ball((0, 0), 4, outside=True), 0)]
    air = tk.Dielectric(tk.Ball((0, 0), 1 + gap), 1)
    cable = tk.electrostatics(
        (9, 9), electrodes, dielectrics=[air], permittivity=permittivity, origin=(-4.5, -4.5), epsilon0=1
    )
    in_series = np.log(1 + gap) + np.log(4 / (1 + gap)) / permittivity
    assert cable.capacitance == pytest.approx(2 * np.pi / in_series, rel=min(1e-3, 2 * cable.error_estimate))
    assert cable.peak_field == pytest.approx(1 / in_series, rel=0.01)


@pytest.mark.parametrize("radius", [0.01, 0.02, 0.05])
def test_a_void_whose_centre_is_on_a_grid_line(radius):
    void = tk.Dielectric(tk.Ball((5, 5), radius), 1)
    result = tk.electrostatics((10, 10), dielectrics=[void], permittivity=4, boundary=["insulating", (0, 10)])
    assert result.peak_field == pytest.approx(1.6, rel=min(0.01, 2 * result.peak_field_error))


def test_a_flat_dielectric_and_a_missing_ground_are_remarked_on():
    strip = tk.Electrode(tk.Box((0.4, 0.5), (0.6, 0.5)), 1)
    board = tk.Dielectric(tk.Box((0, 0.2), (1, 0.2)), 4)
    notes = " ".join(tk.electrostatics((1, 1), [strip], dielectrics=[board], boundary="open").notes)
    assert "dielectric 1 has no thickness" in notes
    assert "is a ground missing?" in notes
