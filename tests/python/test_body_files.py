"""Bodies are read as their file means them."""

from pathlib import Path

import h5py
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.files import particles

ROWS = "1 2 3 4 5 6 7\n2 3 4 5 6 7 8\n"
GADGET_UNITS = {"UnitLength_in_cm": 3.085678e21, "UnitMass_in_g": 1.989e43, "UnitVelocity_in_cm_per_s": 1e5}
COSMOS = {"Time": 0.25, "Redshift": 3.0, "HubbleParam": 0.5, "Omega0": 1.0, "OmegaLambda": 0.0}


def table(tmp_path, text):
    (tmp_path / "in.txt").write_text(text)
    return particles.read(tmp_path / "in.txt")


@pytest.mark.parametrize("first", ["#Sun", "# the Sun", "Sun", "Alpha Cen", '"Kepler 22"'])
@pytest.mark.parametrize("others", ["", " Earth"])
@pytest.mark.parametrize("heading", ["", "m x y z vx vy vz\n", "Solar system\n"])
def test_a_named_first_body_is_kept(tmp_path, first, others, heading):
    bodies = table(
        tmp_path, f"{heading}1 0 0 0 0 0 0 {first}\n3e-6 1 0 0 0 1 0{others}\n0 2 0 0 0 1 0{others}\n"
    )
    assert bodies.masses.tolist() == [1, 3e-6, 0]


@pytest.mark.parametrize(
    "heading",
    [
        "# Columns: x y z u v w m",
        "# x y z v_x v_y v_z mass\n# -----",
        "# position velocity mass",
        " # x1 x2 x3 v1 v2 v3 m",
        "# r v m",
        "# 1:x 2:y 3:z 4:vx 5:vy 6:vz 7:m",
        "\n".join(
            f"# column {number}: {name}" for number, name in enumerate([*particles.COLUMNS[1:], "mass"], 1)
        ),
        "pos_x pos_y pos_z vel_x vel_y vel_z Mass",
    ],
)
def test_columns_go_by_their_names(tmp_path, heading):
    assert table(tmp_path, f"{heading}\n{ROWS}").masses.tolist() == [7, 8]


@pytest.mark.parametrize(
    "text",
    [
        f"# a b c d e f mass\n{ROWS}",
        f"# x y z a b c d\n{ROWS}",
        f"# positions first, then velocities and the mass\n{ROWS}",
        "1 0 0 0 0 0 0 0.1\n2 1 0 0 0 1 0 0.1\n",
        "1 0 0 0 0 0 0 0\n1 1 0 0 0 1 0 0\n",
    ],
)
def test_columns_that_cannot_be_told_are_refused(tmp_path, text):
    with pytest.raises(ValueError, match="--columns"):
        table(tmp_path, text)


@pytest.mark.parametrize("ids", [(-1, -1), (0, 1)])
def test_plain_ids_are_told(tmp_path, ids):
    assert table(tmp_path, "{} 0.5 0 0 0 0 0 0\n{} 0.25 1 0 0 0 1 0\n".format(*ids)).masses.tolist() == [
        0.5,
        0.25,
    ]


@pytest.mark.parametrize(
    ("comment", "options", "time"),
    [
        ("Softening = 0.05", {"softening": 0.05}, 0),
        ("softening = .05", {"softening": 0.05}, 0),
        ("G = 2, softening = 0.05", {"G": 2, "softening": 0.05}, 0),
        ("G=2 eps=5e-2", {"G": 2, "softening": 0.05}, 0),
        ("softening length: 0.05", {"softening": 0.05}, 0),
        ("softening = 0,05", {"softening": None}, 0),
        ("N = 2, t = 2.5", {}, 2.5),
        ("G = 2 time =\t2.5D+00", {"G": 2}, 2.5),
        ("Snapshot at t = 2.5", {}, 2.5),
        ("G_const 39.5", {"G": 39.5}, 0),
        ("crossing time = 2.8", {}, 0),
        ("Time: 12:30", {}, 0),
        ("run this until t = 3", {}, 0),
    ],
)
def test_settings_in_a_comment(tmp_path, comment, options, time):
    bodies = table(tmp_path, f"# {comment}\n{ROWS}")
    assert (bodies.options, bodies.time) == (options, time)


