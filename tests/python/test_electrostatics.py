"""Shapes against closed forms. bench/electrostatics_trials.py has the table of known cases."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import twinkern as tk
from numpy import pi
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from twinkern import Ball, Box, Charge, Cylinder, Dielectric, Distance, Electrode, Mask, Polygon

sys.path.append(str(Path(__file__).parents[2] / "bench"))
trials = importlib.import_module("electrostatics_trials")
KNOWN, centred, between_plates = trials.KNOWN, trials.centred, trials.between_plates
COAX = KNOWN["coaxial line"]
SHIELD = Electrode(Ball((0, 0), 1.5, outside=True), 0)


def solve(problem, **options):
    return tk.electrostatics(**problem | options, epsilon0=1)


def assert_right(result, found, right, tolerance=1e-3):
    assert abs(found / right - 1) <= min(tolerance, 2 * result.error_estimate)


def in_shield(*electrodes, **rest):
    return centred(3.2, 3.2, electrodes=[*electrodes, SHIELD], **rest)


@pytest.mark.parametrize("name", [name for name in KNOWN if name != "two spheres"])
def test_known_cases_at_default_settings(name):
    case = KNOWN[name]
    result = case.solve(field=False)
    assert case.error(result) <= 2 * result.error_estimate <= 2e-3
    if case.peak_field:
        assert result.peak_field == approx(case.peak_field, rel=1e-2)
    assert np.isinf(result.peak_field) == (name in ("stripline", "cube"))


@pytest.mark.parametrize("grid", ["node", "cell"])
def test_curved_conductors_are_of_second_order(grid):
    for count in (51, 101, 201):
        result = COAX.solve(points=(count, count), grid=grid)
        assert result.error_estimate / 3 < COAX.error(result) < min(2 / count**2, 2 * result.error_estimate)
        assert result.peak_field == approx(COAX.peak_field, rel=0.3 / count)


def test_a_tighter_accuracy_is_reached():
    result = COAX.solve(accuracy=1e-5)
    assert abs(result.capacitance * np.log(1.5 / 0.45) / (2 * pi) - 1) < 2 * result.error_estimate < 2e-5


@pytest.mark.parametrize("offset", [0.3, 0.8, 1.04])
def test_an_eccentric_line(offset):
    result = solve(in_shield(Electrode(Ball((0.6 * offset, 0.8 * offset), 0.45), 1)))
    assert_right(result, result.capacitance, 2 * pi / np.arccosh((0.45**2 + 1.5**2 - offset**2) / 1.35))


def test_two_wires_in_the_open():
    wires = [Electrode(Ball((x, x / 3), 0.1), x) for x in (-0.9, 0.9)]
    result = solve(centred(3, 2, electrodes=wires, boundary="open", permittivity=4))
    assert_right(result, result.impedance, 376.7303 / (2 * pi) * np.arccosh(np.hypot(0.9, 0.3) / 0.1))


def test_a_sphere_over_a_plane_and_a_disc():
    sphere = trials.round_the_axis(Electrode(Ball((0, -2.8), 1), 6))
    result = solve(sphere, boundary=["open", (5, "open")])
    angle = np.arccosh(1.2)
    assert_right(
        result, result.capacitance, 4 * pi * (np.sinh(angle) / np.sinh(angle * np.arange(1, 99))).sum()
    )
    assert result.wall_charges == approx({"y_low": -result.capacitance}, rel=1e-5)
    result = solve(trials.round_the_axis(Electrode(Box((0, 0), (1, 0)), 1)))
    assert_right(result, result.capacitance, 8)


@pytest.mark.parametrize("angle", [0, 0.3, pi / 4])
@pytest.mark.parametrize(("corners", "conformal_radius"), [(2, 0.5), (4, 0.8346268), (400, 1)])
def test_polygons_at_any_angle(angle, corners, conformal_radius):
    turns = angle + 2 * pi * np.arange(corners) / corners
    result = solve(in_shield(Electrode(Polygon(0.1 * np.c_[np.cos(turns), np.sin(turns)]), 1)))
    assert_right(result, result.capacitance, 2 * pi / np.log(15 / conformal_radius))
    assert np.isinf(result.peak_field) == (corners < 400)


@pytest.mark.parametrize("permittivity", [1e-4, 4, 1e4])
def test_curved_dielectrics_are_of_second_order_at_any_contrast(permittivity):
    problem = COAX.problem | {"dielectrics": [Dielectric(Ball((0, 0), 0.8), permittivity)]}
    right = 2 * pi / (np.log(0.8 / 0.45) / permittivity + np.log(1.5 / 0.8))
    result = solve(problem)
    assert_right(result, result.capacitance, right)
    assert result.peak_field == approx(right / (2 * pi) / min(0.45 * permittivity, 0.8), rel=1e-2)
    assert solve(problem, points=(161, 161)).capacitance == approx(right, rel=3e-4)


@pytest.mark.parametrize("inner", [0.45, 0.8])
@pytest.mark.parametrize("points", [None, (101, 101)])
def test_a_thin_curved_insulator_is_not_lost(inner, points):
    shell = [Dielectric(Ball((0, 0), inner + 0.002), 0.01), Dielectric(Ball((0, 0), inner), 1)]
    result = solve(COAX.problem, dielectrics=shell, points=points)
    right = 2 * pi / (np.log(1.5 / 0.45) + 99 * np.log(1 + 0.002 / inner))
    assert_right(result, result.capacitance, right)
    assert result.peak_field == approx(right / (2 * pi * 0.01 * inner), rel=0.1 if points else 0.02)


def test_a_thin_shell_of_high_permittivity_is_resolved_or_its_error_stated():
    """In a uniform field it acts as a solid cylinder of the permittivity `like`."""

    def polarisation(dielectrics, **options):
        result = solve(centred(3, 3, boundary=[(0, 1), "insulating"]), dielectrics=dielectrics, **options)
        return result.capacitance, result.error_estimate

    def shell(thickness):
        return [Dielectric(Ball((0, 0), 0.5), 0.5 / thickness), Dielectric(Ball((0, 0), 0.5 - thickness), 1)]

    ratio = 0.98**2 * 49 / 51
    like = 50 * (1 - ratio) / (1 + ratio)
    right, _ = polarisation([Dielectric(Ball((0, 0), 0.5), like)])
    for options, tolerance in (({}, 1e-3), ({"points": (51, 51)}, 1)):
        found, estimate = polarisation(shell(0.01), **options)
        assert abs(found / right - 1) < min(2 * estimate, tolerance)
    with pytest.raises(MemoryError, match="thin part that slants"):
        polarisation(shell(1e-7))


@pytest.mark.parametrize("points", [None, (51, 11)])
def test_a_thin_rod_on_the_axis(points):
    rod = Electrode(Box((0, 0), (1e-4, 1)), 1)
    result = solve(
        {"size": (1, 1)},
        electrodes=[rod],
        coordinates="axisymmetric",
        boundary=[0, "insulating"],
        points=points,
    )
    assert_right(result, result.capacitance, 2 * pi / np.log(1e4))


@pytest.mark.parametrize("grid", ["node", "cell"])
def test_an_empty_box_has_the_potential_of_one_with_an_idle_dielectric(grid):
    charges = [Charge((0.31, 0.02, 1.2), 1), Charge((0.9, 1.5, 2.9), -1)]
    for boundary in ([(1, tk.Neumann(2)), "periodic", (0, 3)], ["insulating", "periodic", "insulating"]):
        problem = {
            "size": (1, 2, 3),
            "charges": charges,
            "boundary": boundary,
            "points": (9, 10, 11),
            "grid": grid,
            "permittivity": 2,
        }
        empty, filled = solve(problem), solve(problem, dielectrics=[Dielectric(Box((0, 0, 0), (1, 2, 3)), 2)])
        assert_allclose(empty.potential, filled.potential, atol=1e-7)
        assert empty.wall_charges == approx(filled.wall_charges, rel=1e-6)


def test_the_field_in_a_dielectric_cylinder_is_uniform():
    result = KNOWN["dielectric cylinder"].solve()
    x, y = result.coordinates
    assert np.abs(result.field[np.hypot(x, y[:, None]) < 1 - 1e-9] - [0.4, 0]).max() < 0.004


def test_a_dielectric_sphere_about_its_axis():
    ball = Dielectric(Ball((0, 0), 1), 4)
    problem = {"size": (20, 40), "origin": (0, -20), "coordinates": "axisymmetric", "dielectrics": [ball]}
    result = solve(problem, boundary=["insulating", (20, -20)])
    r, z = result.coordinates
    assert np.abs(result.field[np.hypot(r, z[:, None]) < 0.9] - [0, 0.5]).max() < 0.003


@pytest.mark.parametrize("points", [None, (200, 200), (201, 201), (7, 9)])
@pytest.mark.parametrize("grid", ["node", "cell"])
def test_flat_layers_are_exact_wherever_they_lie(points, grid):
    options = {"points": points, "grid": grid}
    plates = [Electrode(Box((0, 0), (1, 0.45)), 0), Electrode(Box((0, 0.55), (1, 0.55)), 1)]
    filling = Dielectric(Box((0, 0.45), (1, 0.55)), 1000)
    filled = solve(
        {"size": (1, 1)}, electrodes=plates, dielectrics=[filling], boundary="insulating", **options
    )
    assert (filled.capacitance, filled.peak_field) == approx((10000, 10), rel=1e-5)
    for name in ("thin layer", "floating slab"):
        result = KNOWN[name].solve(**options)
        assert KNOWN[name].error(result) < 1e-6
        assert result.peak_field == approx(KNOWN[name].peak_field, rel=1e-4)
    along = solve(between_plates(dielectrics=[Dielectric(Box((0.311, 0), (0.312, 1)), 1001)]), **options)
    assert along.capacitance == approx(2)


def test_the_field_is_one_sided_at_interfaces_and_on_plates():
    half = Dielectric(Box((0, 0), (1, 0.5)), 4)
    field = solve(between_plates(dielectrics=[half]), points=(5, 10)).field
    assert_allclose(field[:, 2], [[0, -0.4]] * 5 + [[0, -1.6]] * 5, atol=1e-7)


@pytest.mark.parametrize("name", ["wire of radius 1e-4", "wire of radius 4.9e-3"])
@pytest.mark.parametrize("count", [200, 201])
def test_a_thin_wire_on_an_even_grid_keeps_its_radius(name, count):
    result = KNOWN[name].solve(points=(count, count))
    assert result.potential.shape == (count, count)
    assert KNOWN[name].error(result) < min(1e-3, 2 * result.error_estimate)


def test_a_point_is_as_thick_as_a_point_of_the_grid():
    point, disc = (
        tk.electrostatics((1, 1), [Electrode(region, 1)], points=(11, 11)).capacitance
        for region in (Box((0.5, 0.5), (0.5, 0.5)), Ball((0.5, 0.5), 0.1985 * 0.1))
    )
    assert point == approx(disc, rel=1e-9, abs=0)


@pytest.mark.parametrize("radius", [1e-6, 1e-4, 5e-4])
def test_hundreds_of_thin_wires_are_modelled(radius):
    """A row over a plane has the capacitance 2 pi / ln(sinh(2 pi h / p) p / (pi r)) for each."""
    count, pitch, height = 400, 0.0125, 0.1003
    wires = [Ball(((number + 0.3) * pitch, height), radius) for number in range(count)]
    problem = {"size": (count * pitch, 0.2), "boundary": ["periodic", (0, "insulating")]}
    result = solve(problem, electrodes=[Electrode(wires, 1)], points=(2311, 101))
    right = 2 * pi * count / np.log(np.sinh(2 * pi * height / pitch) * pitch / (pi * radius))
    assert_right(result, result.capacitance, right)
    assert result.peak_field == approx(right / count / (2 * pi * radius), rel=0.02)


def test_the_end_of_a_plate_is_not_moved_to_a_point():
    def strip(half):
        return solve(centred(4, 1, electrodes=[Electrode(Box((-half, 0), (half, 0)), 1)]), points=(81, 21))

    results = [strip(half) for half in (0.5, 0.51, 0.52, 0.53, 0.54, 0.55)]
    assert np.diff([result.capacitance for result in results]).min() > 0.03
    assert_right(results[0], results[0].impedance, 65.354, 0.03)


def test_a_thin_rod_has_one_capacitance_at_any_angle():
    def capacitance(direction):
        half = 0.25 * np.array(direction) / np.linalg.norm(direction)
        rod, shell = (
            Electrode(Cylinder(-half, half, 1e-3), 1),
            Electrode(Ball((0, 0, 0), 0.5, outside=True), 0),
        )
        result = solve(centred(1, 1, 1, electrodes=[rod, shell]), points=(40, 41, 42), field=False)
        return result.capacitance, result.error_estimate

    parts = [Electrode(Box((0, -0.25), (1e-3, 0.25)), 1), Electrode(Ball((0, 0), 0.5, outside=True), 0)]
    right = solve(
        {"size": (0.5, 1), "origin": (0, -0.5)}, electrodes=parts, coordinates="axisymmetric"
    ).capacitance
    for direction in ((0, 0, 1), (1, 1, 0), (1, 2, 3)):
        found, estimate = capacitance(direction)
        assert abs(found / right - 1) < min(2 * estimate, 0.03)


def test_extruded_shapes_give_the_answer_of_their_cross_section():
    triangle = [(-0.5, -0.3), (0.6, -0.2), (0.1, 0.5)]
    for flat, solid in (
        (Polygon(triangle), Polygon(triangle)),
        (Ball((0, 0), 0.4), Cylinder((0, 0, -1), (0, 0, 1), 0.4)),
    ):
        plane = solve(centred(2, 2, electrodes=[Electrode(flat, 1)]), points=(41, 41))
        volume = solve(
            centred(2, 2, 0.5, electrodes=[Electrode(solid, 1)]),
            points=(41, 41, 4),
            boundary=[0, 0, "periodic"],
        )
        assert volume.capacitance == approx(plane.capacitance / 2, rel=1e-7)


def test_signed_distances_and_masks():
    y, x = np.mgrid[-1.6:1.6:101j, -1.6:1.6:101j]
    radii = np.hypot(x, y)

    def line(shape, core, hollow, **options):
        electrodes = [Electrode(shape(core), 1), Electrode(shape(hollow, outside=True), 0)]
        return solve(centred(3.2, 3.2, electrodes=electrodes), **options)

    for options in ({}, {"points": (101, 101)}):
        smooth = line(Distance, radii - 0.45, radii - 1.5, **options)
        assert_right(smooth, smooth.capacitance, COAX.capacitance, 2e-4)
        assert smooth.peak_field == approx(COAX.peak_field, rel=1e-2)
    stepped = line(Mask, radii <= 0.45, radii < 1.5, points=(101, 101))
    fixed = np.where(radii <= 0.45, 1, np.where(radii < 1.5, np.nan, 0))
    assert_allclose(stepped.potential, tk.poisson(0 * x, 0.032, fixed=fixed).potential, atol=1e-7)
    assert_right(stepped, stepped.capacitance, COAX.capacitance, 0.03)
    assert line(Mask, radii <= 0.45, radii < 1.5).capacitance == approx(COAX.capacitance, rel=0.02)


def test_masks_one_link_apart_are_two_electrodes():
    upper, lower = np.zeros((2, 12, 12), bool)
    upper[6, 3:9] = lower[5, 3:9] = True
    result = solve(
        {"size": (11, 11)}, electrodes=[Electrode(Mask(upper), 1), Electrode(Mask(lower), 0)], points=(12, 12)
    )
    fixed = np.select([upper, lower], [1, 0], np.nan)
    assert result.energy == approx(tk.poisson(np.zeros((12, 12)), fixed=fixed).energy())


def test_the_matrix_gives_the_charges_and_the_floating_potentials():
    electrodes = [
        Electrode(Ball((0.3, 0.3), 0.1), 2, name="a"),
        Electrode(Box((0.6, 0.2), (0.8, 0.4)), floating=True, charge=3, name="b"),
        Electrode(Polygon([(0.2, 0.6), (0.5, 0.8)]), floating=True, name="c"),
        Electrode(Ball((0.95, 0.7), 0.1), -1, name="d"),
    ]
    for walls in (0, "insulating"):
        problem = {
            "size": (1, 1),
            "electrodes": electrodes,
            "boundary": ["periodic", walls],
            "points": (50, 51),
        }
        result = solve(problem)
        potentials, charges = (np.array(list(each.values())) for each in (result.potentials, result.charges))
        assert_allclose(result.capacitance_matrix @ potentials, charges, atol=1e-5)
        assert charges[1:3].tolist() == [3, 0]
        assert charges.sum() + sum(result.wall_charges.values()) == approx(0, abs=1e-5)
        assert result.energy == approx(potentials @ charges / 2)
        assert result.capacitance is None
        grounded = [Electrode(each.region, float(each.name == "c")) for each in electrodes]
        assert_allclose(
            list(solve(problem, electrodes=grounded).charges.values()),
            result.capacitance_matrix[2],
            atol=1e-5,
        )


def test_many_floating_plates_in_series():
    plates = [Electrode(Box((0, y), (1, y + 0.002)), floating=True) for y in np.arange(1, 200) / 200]
    result = solve(between_plates(electrodes=plates), points=(5, 333))
    assert result.capacitance == approx(1 / (1 - 199 * 0.002), rel=1e-5)
    assert result.capacitance_matrix is None


def test_a_shape_across_a_periodic_face_is_whole():
    def at(x):
        dielectric = Dielectric(Box((x + 0.3, 0.1), (x + 0.5, 0.4)), 5)
        return solve(
            {"size": (1, 1)},
            electrodes=[Electrode(Ball((x, 0.5), 0.2), 1)],
            dielectrics=[dielectric],
            boundary=["periodic", 0],
        )

    assert_allclose([at(0.05).capacitance, at(0.6).capacitance], at(0.3).capacitance, rtol=3e-4)


def test_a_point_charge_induces_its_image():
    problem = trials.round_the_axis(Electrode(Ball((0, 0), 1), 0)) | {"charges": [Charge((0, 2.5), 1)]}
    result = solve(problem)
    assert result.charges["electrode 1"] == approx(-1 / 2.5, rel=1e-3)
    assert np.isinf(result.peak_field)


def test_a_plate_screens_a_charge_in_its_own_cell():
    plate = Electrode(Box((0, 0.53), (1, 0.53)), 0)
    result = solve({"size": (1, 1)}, electrodes=[plate], charges=[Charge((0.5, 0.52), 1)], points=(11, 11))
    assert not result.potential[6:].any()
    assert result.potential[5, 5] > 0


def test_a_flux_through_a_face_and_an_insulator():
    wall = Dielectric(Box((0.5, 0), (1, 1)), 0)
    result = solve(
        {"size": (1, 1)}, dielectrics=[wall], boundary=["insulating", (0, tk.Neumann(2))], permittivity=3
    )
    assert (result.energy, result.wall_charges["y_low"]) == approx((3, -3), rel=1e-5)


def test_walls_that_meet_at_different_potentials_have_no_capacitance():
    result = solve({"size": (1, 1)}, boundary=[(1, 0), 0])
    x, y = result.coordinates
    assert result.potential[len(y) // 2, len(x) // 2] == approx(0.25, abs=1e-3)
    assert result.capacitance is None
    assert "x_low and y_low meet at different potentials" in result.notes[-1]


def test_electrodes_that_touch_at_one_potential_act_as_one():
    parts = [Box((0.3, 0.3), (0.5, 0.7)), Box((0.5, 0.3), (0.7, 0.7))]
    apart = solve({"size": (1, 1)}, electrodes=[Electrode(part, 1) for part in parts])
    whole = solve({"size": (1, 1)}, electrodes=[Electrode(Box((0.3, 0.3), (0.7, 0.7)), 1)])
    assert apart.capacitance == approx(whole.capacitance, rel=1e-3)
    assert np.isinf(apart.capacitance_matrix).all()


def test_units_and_offsets_change_nothing():
    scale, centre = 1e-9, np.array([3e-6, -1e-6])
    electrodes = [
        Electrode(Ball(centre, 0.45 * scale), 1e6 + 1),
        Electrode(Ball(centre, 1.5 * scale, outside=True), 1e6),
    ]
    result = tk.electrostatics((3.2 * scale,) * 2, electrodes, origin=centre - 1.6 * scale)
    assert_right(result, result.capacitance, 8.8541878188e-12 * COAX.capacitance)


def test_the_bits_are_the_same_everywhere(on):
    problem = COAX.problem | {"dielectrics": [Dielectric(Ball((0.1, 0), 0.8), 3)], "points": (181, 190)}
    found, first = solve(problem, **on), solve(problem, device="cpu", threads=1)
    assert_array_equal(found.field, first.field)
    assert (found.capacitance, found.error_estimate) == (first.capacitance, first.error_estimate)


def test_a_progress_callback_can_stop_it():
    def stop(_):
        raise KeyboardInterrupt

    with tk.settings(progress=stop), pytest.raises(KeyboardInterrupt):
        KNOWN["cube"].solve()
