"""Electrodes and dielectrics that are closed surfaces of triangles."""

from pathlib import Path

import numpy as np
import pytest
import twinkern as tk

trimesh = pytest.importorskip("trimesh")

SPACE = {"size": [3, 3, 3], "origin": [-1.5] * 3, "boundary": "open", "epsilon0": 1 / (4 * np.pi)}
CUBE = 0.6606785  # The capacitance of the unit cube.


def alone(triangles, **options):
    return tk.electrostatics(**SPACE, electrodes=[tk.Electrode(tk.Surface(triangles), 1)], **options)


@pytest.mark.parametrize("flip", [1, -1])
def test_a_cube_of_many_triangles(flip):
    assert alone(trimesh.creation.box().subdivide().triangles[:, ::flip]).capacitance == pytest.approx(
        CUBE, rel=1e-3
    )


def test_a_cube_that_is_turned_is_within_its_stated_error():
    result = alone(
        trimesh.creation.box(transform=trimesh.transformations.euler_matrix(0.3, 0.5, 0.2)).triangles,
        accuracy=1e-2,
    )
    assert abs(result.capacitance / CUBE - 1) < min(1e-2, 2 * result.error_estimate)


def test_a_sphere():
    sphere = trimesh.creation.icosphere(4)
    assert alone(sphere.triangles).capacitance == pytest.approx(
        np.cbrt(0.75 * sphere.volume / np.pi), rel=1e-3
    )


def test_shells_that_overlap_are_one_solid():
    halves = [
        trimesh.creation.box(bounds=[[low, -0.5, -0.5], [high, 0.5, 0.5]])
        for low, high in ((-0.5, 0.2), (-0.1, 0.5))
    ]
    assert alone(np.concatenate([each.triangles for each in halves])).capacitance == pytest.approx(
        CUBE, rel=1e-3
    )


@pytest.mark.parametrize("kind", ["stl", "stl_ascii"])
def test_a_dielectric_slab_from_a_file_in_millimetres(command, kind):
    trimesh.creation.box(bounds=[[0, 0, 0], [10, 10, 3]]).export("slab.stl", kind)
    Path("plates.toml").write_text("""
        epsilon0 = 1
        box = { size = [0.01, 0.01, 0.01] }
        faces = { all = "insulating", z_low = 0, z_high = 1 }
        dielectric = [{ stl = { file = "slab.stl", scale = 1e-3, shift = [0, 0, 0.002] }, permittivity = 4 }]
    """)
    summary = command("poisson", "plates.toml", "-o", "u.npy", "--json", "--plot", "u.png").json
    assert summary["capacitance"] == pytest.approx(1e-4 / (0.007 + 0.003 / 4), rel=1e-6)


def test_bad_surfaces_are_named():
    cube = trimesh.creation.box().triangles
    for triangles, words in (
        (cube[1:], "is open"),
        (np.concatenate([cube[:1, ::-1], cube[1:]]), "face both ways"),
        (cube * 1000, "scale it"),
        (cube * [1, 1, 0], "encloses nothing"),
        (cube[0], "give N x 3 corners"),
        (cube * np.nan, "must be finite"),
    ):
        with pytest.raises(ValueError, match=words):
            alone(triangles)