@pytest.mark.parametrize("between", ["e.txt", "e.csv", "e.npy"])
def test_a_run_goes_on_from_the_time_of_its_input(command, between):
    command("model", "plummer", "-n", 5, "-o", "in.txt")
    line = ["--dt", 0.125, "--softening", 0.1, "--json", "--until"]
    command("nbody", "in.txt", "-o", "whole.txt", "--G", 2, *line, 2)
    command("nbody", "in.txt", "-o", between, "--G", 2, *line, 1)
    assert command("nbody", between, "-o", "halves.txt", *line, 2).json["steps"] == 8
    assert Path("halves.txt").read_text() == Path("whole.txt").read_text()


def test_ids_and_a_time_with_a_unit(command):
    Path("in.csv").write_text(
        "# t = 2.5 Myr\nid,m,x,y,z,vx,vy,vz,radius\n17,1,0,0,0,0,0,0,1\n5,1,1,0,0,0,1,0,1\n"
    )
    line = ["nbody", "in.csv", "-o", "out.h5", "--steps", 0, "--G", 1]
    assert "give --start" in command(*line, code=2).err
    assert "not used: radius" in command(*line, "--start", 2.5).out
    bodies = particles.read(Path("out.h5"))
    assert (bodies.labels.ids.tolist(), bodies.time) == ([17, 5], 2.5)


def snapshot(path, header, **groups):
    with h5py.File(path, "w") as file:
        for name, attributes in {"Header": header, **groups}.items():
            file.create_group(name).attrs.update(attributes)
        arrays = {"Coordinates": [[0.0, 0, 0], [200, 0, 0]], "Velocities": [[0.0, 10, 0]] * 2}
        file.create_group("PartType1").update(arrays, Masses=[1.0, 1], Softenings=[2.8, 5.6])
    return Path(path)


@pytest.mark.parametrize(
    ("header", "groups"),
    [
        (COSMOS, {}),
        ({"Time": 1.0}, {"Parameters": {"ComovingIntegrationOn": 1}}),
        ({"Time": 1.0, "Redshift": 2e-16, "Omega0": 0.3}, {}),
        ({"Time": 0.01}, {"Cosmology": {"Cosmological run": [1]}}),
    ],
)
def test_comoving_snapshots_are_refused(command, header, groups):
    snapshot("in.h5", header | GADGET_UNITS, **groups)
    assert "--to-physical" in command("nbody", "in.h5", "-o", "out.h5", "--steps", 0, code=2).err


@pytest.mark.parametrize(
    "stated", [GADGET_UNITS, {"BoxSize": (2 / 27.75) ** (1 / 3) * 1000}], ids=["units", "box"]
)
def test_a_comoving_snapshot_is_converted(command, stated):
    snapshot("in.h5", COSMOS | stated)
    command("nbody", "in.h5", "-o", "out.h5", "--steps", 0, "--to-physical")
    bodies = particles.read(Path("out.h5"))
    # a = 1/4 and h = 1/2, so H is 50 km/s/Mpc times a^-1.5, or 0.4 km/s/kpc.
    assert_allclose(bodies.positions, [[0, 0, 0], [100, 0, 0]])
    assert_allclose(bodies.velocities, [[-20, 5, 0], [20, 5, 0]])
    assert (bodies.masses.tolist(), bodies.options["softening"].tolist(), bodies.time) == (
        [2, 2],
        [1.4, 2.8],
        0,
    )


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({"Config": {}}, [1, 2]),
        ({"Parameters": {}, "Cosmology": {"Cosmological run": 0}}, [2.8, 5.6]),
        ({}, [2.8, 5.6]),
    ],
    ids=["AREPO", "SWIFT", "plain"],
)
def test_softenings_become_plummer_lengths(tmp_path, groups, expected):
    assert_allclose(particles.read(snapshot(tmp_path / "in.h5", {}, **groups)).options["softening"], expected)


def test_a_virtual_snapshot(command):
    Path("run").mkdir()
    with h5py.File(snapshot("run/in.0.hdf5", {})) as part, h5py.File("run/in.hdf5", "w") as file:
        file.create_group("Header").attrs.update(NumFilesPerSnapshot=[2], Virtual=[1], Code="SWIFT")
        for name, dataset in part["PartType1"].items():
            layout = h5py.VirtualLayout(dataset.shape, dataset.dtype)
            layout[...] = h5py.VirtualSource("in.0.hdf5", dataset.name, dataset.shape)
            file.create_virtual_dataset(f"PartType1/{name}", layout)
    assert_array_equal(particles.read(Path("run/in.hdf5")).positions[:, 0], [0, 200])
    Path("run/in.0.hdf5").unlink()
    assert "which is missing" in command("nbody", "run/in.hdf5", "-o", "out.h5", "--steps", 0, code=2).err
